"""A cluster's machines across its backends: finding them, telling whose they are, and logging in."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._backends.base import Backend, Context
from .._backends.registry import Registry
from .._errors import Denied, InvalidInput, MachinistError, Refused, Unreachable
from .._folders import cluster_folder
from .._host.shell import Dialer, Login, Shell
from .._model.credentials import Credentials
from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.fields import Section
from .._model.machine import Drift, Machine, Marks, State
from .._model.naming import number_of
from .._model.node import Node
from .._model.sections import Ssh
from .._model.spec import Bootstrap, Host, Inherited, MachineSpec, PoolSpec, Role
from .._model.world import FoundMachine
from .._progress import Progress
from .._waiting import NotYet, side_by_side, wait_for

Place = tuple[str, str]
GIVEN_HOST_SECONDS = 30


@dataclass
class MachineListing:
    machines: dict[str, FoundMachine] = field(default_factory=dict)
    strangers: dict[tuple[str, str, str], Machine] = field(default_factory=dict)
    listed: set[Place] = field(default_factory=set)
    unlisted: list[str] = field(default_factory=list)


class Fleet:
    def __init__(
        self, declared: Declaration, credentials: Credentials, progress: Progress, registry: Registry, dialer: Dialer
    ) -> None:
        self._declared, self._cluster, self._progress = declared, declared.cluster, progress
        self._registry, self._dialer = registry, dialer
        self._context = Context(self._cluster, credentials, progress, dialer)
        self._backends: dict[Place, Backend[Any]] = {}
        self._pools = {pool.name: pool for pool in self._cluster.pools}
        self._built: dict[str, dict[str, str]] = {}
        self._host_keys: dict[tuple[str, str], str] = {}
        self.locations = {pool.name: self.place(pool)[1] for pool in self._cluster.pools}
        self.own_key: Path = cluster_folder(self._cluster.name) / "id_ed25519"

    def place(self, pool: PoolSpec) -> Place:
        return pool.backend, self._registry.find(pool.backend).location(pool.settings)

    def backend(self, pool: PoolSpec) -> Backend[Any]:
        place = self.place(pool)
        if place not in self._backends:
            self._backends.setdefault(place, self._registry.find(pool.backend)(pool.settings, self._context))
        return self._backends[place]

    @property
    def backends(self) -> Mapping[Place, Backend[Any]]:
        return self._backends

    def timeout(self, name: str, pool: PoolSpec) -> int:
        backend = self.backend(pool)
        return self._cluster.timeouts.seconds(name, backend.slowness() * backend.patience)

    def built(self, spec: MachineSpec) -> dict[str, str]:
        if spec.pool.name not in self._built:
            values = {**self._declared.built_from(spec), **self.backend(spec.pool).built_from(spec)}
            self._built[spec.pool.name] = {name: digest(value, 8) for name, value in values.items()}
        return self._built[spec.pool.name]

    def has_provider_id(self, found: FoundMachine, provider_id: str) -> bool:
        """In any of the forms that its backend knows."""
        normalize, own = self.backend(found.spec.pool).normalize_provider_id, found.machine.provider_id
        return bool(own) and normalize(own) == normalize(provider_id.strip())

    def list_machines(self) -> MachineListing:
        """One listing for each place. Given hosts are not contacted."""
        listing = MachineListing()
        for pool in self._cluster.pools:
            self._list_place(pool, listing)
            for host in pool.hosts:
                spec = MachineSpec(host.name, pool, host)
                listing.machines[host.name] = FoundMachine(spec, self.backend(pool).unread(spec))
        self.list_undeclared([self._cluster.backend, *self._cluster.backend_settings], listing)
        return listing

    def list_undeclared(self, backends: Iterable[str], listing: MachineListing) -> None:
        """Backends that no pool uses may still hold the machines of a pool that was dropped."""
        for name in sorted(set(backends) - {backend for backend, _ in listing.listed}):
            try:
                self._list_place(self._dropped_pool(name, "", Role.WORKER), listing)
            except InvalidInput:
                continue  # Its settings are incomplete, so Nodes on it are reported as orphans.
            except (Unreachable, Denied) as error:
                listing.unlisted.append(f"The {name} backend, which no pool uses, was not read: {error}")

    def add_departed_host(self, node: Node, listing: MachineListing) -> None:
        """A host that has left the declaration is reached as its Node recorded."""
        if node.name in listing.machines or not (node.record and node.record.host):
            return
        if any(node.name in pool.hosts_by_name for pool in self._cluster.pools):
            return
        role = Role.CONTROL_PLANE if node.is_control_plane else Role.WORKER
        pool = self._pools.get(node.pool)
        if pool is None or pool.backend != node.record.backend:
            pool = self._dropped_pool(node.record.backend, node.pool, role)
        stored = dict(node.record.host)
        address = stored.pop("address")
        for key in ("private_key_file", "config_file", "known_hosts_file"):
            # Another controller, or another AWX job, has its files elsewhere.
            if stored.get(key) and not Path(stored[key]).exists():
                del stored[key]
        ssh = dataclasses.replace(pool.ssh, **stored)
        spec = MachineSpec(node.name, pool, Host(name=node.name, address=address, ssh=ssh, settings=pool.settings))
        listing.machines[node.name] = FoundMachine(spec, self.backend(pool).unread(spec))

    def settle(
        self, listing: MachineListing, nodes: Mapping[str, Node], names: Iterable[str], *, thorough: bool = False
    ) -> None:
        """Tell whose these machines are: by a healthy Node's record where there is one, else by inspecting them."""
        doubtful = []
        for name in names:
            found, node = listing.machines[name], nodes.get(name)
            record = node.record if node else None
            if (
                record
                and found.spec.host
                and not found.machine.host_key
                and record.host.get("address") == found.spec.host.address
            ):
                found = FoundMachine(found.spec, dataclasses.replace(found.machine, host_key=record.host_key))
                listing.machines[name] = found
            vouched = self._vouched(found, node) if node and not thorough else None
            if vouched:
                listing.machines[name] = vouched
            elif not found.machine.confirmed or (thorough and not (found.spec.host and found.machine.details)):
                doubtful.append(found)
        inspected = side_by_side(self._inspect, doubtful, limit=self._cluster.limits.parallel)
        for found, machine in zip(doubtful, inspected, strict=True):
            del listing.machines[found.name]
            if machine:
                self._sort(machine, found.spec.pool, listing, found.spec)

    def current(self, names: Collection[str], *, known: Mapping[str, FoundMachine]) -> dict[str, FoundMachine]:
        """Those of these machines that exist. What is `known` of their marks is not read again."""
        listing = self._look_up(*names) if len(names) == 1 else self.list_machines()
        listing.machines = {name: found for name, found in listing.machines.items() if name in names}
        for name, found in listing.machines.items():
            if not found.machine.confirmed and name in known and known[name].machine.confirmed:
                listing.machines[name] = known[name] if found.spec.host else _with_marks(known[name], found.machine)
        self.settle(listing, {}, list(listing.machines))
        return listing.machines

    def refresh(self, found: FoundMachine) -> FoundMachine | None:
        """What the backend says now. A given host is not contacted."""
        if found.spec.host:
            return found
        machine = self.backend(found.spec.pool).find(found.name)
        if machine and not machine.confirmed and found.machine.confirmed:
            return _with_marks(found, machine)
        return dataclasses.replace(found, machine=machine) if machine and machine.marks else None

    def require_viable(self, found: FoundMachine) -> FoundMachine:
        """As `refresh`, for a wait that is in vain once the machine is gone or terminal."""
        now = self.refresh(found)
        if now is None or now.machine.terminal:
            raise MachinistError(f"{found.name} {f'will not run: {now.machine.reason}' if now else 'is gone.'}")
        return now

    def confirm(self, found: FoundMachine) -> FoundMachine | None:
        """Read its marks afresh, before it is destroyed or switched. None if it is gone."""
        backend = self.backend(found.spec.pool)
        machine = backend.unread(found.spec) if found.spec.host else backend.find(found.name)
        if machine and found.spec.host:
            machine = dataclasses.replace(machine, host_key=found.machine.host_key)
        machine = backend.inspect(found.spec, machine) if machine else None
        if machine is None:
            return None
        if not machine.confirmed:
            raise Refused(f"{found.name} cannot be read, so we cannot tell that it is ours: {machine.reason}")
        if machine.marks is None:
            raise Refused(f"{found.name} is not ours{f': {machine.reason}' if machine.reason else ''}.")
        return dataclasses.replace(found, machine=machine)

    def login(self, found: FoundMachine, node: Node | None = None) -> Login:
        backend, machine = self.backend(found.spec.pool), found.machine
        route = backend.ssh_route(found.spec, machine)
        if route is None:
            raise Unreachable(
                f"{found.name} is {machine.state} and has no address{f': {machine.reason}' if machine.reason else ''}."
            )
        recorded = (
            node.record.host_key if node and node.record and machine.uid and node.record.uid == machine.uid else ""
        )
        return Login(
            name=found.name,
            route=route,
            ssh=found.spec.ssh,
            credentials=self._context.credentials,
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
                self.backend(found.spec.pool).remember_host_key(found.machine, shell.host_key)
        return shell

    def reach(self, found: FoundMachine, node: Node | None = None) -> tuple[FoundMachine, Shell]:
        """Wait until the machine is up and lets us in."""

        def attempt() -> tuple[FoundMachine, Shell] | NotYet:
            now = self.require_viable(found)
            try:
                return now, self.connect(now, node, pin=True)
            except Denied as error:
                if not self.may_be_booting(now):
                    raise
                return NotYet(str(error))

        timeout = GIVEN_HOST_SECONDS if found.spec.host else self.timeout("boot", found.spec.pool)
        return wait_for(attempt, subject=found.name, what="SSH", timeout=timeout, progress=self._progress, interval=1)

    def may_be_booting(self, found: FoundMachine) -> bool:
        """Until cloud-init has made our user, a new machine rejects our key."""
        created = found.machine.created
        return not found.spec.host and (
            created is None or time.time() - created < self.timeout("boot", found.spec.pool)
        )

    def _look_up(self, name: str) -> MachineListing:
        """A listing that has at least this machine, if it exists. The usual case needs no list of all the others."""
        pool = next((p for p in self._cluster.pools if name == self._cluster.machine_name(p, number_of(name))), None)
        machine = self.backend(pool).find(name) if pool else None
        if pool is None or machine is None:
            return self.list_machines()
        listing = MachineListing()
        self._sort(machine, pool, listing)
        return listing

    def _inspect(self, found: FoundMachine) -> Machine | None:
        return self.backend(found.spec.pool).inspect(found.spec, found.machine)

    def _vouched(self, found: FoundMachine, node: Node) -> FoundMachine | None:
        record, machine, host = node.record, found.machine, found.spec.host
        if machine.confirmed or record is None or not (node.alive and node.complete):
            return None
        pool = self._pools.get(node.pool)
        if pool is None or (record.backend, record.location) != self.place(found.spec.pool):
            return None
        if host and (
            found.name not in pool.hosts_by_name
            or record.host.get("address") != host.address
            or record.host.get("port") != host.ssh.port
        ):
            return None
        marks = Marks.read(record.marks, self._cluster.name)
        state = State.RUNNING if machine.state is State.UNKNOWN else machine.state
        machine = dataclasses.replace(machine, marks=marks, confirmed=True, uid=machine.uid or record.uid, state=state)
        return self._found(MachineSpec(found.name, pool, host), machine) if marks else None

    def _list_place(self, pool: PoolSpec, listing: MachineListing) -> None:
        if (place := self.place(pool)) not in listing.listed:
            for machine in self.backend(pool).machines():
                self._sort(machine, pool, listing)
            listing.listed.add(place)

    def _sort(
        self, machine: Machine, lister: PoolSpec, listing: MachineListing, spec: MachineSpec | None = None
    ) -> None:
        """Files a machine that `lister`'s backend has shown as ours or as a stranger's."""
        if machine.confirmed and machine.marks is None:
            listing.strangers[*self.place(lister), machine.name] = machine
            return
        if spec is None or spec.host is None:
            marks = machine.marks
            name = marks.pool if marks else machine.name.removeprefix(f"{self._cluster.name}-").rpartition("-")[0]
            pool = self._pools.get(name)
            if pool is None or (pool is not lister and self.place(pool) != self.place(lister)):
                pool = self._dropped_pool(lister.backend, name, marks.role if marks else Role.WORKER, lister.settings)
            spec = MachineSpec(machine.name, pool)
        if machine.name in listing.machines:
            other = listing.machines[machine.name].spec.pool.backend
            raise Refused(
                f"Two machines are named {machine.name}, on {other} and {lister.backend}.", hint="Delete one by hand."
            )
        listing.machines[machine.name] = self._found(spec, machine)

    def _found(self, spec: MachineSpec, machine: Machine) -> FoundMachine:
        if machine.marks is None or spec.pool is not self._pools.get(spec.pool.name):
            return FoundMachine(spec, machine)
        has = machine.marks.built
        drift = [
            Drift(name, in_place=False) for name, wanted in self.built(spec).items() if has.get(name, wanted) != wanted
        ]
        return FoundMachine(spec, machine, (*drift, *self.backend(spec.pool).drift(spec, machine)))

    def _dropped_pool(self, backend: str, name: str, role: Role, settings: Any = None) -> PoolSpec:
        if settings is None:
            given = self._cluster.backend_settings.get(backend, {})
            settings = Section(self._registry.find(backend).settings_type).build(given, backend)
        inherited = {key: getattr(self._cluster, key) for key in Section(Inherited).settings}
        inherited |= {"backend": backend, "bootstrap": Bootstrap.SSH if self._cluster.has_nodes else Bootstrap.NONE}
        return PoolSpec(**inherited, name=name, role=role, count=0, settings=settings)


def _with_marks(known: FoundMachine, listed: Machine) -> FoundMachine:
    marks, uid = known.machine.marks, listed.uid or known.machine.uid
    return dataclasses.replace(known, machine=dataclasses.replace(listed, marks=marks, confirmed=True, uid=uid))


def host_record(host: Host) -> dict[str, Any]:
    """What a Node keeps of a given host, so that it can be reached after it has left the declaration."""
    given = {key: value for key, value in dataclasses.asdict(host.ssh).items() if value != getattr(Ssh(), key)}
    return {"address": host.address, **given}
