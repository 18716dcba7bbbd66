"""Logging in to a cluster's machines."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from .._base.errors import Denied, InvalidInput, MachinistError, Unreachable
from .._base.folders import cluster_folder
from .._base.progress import Progress
from .._base.waiting import NotYet, wait_for
from .._host.probe import Probe, probe
from .._host.shell import Dialer, Login, Shell
from .._host.ssh.keys import FILE_FIELD, keys_in_use, keys_to_admit, public_key_of
from .._host.ssh.pins import Pins
from .._model.credentials import Credentials
from .._model.digest import digest
from .._model.machine import State
from .._model.node import Node
from .._model.spec import Bootstrap, MachineSpec, PoolSpec
from .._model.world import FoundMachine
from .machines import Fleet

GIVEN_HOST_SECONDS = 30


class Logins:
    """With `pins`, the host key of a first contact outlives the run. `files` are what we keep on the controller."""

    def __init__(
        self, cluster: str, fleet: Fleet, credentials: Credentials, dialer: Dialer, progress: Progress, *, pins: bool
    ) -> None:
        self._fleet, self._credentials, self._dialer, self._progress = fleet, credentials, dialer, progress
        self._host_keys: dict[tuple[str, str], str] = {}
        self.own_key: Path = cluster_folder(cluster) / "id_ed25519"
        self._pins, self._keeps_pins = Pins(cluster_folder(cluster) / "known_hosts"), pins
        self.files = (self.own_key, self._pins.file)

    def uses_own_key(self, pool: PoolSpec) -> bool:
        return self._fleet.backend(pool).local and not (pool.ssh.private_key_file or self._credentials.ssh_private_key)

    def keys_to_admit(self, pool: PoolSpec) -> list[str]:
        """The user's keys that a new machine of this pool lets in."""
        if pool.takes_hosts or self.uses_own_key(pool):
            return []
        keys = keys_to_admit(pool.ssh, self._credentials)
        if not keys and pool.bootstrap in (Bootstrap.SSH, Bootstrap.SCRIPTS):
            hint = "Give one, or credentials.ssh_private_key, or load a key into ssh-agent."
            raise InvalidInput(FILE_FIELD, f"no key was found to log in to pool {pool.name} with.", hint=hint)
        return keys

    def keys_in_use(self, spec: MachineSpec) -> list[str]:
        """The public keys that we would log in to it with."""
        if self.uses_own_key(spec.pool) and self.own_key.exists():
            return [public_key_of(self.own_key)]
        return keys_in_use(spec.ssh, self._credentials)

    def login(self, found: FoundMachine, node: Node | None = None) -> Login:
        backend, machine = self._fleet.backend(found.spec.pool), found.machine
        route = backend.ssh_route(found.spec, machine)
        if route is None:
            raise Unreachable(
                f"{found.name} is {machine.state} and has no address{f': {machine.reason}' if machine.reason else ''}."
            )
        record = node.record if node and machine.uid and not found.spec.host else None
        recorded = record.host_key if record and record.uid == machine.uid else ""
        alias = f"machine-{digest((found.name, machine.uid), 24)}"
        known = machine.host_key or recorded or self._host_keys.get((found.name, machine.uid), "")
        return Login(
            name=found.name,
            route=route,
            ssh=found.spec.ssh,
            credentials=self._credentials,
            given=found.spec.host is not None,
            host_key=known or ("" if found.spec.host else self._pins.key_of(alias)),
            pin_file=self._pins.file,
            pin_alias=alias,
            default_user=backend.default_user,
            own_key_file=str(self.own_key) if backend.local and self.own_key.exists() else "",
        )

    def connect(self, found: FoundMachine, node: Node | None = None) -> Shell:
        """One attempt."""
        login, machine = self.login(found, node), found.machine
        shell = self._dialer.connect(login)
        if login.given or (found.name, machine.uid) in self._host_keys:
            return shell
        self._host_keys[found.name, machine.uid] = shell.host_key
        if self._keeps_pins and machine.marks and machine.uid and not machine.host_key:
            if not login.host_key:
                self._pins.add(login.pin_alias, shell.host_key)
            with contextlib.suppress(MachinistError):  # We may have no right to; a later login tries again.
                self._fleet.backend(found.spec.pool).remember_host_key(machine, shell.host_key)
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
                return now, self.connect(now, node)
            except Denied as error:
                if not self.may_be_booting(now):
                    raise
                return NotYet(str(error))

        what = "the boot" if self.is_new(found) else "SSH"
        timeout = GIVEN_HOST_SECONDS if found.spec.host else self._fleet.timeout("boot", found.spec.pool)
        return wait_for(
            attempt, subject=found.name, what=what, timeout=timeout * patient, progress=self._progress, interval=1
        )

    def is_new(self, found: FoundMachine) -> bool:
        """It is known to be at its first boot."""
        young = found.machine.created is not None or found.machine.state is State.STARTING
        return young and not found.is_down and self.may_be_booting(found)

    def may_be_booting(self, found: FoundMachine) -> bool:
        """Until cloud-init has made our user, a new machine rejects our key."""
        created = found.machine.created
        return not found.spec.host and (
            created is None or time.time() - created < self._fleet.timeout("boot", found.spec.pool)
        )
