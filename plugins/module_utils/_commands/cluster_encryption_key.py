"""cluster_encryption_key: the objects in etcd get a new key."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._observe.etcd import require_own_etcd
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import observe_awake
from .._plan.encryption import rotate
from .flow import open_run
from .results import result_of


def cluster_encryption_key(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        require_own_etcd(run.session)
        return result_of(run.pursue(lambda world: rotate(run.session.declared, world), observe_awake))
