"""A cluster's machines across its backends: finding them, and telling whose they are."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .._backends.base import Backend, Context
from .._backends.registry import Registry
from .._base.errors import Denied, InvalidInput, MachinistError, Refused
from .._base.waiting import side_by_side
from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.fields import Section
from .._model.journal import NotedHost
from .._model.machine import Drift, Machine, Marks, State
from .._model.node import Node
from .._model.sections import Ssh
from .._model.spec import Bootstrap, Host, Inherited, MachineSpec, PoolSpec, Role
from .._model.values import HOST
from .._model.world import FoundMachine, Place


@dataclass
class MachineListing:
    machines: dict[str, FoundMachine] = field(default_factory=dict)
    strangers: dict[tuple[str, str, str], Machine] = field(default_factory=dict)
    listed: dict[Place, int] = field(default_factory=dict)
    unlisted: dict[str, str] = field(default_factory=dict)


class Fleet:
    def __init__(self, declared: Declaration, registry: Registry, context: Context) -> None:
        self._declared, self._cluster = declared, declared.cluster
        self._registry, self._context = registry, context
        self._backends: dict[Place, Backend[Any]] = {}
        self._pools = {pool.name: pool for pool in self._cluster.pools}
        self._built: dict[str, dict[str, str]] = {}
        self.places = {pool.name: self.place(pool) for pool in self._cluster.pools}

    def place(self, pool: PoolSpec) -> Place:
        return pool.backend, self._registry.find(pool.backend).location(pool.settings)

    def backend(self, pool: PoolSpec) -> Backend[Any]:
        place = self.place(pool)
        if place not in self._backends:
            self._backends.setdefault(place, self._registry.find(pool.backend)(pool.settings, self._context))
        return self._backends[place]

    def backend_at(self, place: Place) -> Backend[Any]:
        """Of a place that was listed."""
        return self._backends[place]

    @cached_property
    def slowness(self) -> int:
        return max((self.backend(pool).slowness() for pool in self._cluster.pools), default=1)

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
            listing.machines |= {host.name: self.unread(MachineSpec(host.name, pool, host)) for host in pool.hosts}
        self.list_undeclared([self._cluster.backend, *self._cluster.backend_settings], listing)
        return listing

    def list_undeclared(self, backends: Iterable[str], listing: MachineListing) -> None:
        """Backends that no pool uses may still hold the machines of a pool that was dropped."""
        for name in sorted(set(backends) - {backend for backend, _ in listing.listed}):
            try:
                self._list_place(self._dropped_pool(name, "", Role.WORKER), listing)
            except InvalidInput:
                continue  # Its settings are incomplete, so Nodes on it are reported as orphans.
            except MachinistError as error:
                listing.unlisted[name] = f"The {name} backend, which no pool uses, was not read: {error}"

    def unread(self, spec: MachineSpec) -> FoundMachine:
        """A machine of which only the name is known."""
        return FoundMachine(spec, self.backend(spec.pool).unread(spec), self.place(spec.pool))

    def departed(self, name: str, noted: NotedHost) -> FoundMachine | None:
        """A given host that has left the declaration. None if what was noted of it cannot be used."""
        try:
            pool = self._pools.get(noted.pool)
            if pool is None or pool.backend != noted.backend:
                pool = self._dropped_pool(noted.backend, noted.pool, noted.role)
            # Another controller, or another AWX job, has its files elsewhere.
            given = Section(Ssh).given(noted.ssh, "ssh").items()
            ssh = {key: value for key, value in given if not key.endswith("_file") or Path(value).exists()}
            address = HOST.parse(noted.address, "address")
        except InvalidInput:
            return None
        host = Host(name=name, address=address, ssh=dataclasses.replace(pool.ssh, **ssh), settings=pool.settings)
        return self.unread(MachineSpec(name, pool, host))

    def settle(
        self, listing: MachineListing, nodes: Mapping[str, Node], names: Iterable[str], *, doubt: Collection[str] = ()
    ) -> None:
        """Tell whose these machines are: by a healthy Node's record, or else, and for those in `doubt`, by asking."""
        doubtful = []
        for name in names:
            found, node = listing.machines[name], nodes.get(name)
            if node and name not in doubt and (vouched := self._vouched(found, node)):
                listing.machines[name] = vouched
            elif not found.machine.confirmed or (name in doubt and not (found.spec.host and found.machine.details)):
                doubtful.append(found)
        inspected = side_by_side(self._inspect, doubtful, limit=self._cluster.limits.parallel)
        for found, machine in zip(doubtful, inspected, strict=True):
            del listing.machines[found.name]
            if isinstance(machine, FoundMachine):
                listing.machines[found.name] = machine
            elif machine:
                self._file(machine, found.spec.pool, listing, found.spec)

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
        """Read its marks afresh. None if it is gone."""
        backend = self.backend(found.spec.pool)
        machine = backend.unread(found.spec) if found.spec.host else backend.find(found.name)
        if machine and found.spec.host:
            machine = dataclasses.replace(machine, host_key=found.machine.host_key)
        machine = backend.inspect(found.spec, machine) if machine else None
        if machine is None:
            return None
        machine = _unless_damaged(machine)
        if not machine.confirmed:
            raise Refused(f"{found.name} cannot be read, so we cannot tell that it is ours: {machine.reason}")
        if machine.marks is None:
            raise Refused(f"{found.name} is not ours{f': {machine.reason}' if machine.reason else ''}.")
        return dataclasses.replace(found, machine=machine)

    def _look_up(self, name: str) -> MachineListing:
        """A listing that has at least this machine, if it exists. The usual case needs no list of all the others."""
        pool = self._cluster.pool_of(name)
        machine = self.backend(pool).find(name) if pool and not pool.takes_hosts else None
        if pool is None or machine is None:
            return self.list_machines()
        listing = MachineListing()
        self._file(machine, pool, listing)
        return listing

    def _inspect(self, found: FoundMachine) -> Machine | FoundMachine | None:
        """A machine that turns us away is unknown, and stops no other."""
        try:
            return self.backend(found.spec.pool).inspect(found.spec, found.machine)
        except (Denied, Refused) as error:
            machine = dataclasses.replace(found.machine, confirmed=False, reason=str(error))
            return dataclasses.replace(found, machine=machine, refusal=error)

    def _vouched(self, found: FoundMachine, node: Node) -> FoundMachine | None:
        """Only for a machine that is as declared: whatever would lead to a step is asked of the machine itself."""
        record, machine, host = node.record, found.machine, found.spec.host
        if machine.confirmed or machine.marks or record is None or not (node.alive and node.complete):
            return None
        pool, marks = self._pools.get(found.spec.pool.name), Marks.read(record.marks, self._cluster.name)
        if pool is None or marks is None or (marks.pool, marks.role) != (pool.name, pool.role):
            return None
        if (record.backend, record.location) != found.place or (
            host
            and (
                found.name not in pool.hosts_by_name
                or (record.host.get("address"), record.host.get("port")) != (host.address, host.ssh.port)
            )
        ):
            return None
        state = State.RUNNING if machine.state is State.UNKNOWN else machine.state
        machine = dataclasses.replace(machine.with_marks(marks), uid=machine.uid or record.uid, state=state)
        vouched = self._found(MachineSpec(found.name, pool, host), machine)
        return None if host and vouched.drift else vouched

    def _list_place(self, pool: PoolSpec, listing: MachineListing) -> None:
        if (place := self.place(pool)) not in listing.listed:
            backend = self.backend(pool)
            for machine in backend.machines():
                self._file(machine, pool, listing)
            listing.listed[place] = backend.parallel

    def _file(
        self, machine: Machine, lister: PoolSpec, listing: MachineListing, spec: MachineSpec | None = None
    ) -> None:
        """Files a machine that `lister`'s backend has shown as ours or as a stranger's."""
        if machine.confirmed and machine.marks is None:
            listing.strangers[*self.place(lister), machine.name] = machine
            return
        if spec is None or spec.host is None:
            marks = machine.marks
            name = marks.pool if marks else self._pool_by_name(machine.name)
            pool = self._pools.get(name)
            if pool is None or (pool is not lister and self.place(pool) != self.place(lister)):
                pool = self._dropped_pool(lister.backend, name, marks.role if marks else Role.WORKER, lister.settings)
            spec = MachineSpec(machine.name, pool)
        if machine.name in listing.machines:
            other = listing.machines[machine.name].spec.pool.backend
            raise Refused(
                f"Two machines are named {machine.name}, on {other} and {lister.backend}.", hint="Delete one by hand."
            )
        listing.machines[machine.name] = self._found(spec, _unless_damaged(machine))

    def _pool_by_name(self, name: str) -> str:
        pool = self._cluster.pool_of(name)
        return pool.name if pool else name.removeprefix(f"{self._cluster.name}-").rpartition("-")[0]

    def _found(self, spec: MachineSpec, machine: Machine) -> FoundMachine:
        if spec.pool is not self._pools.get(spec.pool.name):
            return FoundMachine(spec, machine, self.place(spec.pool))
        drift: list[Drift] = []
        if machine.marks and machine.confirmed and spec.pool.builds:
            # A mark that a machine lacks was not known to its release, but for that of disks, which says "none".
            has, wanted = ({"disks": "", **built} for built in (machine.marks.built, self.built(spec)))
            drift = [Drift(name, False) for name, value in wanted.items() if has.get(name, value) != value]
            drift += self.backend(spec.pool).drift(spec, machine)
        return FoundMachine(spec, machine, self.places[spec.pool.name], drift)

    def _dropped_pool(self, backend: str, name: str, role: Role, settings: Any = None) -> PoolSpec:
        if settings is None:
            given = self._cluster.backend_settings.get(backend, {})
            settings = Section(self._registry.find(backend).settings_type).build(given, backend)
        given_hosts = self._registry.find(backend).takes_hosts
        inherited = {key: getattr(self._cluster, key) for key in Section(Inherited).settings}
        inherited |= {"backend": backend, "bootstrap": Bootstrap.SSH if self._cluster.has_nodes else Bootstrap.NONE}
        return PoolSpec(**inherited, name=name, role=Role(role), count=0, settings=settings, takes_hosts=given_hosts)


def _unless_damaged(machine: Machine) -> Machine:
    damage = machine.marks and machine.marks.damage
    return dataclasses.replace(machine, confirmed=False, reason=damage) if damage else machine


def _with_marks(known: FoundMachine, listed: Machine) -> FoundMachine:
    marks, uid = known.machine.marks, listed.uid or known.machine.uid
    return dataclasses.replace(known, machine=dataclasses.replace(listed, marks=marks, confirmed=True, uid=uid))
