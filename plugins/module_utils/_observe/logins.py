"""Logging in to a cluster's machines."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from .._errors import Denied, MachinistError, Unreachable
from .._folders import cluster_folder
from .._host.probe import Probe, probe
from .._host.shell import Dialer, Login, Shell
from .._model.credentials import Credentials
from .._model.node import Node
from .._model.world import FoundMachine
from .._progress import Progress
from .._waiting import NotYet, wait_for
from .machines import Fleet

GIVEN_HOST_SECONDS = 30


class Logins:
    def __init__(
        self, cluster: str, fleet: Fleet, credentials: Credentials, dialer: Dialer, progress: Progress
    ) -> None:
        self._fleet, self._credentials, self._dialer, self._progress = fleet, credentials, dialer, progress
        self._host_keys: dict[tuple[str, str], str] = {}
        self.own_key: Path = cluster_folder(cluster) / "id_ed25519"

    def login(self, found: FoundMachine, node: Node | None = None) -> Login:
        backend, machine = self._fleet.backend(found.spec.pool), found.machine
        route = backend.ssh_route(found.spec, machine)
        if route is None:
            raise Unreachable(
                f"{found.name} is {machine.state} and has no address{f': {machine.reason}' if machine.reason else ''}."
            )
        record = node.record if node and machine.uid and not found.spec.host else None
        recorded = record.host_key if record and record.uid == machine.uid else ""
        return Login(
            name=found.name,
            route=route,
            ssh=found.spec.ssh,
            credentials=self._credentials,
            given=found.spec.host is not None,
            host_key=machine.host_key or recorded or self._host_keys.get((found.name, machine.uid), ""),
            default_user=backend.default_user,
            own_key_file=str(self.own_key) if backend.local and self.own_key.exists() else "",
        )

    def connect(self, found: FoundMachine, node: Node | None = None, *, pin: bool = False) -> Shell:
        """One attempt. With `pin`, the backend keeps the host key of first contact."""
        login = self.login(found, node)
        shell = self._dialer.connect(login)
        if not login.given:
            self._host_keys[found.name, found.machine.uid] = shell.host_key
            if pin and not found.machine.host_key:
                self._fleet.backend(found.spec.pool).remember_host_key(found.machine, shell.host_key)
        return shell

    def glance(self, found: FoundMachine, node: Node | None = None) -> Probe | None:
        """What the machine says of itself, if it lets us in at once."""
        with contextlib.suppress(MachinistError), contextlib.closing(self.connect(found, node)) as shell:
            return probe(shell)
        return None

    def reach(
        self, found: FoundMachine, node: Node | None = None, *, patient: bool = True
    ) -> tuple[FoundMachine, Shell]:
        """Wait until the machine is up and lets us in; unless `patient`, try once."""

        def attempt() -> tuple[FoundMachine, Shell] | NotYet:
            now = self._fleet.require_viable(found)
            try:
                return now, self.connect(now, node, pin=True)
            except Denied as error:
                if not self.may_be_booting(now):
                    raise
                return NotYet(str(error))

        timeout = GIVEN_HOST_SECONDS if found.spec.host else self._fleet.timeout("boot", found.spec.pool)
        return wait_for(
            attempt, subject=found.name, what="SSH", timeout=timeout * patient, progress=self._progress, interval=1
        )

    def may_be_booting(self, found: FoundMachine) -> bool:
        """Until cloud-init has made our user, a new machine rejects our key."""
        created = found.machine.created
        return not found.spec.host and (
            created is None or time.time() - created < self._fleet.timeout("boot", found.spec.pool)
        )
