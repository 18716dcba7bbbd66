"""One module call's declaration, and its connections to that cluster."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from .._addons.contents import Contents
from .._backends.base import Context
from .._backends.registry import REGISTRY, Registry
from .._backup.backups import Backups
from .._base.call import ModuleCall
from .._host.reuse import ReusingDialer
from .._host.shell import Dialer
from .._host.ssh.dialer import SshDialer
from .._kube.credentials import connect_explicitly
from .._kube.lease import Lease
from .._model.credentials import parse_credentials
from .._model.fields import Text
from .api import ApiAccess, Connect
from .inputs import load, parse_cluster
from .logins import Logins
from .machines import Fleet

_RUN_ID = Text(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", "at most 63 letters, digits, '-', '_' and '.'")


@dataclass(frozen=True)
class Clients:
    """Everything through which a command touches the world."""

    registry: Registry = REGISTRY
    dialer: Callable[[], Dialer] = SshDialer
    connect: Connect = connect_explicitly


REAL_CLIENTS = Clients()


class ClusterSession:
    """Once it holds the Lease, each of its writes to the API or a machine first makes sure that it still does."""

    def __init__(self, call: ModuleCall, clients: Clients) -> None:
        self.progress, self.check_mode = call.progress, call.check_mode
        self.credentials = parse_credentials(call.params.get("credentials"), os.environ)
        for secret in self.credentials.hidden():
            self.progress.hide(secret)
        parsed = parse_cluster(call.params["cluster"], clients.registry, builds=call.params.get("builds", True))
        self.declared = load(parsed, self.credentials)
        self.cluster = cluster = self.declared.cluster
        self.run_id = _RUN_ID.parse(call.params.get("run_id") or secrets.token_hex(6), "run_id")
        self.changed = False
        self._dialer = ReusingDialer(clients.dialer(), cluster.limits.parallel, self._guard)
        context = Context(cluster, self.credentials, self.progress, self._dialer)
        self.fleet = Fleet(self.declared, clients.registry, context)
        self.logins = Logins(
            cluster.name, self.fleet, self.credentials, self._dialer, self.progress, pins=not self.check_mode
        )
        self.api = ApiAccess(context, self.fleet, self.logins, clients.connect, self._guard)
        self.backups = Backups(cluster, self.credentials)
        self.addons = Contents(self.credentials, self.progress, cluster.kubernetes_version)
        self.lease = Lease(self.api, cluster.name, self.run_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.lease.leave()
        self.api.close()
        self.backups.close()
        self.addons.close()
        self._dialer.close()

    def begin(self, subject: str, message: str) -> None:
        """Call it before each change."""
        self.lease.confirm()
        self.changed = True
        self.progress.say(subject, message)

    def _guard(self) -> None:
        self.lease.confirm()
        self.changed = True
