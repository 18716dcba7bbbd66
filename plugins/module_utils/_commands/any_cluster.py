"""The API of any cluster, for a module that takes either a declaration or the usual credentials."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from .._base.call import ModuleCall
from .._base.errors import Refused
from .._kube.client import KubeClient
from .._model.world import ApiState
from .._observe import fresh
from .._observe.machines import MachineListing
from .._observe.session import REAL_CLIENTS, ClusterSession

Connect = Callable[[], KubeClient]


@contextlib.contextmanager
def api_of(call: ModuleCall, connect: Connect) -> Iterator[tuple[KubeClient, str]]:
    """A client, and the server in words that the user knows: our own way to it may be a tunnel."""
    if call.params["cluster"] is None:
        with connect() as client:
            yield client, client.endpoint.url
        return
    with ClusterSession(call, REAL_CLIENTS) as session:
        cluster = session.cluster
        search = fresh.find_api(session, MachineListing() if cluster.join else session.fleet.list_machines())
        if search.api is not ApiState.UP:
            raise Refused(f"The API of {cluster.name} cannot be reached. {search.problem or 'There is no cluster.'}")
        client = session.api.client
        yield client, client.endpoint.url if cluster.join else f"https://{fresh.facts(session).endpoint}"
