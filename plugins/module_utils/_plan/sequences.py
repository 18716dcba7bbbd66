"""The chains that all goals share: add a node, remove one, replace one, service one. Order is decided only here."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.journal import ARRIVAL, KEEPS_DISK, MACHINE, Entry, Work
from .._model.machine import State
from .._model.phases import Moment
from .._model.spec import Bootstrap, Host, PoolSpec
from .._model.world import ApiState, FoundMachine, World
from .adopted import limited
from .chain import Chain, Subject
from .operation import Budget, Gate, Kind, Lock, Operation, Pause, Stage
from .plan import Plan, Step

PARALLEL_DRAINS = 10
Deed = tuple[Kind, Mapping[str, Any]]


class Sequences:
    """`pauses` are the points at which the user has tasks. With `keeps_going`, a failure stops no other machine."""

    def __init__(
        self, declared: Declaration, world: World, *, pauses: Collection[Pause] = (), keeps_going: bool = False
    ) -> None:
        self.declared, self.cluster, self.world = declared, declared.cluster, world
        self.has_api = world.api is ApiState.UP
        self._pauses, self._keeps_going = pauses, keeps_going
        self.control_planes = Budget("control planes", 1, None if keeps_going else 0)

    def chain(self, stage: Stage, holder: str = "", **fields: Any) -> Chain:
        lock = Lock.LEASE if self.has_api else Lock.MACHINE
        return Chain(stage=stage, holder=holder, **{"lock": lock, "contained": self._keeps_going, **fields})

    def subject(self, name: str) -> Subject:
        found, node = self.machine(name), self.world.nodes.get(name)
        pool = found.spec.pool.name if found else node.pool if node else ""
        node_uid = node.uid if node else "" if self.has_api and name not in self.world.other_nodes else None
        return Subject(name, pool, found.machine.uid if found else "", node_uid)

    def machine(self, name: str) -> FoundMachine | None:
        return self.world.machines.get(name) or self.world.hearsay.get(name)

    def unavailable(self, pool: PoolSpec) -> Budget:
        if pool.is_control_plane:
            return self.control_planes
        size = max(1, pool.rollout.max_unavailable.of(pool.count))
        return Budget(f"max_unavailable of {pool.name}", size, self.control_planes.tolerates)

    def surge(self, pool: PoolSpec) -> Budget:
        if pool.is_control_plane:
            return self.control_planes
        size = max(1, pool.rollout.max_surge.of(pool.count))
        return Budget(f"max_surge of {pool.name}", size, self.control_planes.tolerates)

    def failures(self, name: str, among: int, size: int | None = None) -> Budget:
        share = self.cluster.limits.max_failures
        return Budget(name, size, None if share.of(among) >= among else share.of(among))

    def removals(self, name: str, among: int) -> Budget:
        if self.world.is_control_plane(name):
            return self.control_planes
        return self.failures("drains", among, PARALLEL_DRAINS) if self.has_api else self.failures("deletions", among)

    def create(self, chain: Chain, name: str, pool: PoolSpec, *, among: int = 0, anew: bool = False) -> Subject:
        """`among` is the number of machines that are made side by side, of which `limits.max_failures` may fail."""
        found, host, place = self.world.machines.get(name), pool.hosts_by_name.get(name), self.world.places[pool.name]
        budget = self.failures(place[0], among, self.world.listed[place])
        subject = Subject(name, pool.name, found.machine.uid if found and not (host or anew) else "")
        where = _way_to(host, node_ip=host.node_ip) if host else {"where": self.world.where.get(place, "")}
        chain.add(Kind.CREATE, subject, budgets=[budget], target=self.declared.target_of(pool), **where)
        return subject

    def prepare(self, chain: Chain, subject: Subject, pool: PoolSpec) -> None:
        if pool.bootstrap is not Bootstrap.CLOUD_INIT:
            chain.add(Kind.PREPARE, subject, target=self.declared.target_of(pool))

    def initialise(self, chain: Chain, subject: Subject) -> Operation:
        """Gives the operation after which others may join."""
        cluster = self.cluster
        fixed = ("pod_cidr", "service_cidr", "dns_domain")
        network: dict[str, Any] = {name: str(getattr(cluster.network, name)) for name in fixed}
        chain.budgets = (*chain.budgets, self.control_planes)
        chain.add(Kind.INIT, subject, api_endpoint=cluster.api_endpoint, **network)
        chain.lock = Lock.LEASE
        return self.configure_cluster(chain, just_started=True)

    def configure_cluster(self, chain: Chain, *, just_started: bool = False) -> Operation:
        record: dict[str, Any] = self.declared.cluster_record()
        return chain.add(
            Kind.CONFIGURE_CLUSTER, just_started=just_started, policies=self.declared.policies(self.world), **record
        )

    def join(self, chain: Chain, subject: Subject, pool: PoolSpec, *, noted: bool = False, first: bool = False) -> None:
        """After `prepare`. `noted`: the journal will have its arrival. `first`: it has started the cluster."""
        name = subject.machine
        entry = self.world.journal.arrivals.get(name)
        chain.lock = Lock.LEASE
        if Pause.AFTER_JOIN in self._pauses and not (noted or entry):
            chain.add(Kind.BEGIN, subject, successor=name, pauses=self._points(Pause.AFTER_JOIN))
        if pool.is_control_plane:
            chain.budgets = (*chain.budgets, self.control_planes)
        if pool.bootstrap is Bootstrap.CLOUD_INIT:
            chain.add(Kind.AWAIT_JOIN, subject)
        elif not first:
            # An emulated API server is too slow for two joins at once.
            chain.add(Kind.JOIN, subject, budgets=[Budget("joins under emulation", 1)] * self.world.emulated)
        chain.add(Kind.FINISH_JOIN, subject)
        if self.cluster.asks_for_serving_certificates(pool):
            chain.add(Kind.APPROVE, subject)
        if noted or entry or Pause.AFTER_JOIN in self._pauses:
            self.end_arrival(chain, subject)

    def end_arrival(self, chain: Chain, subject: Subject) -> None:
        self._pause(chain, subject, Pause.AFTER_JOIN, self.world.journal.arrivals.get(subject.machine))
        chain.add(Kind.CLOSE, subject, key=ARRIVAL)

    def remove(self, chain: Chain, name: str, *, forget: bool = False) -> None:
        """Drain, etcd member, machine, Node. A failure before the member has gone leaves the node in service."""
        world, subject = self.world, self.subject(name)
        found, node = None if forget else self.machine(name), world.nodes.get(name)
        if not self.has_api or (found and not found.spec.pool.makes_nodes):
            self.destroy(chain, name)
            if self.has_api and name in world.journal.hosts:
                chain.add(Kind.CLOSE, subject, key=MACHINE)
            return
        subject = subject if found else dataclasses.replace(subject, uid="")
        entry = world.work_on(name)
        entry = entry if entry and entry.work is Work.REMOVE else None
        control_plane = world.is_control_plane(name)
        gate = Gate.LEAVE if control_plane else Gate.NONE
        drains = (
            node is not None and not forget and (found.machine.state is not State.DELETING if found else node.alive)
        )
        points = self._points(*(Pause.BEFORE_DRAIN, Pause.AFTER_DRAIN) * drains, Pause.AFTER_REMOVE)
        host = found.spec.host if found and name in world.hearsay else None
        where = _way_to(host, user=host.ssh.user, via=host.ssh.proxy_jump) if host else {}
        where |= self.volumes(name) if found else {}
        undoable = [
            chain.add(Kind.MARK, subject, gate=gate, work=str(Work.REMOVE), pauses=points, forget=forget, **where)
        ]
        if drains:
            self._pause(chain, subject, Pause.BEFORE_DRAIN, entry, work=str(Work.REMOVE))
        undoable += self.hook(chain, subject, Moment.REMOVE, "before") if found else []
        if control_plane and world.facts.stable_name:
            undoable.append(chain.add(Kind.MAP_ENDPOINTS, subject, others=self._workers()))
        if drains:
            undoable.append(self._drain(chain, subject, Work.REMOVE, entry))
        undoable += self.hook(chain, subject, Moment.REMOVE, "after") if found else []
        if control_plane:
            undoable.append(chain.add(Kind.REMOVE_MEMBER, subject, gate=gate))
        if found:
            chain.add(Kind.ABANDON, subject, undoes=undoable, work=str(Work.REMOVE))
            self.destroy(chain, name)
        if node:
            chain.add(Kind.DELETE_NODE, subject, forget=forget)
        self.end_removal(chain, subject, entry)

    def end_removal(self, chain: Chain, subject: Subject, entry: Entry | None) -> None:
        self._pause(chain, subject, Pause.AFTER_REMOVE, entry)
        chain.add(Kind.CLOSE, subject, key=MACHINE)

    def destroy(self, chain: Chain, name: str, *, whatever_its_node: bool = False, **arguments: Any) -> None:
        found, subject = self.world.machines.get(name) or self.world.hearsay[name], self.subject(name)
        if whatever_its_node or not found.spec.pool.makes_nodes:
            subject = dataclasses.replace(subject, node_uid=None)
        budget = Budget(found.place[0], self.world.listed.get(found.place, self.cluster.limits.parallel))
        chain.add(Kind.DESTROY, subject, budgets=[budget], **arguments, **self.volumes(name))

    def volumes(self, name: str) -> dict[str, Any]:
        """The argument by which an operation that loses them has them approved."""
        return {"volumes": list(claims)} if (claims := self.world.volumes.get(name)) else {}

    def api_outage(self, *, etcd: bool, server: bool) -> list[str]:
        """The words for it, if a restart of these on one control plane takes the API away."""
        count = len(self.world.control_plane_nodes)
        return ["the API will be away meanwhile"] * ((etcd and count <= 2) or (server and count == 1))

    def is_dead_member(self, name: str) -> bool:
        member = self.world.member_of(name)
        return self.world.members is not None and not (member and member.serves)

    def removes_first(self, name: str, pool: PoolSpec) -> bool:
        """A dead member must leave etcd before another can join."""
        dead = pool.is_control_plane and self.is_dead_member(name)
        return pool.keeps_names or pool.rollout.max_surge.amount == 0 or dead

    def replace(
        self,
        chain: Chain,
        name: str,
        successor: str,
        pool: PoolSpec,
        *,
        first: bool,
        then: Chain | None = None,
        repair: bool = False,
    ) -> list[str]:
        """With `first` the old machine goes first, and the new one may come in the chain `then`. Gives it in words."""
        noted = self.has_api and pool.makes_nodes
        if noted and first and pool.bootstrap is not Bootstrap.SCRIPTS and name in self.world.machines:
            # Where the successor comes first, its join is the proof.
            chain.add(Kind.VALIDATE, self.subject(name), target=self.declared.target_of(pool))
        if noted:
            surging: dict[str, Any] = {} if first else {"target": self.declared.target_of(pool), **self.volumes(name)}
            pauses = self._points(Pause.AFTER_JOIN)
            chain.add(Kind.BEGIN, self.subject(name), successor=successor, pauses=pauses, replaces=True, **surging)
        going = ["drain"] * (name in self.world.nodes) + ["remove from etcd"] * pool.is_control_plane
        going += ["reset" if pool.takes_hosts else "delete"]
        coming = ["claim" if pool.takes_hosts else "create"] + ["join"] * pool.makes_nodes
        words = [f"{', '.join(going)} {name}", f"{', '.join(coming)} {successor}"]
        if first:
            self.remove(chain, name)
        if then:
            then.wait_for(*chain.after)
        self.arrive(then or chain, successor, pool, noted=noted, repair=repair, anew=successor == name)
        if not first:
            self.remove(chain, name)
        return ["; then ".join(words if first else reversed(words))]

    def arrive(
        self, chain: Chain, name: str, pool: PoolSpec, *, noted: bool, repair: bool = False, anew: bool = False
    ) -> None:
        """A machine that takes the place of another, from its creation unless that is done. `anew`: of its namesake."""
        found = self.world.machines.get(name)
        if found and found.machine.state is not State.INCOMPLETE and not (noted or anew):
            subject = Subject(name, pool.name, found.machine.uid)
        else:
            subject = self.create(chain, name, pool, anew=anew)
        if not pool.makes_nodes:
            chain.add(Kind.AWAIT_RUNNING, subject)
            return
        start = len(chain.added)
        self.prepare(chain, subject, pool)
        self.join(chain, subject, pool, noted=noted)
        if repair:
            chain.add(Kind.COUNT_TRY, subject, undoes=chain.added[start:], key=ARRIVAL)

    def service(
        self, chain: Chain, name: str, work: Work, *, before: Sequence[Deed] = (), deeds: Sequence[Deed]
    ) -> None:
        """Gate, mark, `before`, drain unless it is a repair, the `deeds`, wait until healthy, release.

        Without deeds, only what an earlier run left undone after them.
        """
        subject, entry = self.subject(name), self.world.work_on(name)
        entry = entry if entry and entry.work is work else None
        gate = Gate.DISTURB if self.has_api and self.world.is_control_plane(name) else Gate.NONE
        drains = work is not Work.REPAIR and name in self.world.nodes
        # An update of the same node may follow in the plan, and no two operations may be alike.
        start, own = len(chain.added), {"work": str(work)} if work in (Work.SETTINGS, Work.NETWORK) else {}
        if deeds:
            self.mark(chain, name, work, *(Pause.BEFORE_DRAIN, Pause.AFTER_DRAIN, Pause.BEFORE_RELEASE) * drains)
            for kind, arguments in before:
                chain.add(kind, subject, **arguments)
            if drains:
                self._pause(chain, subject, Pause.BEFORE_DRAIN, entry, work=str(work))
                self._drain(chain, subject, work, entry)
            if work is Work.UPDATE:
                self.hook(chain, subject, Moment.UPGRADE, "before")
        for kind, arguments in deeds:
            chain.add(kind, subject, gate=gate, **arguments)
        chain.add(Kind.AWAIT_HEALTHY, subject, work=str(work))
        if work is Work.UPDATE:
            self.hook(chain, subject, Moment.UPGRADE, "after")
        if drains:
            chain.add(Kind.ABANDON, subject, undoes=chain.added[start:], work=str(work))
            self._pause(chain, subject, Pause.BEFORE_RELEASE, entry, **own)
        self.release(chain, name, **own)

    def hook(self, chain: Chain, subject: Subject, moment: Moment, when: str) -> list[Operation]:
        """The user's script, if the machine's pool has one there."""
        pool = found.spec.pool if (found := self.machine(subject.machine)) else None
        script = getattr(pool.hooks.get(moment), when, "") if pool and pool.logs_in else ""
        return [chain.add(Kind.HOOK, subject, of=str(moment), when=when, script=digest(script))] if script else []

    def mark(self, chain: Chain, name: str, work: Work, *points: Pause, gated: bool = True) -> None:
        if self.has_api and self.world.machines[name].spec.pool.makes_nodes:
            gate = Gate.DISTURB if gated and self.world.is_control_plane(name) else Gate.NONE
            chain.add(Kind.MARK, self.subject(name), gate=gate, work=str(work), pauses=self._points(*points))

    def release(self, chain: Chain, name: str, **arguments: Any) -> None:
        if self.has_api and self.world.machines[name].spec.pool.makes_nodes:
            chain.add(Kind.RELEASE, self.subject(name), **arguments)

    def map_endpoints(self, chain: Chain, closes: Sequence[str] = ()) -> Operation:
        return chain.add(Kind.MAP_ENDPOINTS, others=self._workers(), closes=closes)

    def is_held(self, entry: Entry | None) -> bool:
        """Its chain waits for tasks of the user's that this run does not have."""
        return entry is not None and not {*entry.pauses} <= {*entry.passed, *self._pauses}

    def plan(self, steps: Sequence[Step], **fields: Any) -> Plan:
        """With the operations that close any run which has taken some of these steps."""
        world, operations = self.world, [operation for step in steps for operation in step.operations]
        control_planes = {pool.name for pool in self.cluster.control_plane_pools}
        new_workers = [op.machine for op in operations if op.kind is Kind.JOIN and op.pool not in control_planes]
        rejoins = [op for op in operations if op.kind is Kind.AWAIT_HEALTHY and op.arguments["work"] not in KEEPS_DISK]
        rejoins = rejoins if self.has_api else []
        joins = [op for op in operations if op.kind in (Kind.JOIN, Kind.AWAIT_JOIN)] + rejoins
        # Workers whose map was not worth mending hold up the record of the addresses until they have gone.
        behind = world.facts.record.get("endpoints") not in (None, ",".join(world.api_addresses))
        moves = [op.id for op in joins if op.pool in control_planes]
        moves += [op.id for op in operations if op.kind is (Kind.DELETE_NODE if behind else Kind.MAP_ENDPOINTS)]
        moves += [op.id for op in operations if op.kind is Kind.SET_FRONT]
        closing = []
        if joins:
            closing.append(Chain(stage=Stage.END).add(Kind.REVOKE_TOKENS, closes=[op.id for op in joins]))
        if moves and not self.cluster.join and (world.facts.stable_name or not self.has_api):
            closing.append(self.map_endpoints(Chain(stage=Stage.END), moves))
        closing += self._clean_ups(operations)
        steps = [limited(_also_mapping(step, new_workers), self.cluster, world) for step in steps]
        return Plan(self.cluster, steps, [_with_others(op, new_workers) for op in closing], **fields)

    def _clean_ups(self, operations: Sequence[Operation]) -> list[Operation]:
        """Of places that no pool uses."""
        emptied: dict[tuple[str, str], list[str]] = {}
        for operation in operations:
            found = self.world.machines.get(operation.machine) if operation.kind is Kind.DESTROY else None
            if found and found.place in self.world.listed and found.place not in self.world.places.values():
                emptied.setdefault(found.place, []).append(operation.id)
        return [
            self.chain(Stage.END).add(Kind.CLEAN_UP, closes=ids, backend=backend, location=location)
            for (backend, location), ids in emptied.items()
        ]

    def _workers(self) -> list[str]:
        """Those that map the API's name."""
        return sorted(
            name
            for name, found in self.world.machines.items()
            if not found.spec.pool.is_control_plane and found.spec.pool.bootstrap is not Bootstrap.CLOUD_INIT
            if name in self.world.nodes
        )

    def _drain(self, chain: Chain, subject: Subject, work: Work, entry: Entry | None) -> Operation:
        drain = chain.add(Kind.DRAIN, subject, work=str(work), **vars(self.cluster.drain))
        self._pause(chain, subject, Pause.AFTER_DRAIN, entry, work=str(work))
        return drain

    def _points(self, *points: Pause) -> list[str]:
        return [str(point) for point in points if point in self._pauses]

    def _pause(self, chain: Chain, subject: Subject, point: Pause, entry: Entry | None, **arguments: Any) -> None:
        if point in self._pauses and not (entry and point in entry.passed):
            chain.add(Kind.PAUSE, subject, point=str(point), **arguments)


def _way_to(host: Host, **more: str) -> dict[str, Any]:
    return {"address": host.address, "port": host.ssh.port, **more}


def _also_mapping(step: Step, workers: Sequence[str]) -> Step:
    if not any(operation.kind is Kind.MAP_ENDPOINTS for operation in step.operations):
        return step
    return dataclasses.replace(step, operations=[_with_others(operation, workers) for operation in step.operations])


def _with_others(operation: Operation, workers: Sequence[str]) -> Operation:
    """Workers that join in the same plan may need a new map too."""
    if operation.kind is not Kind.MAP_ENDPOINTS:
        return operation
    return dataclasses.replace(operation, others=sorted({*operation.others, *workers}))
