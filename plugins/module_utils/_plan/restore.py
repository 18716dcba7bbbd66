"""The goal of restore: one control plane gets the data, and all others are stopped first and join it afterwards."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from .._errors import InvalidInput, Refused
from .._model.backup import Origin
from .._model.declaration import Declaration
from .._model.machine import Power, State
from .._model.naming import new_names, number_of, refuse_clash, some
from .._model.restoration import SURVIVOR, Begun, Holding, Restoration, room_for
from .._model.spec import Bootstrap, PoolSpec
from .._model.unchangeable import check_unchangeable
from .._model.values import MIB, Version
from .._model.world import FoundMachine, World
from .backup import safety_copy
from .chain import Chain, Subject
from .converge import converge
from .operation import Kind, Lock, Stage
from .plan import Action, Plan, Step
from .select import within
from .sequences import Sequences

_FORGET = "list it in machinist_forget once you are sure that it is off"


def restore(declared: Declaration, world: World, restoration: Restoration, forget: Collection[str]) -> Plan:
    """It is `partial`, as the rest depends on what the data holds; see `after_restore`."""
    return _Restore(declared, world, restoration, set(forget)).plan()


def after_restore(declared: Declaration, world: World, forget: Collection[str]) -> Plan:
    """All of converge that destroys nothing and needs no approval."""
    plan = converge(declared, world, forget=forget)
    harmless = [
        step
        for step in plan.steps
        if not (step.approval or step.refusal or any(operation.kind is Kind.DESTROY for operation in step.operations))
    ]
    part = within(plan, {operation.id for operation in (*plan.closing, *(o for s in harmless for o in s.operations))})
    left = [f"The restore destroys nothing, and leaves to provision: {part.unapproved}."] * bool(part.unapproved)
    return dataclasses.replace(part, unapproved="", warnings=[*plan.warnings, *left])


def origin_of(restoration: Restoration) -> Origin:
    """Of the cluster that is to come back."""
    return restoration.archive.origin if restoration.archive else _survivor(restoration)


def _begun(restoration: Restoration) -> Begun | None:
    """The restore that this one goes on with."""
    snapshot = restoration.archive.snapshot if restoration.archive else ""
    begun = [(name, held.begun) for name, held in restoration.holdings.items() if held.begun]
    return next((each for name, each in begun if each.snapshot == snapshot and each.seed == name), None)


def _survivor(restoration: Restoration) -> Origin:
    """Of the voter that has come furthest."""
    if (begun := _begun(restoration)) and (origin := restoration.holdings[begun.seed].origin):
        return origin
    positions = [
        (held.status.position if held.status else -1, held.origin)
        for _, held in sorted(restoration.holdings.items())
        if held.origin and held.joined and held.database and not (held.status and held.status.learner)
    ]
    if not positions:
        raise Refused("No control plane that we can reach has etcd's data.", hint="Restore from an archive.")
    return max(positions, key=lambda pair: pair[0])[1]


class _Restore:
    def __init__(self, declared: Declaration, world: World, restoration: Restoration, forget: set[str]) -> None:
        self.cluster, self.world, self.forget = declared.cluster, world, forget
        self.sequences, self.restoration, self.archive = Sequences(declared, world), restoration, restoration.archive
        self.holdings = restoration.holdings
        self.origin = origin_of(restoration)
        self.servers = {
            name: found for name, found in sorted(world.machines.items()) if found.spec.pool.is_control_plane
        }
        self.out_of_reach = [f for n, f in self.servers.items() if n not in self.holdings and not _is_blank(f)]
        self.steps: list[Step] = []
        self.warnings: list[str] = []
        self._require_fitting()
        check_unchangeable(declared, world)
        self._require_accounted_for()
        seed, self.pool = self._seed()
        source, snapshot = (self.archive.location, self.archive.snapshot) if self.archive else (SURVIVOR, "")
        self.begun = _begun(restoration) or Begun(source=source, snapshot=snapshot, seed=seed)

    def plan(self) -> Plan:
        begun, sequences, seed = self.begun, self.sequences, self.begun.seed
        held = self.holdings.get(seed, Holding())
        others = [name for name in self.servers if name != seed and self.holdings.get(name, Holding()).is_in_use]
        self._require_room(others)
        subject = self._make_ready(held)
        self._fence(subject, others)

        chain = sequences.chain(Stage.SETTLE)
        chain.add(Kind.SET_ASIDE, subject, restore=begun.encode())
        if held.is_in_use:
            sequences.prepare(chain, subject, self.pool)
        off = [found.name for found in self.out_of_reach]
        sure = [found.name for found in self.out_of_reach if found.name not in self.forget]
        chain.add(Kind.RESTORE, subject, restore=begun.encode(), known=sorted({*self.servers, seed}), off=sure)
        chain.add(Kind.RECONCILE, subject, others=sorted(self.world.machines), source=begun.source, fenced=off)
        approval = f"takes the cluster back to {self._age()}" if self.archive else f"rebuilds etcd from {seed} alone"
        details = [self._what(), "Nodes without a machine go, and so do our old Lease, cordons and begun work"]
        self._add(Action.RESTORE, subject, f"from {self._source()}", chain, details=details, approval=approval)

        for name in others:
            chain = sequences.chain(Stage.CONTROL_PLANES, lock=Lock.LEASE)
            chain.add(Kind.SET_ASIDE, sequences.subject(name), restore=begun.encode())
            self._add(
                Action.RESTORE, sequences.subject(name), "its etcd data is set aside, and it will join anew", chain
            )
        self._take_workers_back()
        chain = sequences.chain(Stage.END, lock=Lock.LEASE)
        chain.add(Kind.RESTART_ADD_ONS)
        chain.add(Kind.UNFENCE, subject, restore=begun.encode(), fenced=[f.machine.uid for f in self.out_of_reach])
        self._add(Action.RESTORE, Subject(), "restarts kube-proxy, DNS and the pod network's agents", chain)
        self.steps.append(Step(Action.WAIT, "", "", "then all of provision's plan that destroys nothing"))
        return Plan(self.cluster, self.steps, warnings=self.warnings, partial=True)

    def _make_ready(self, held: Holding) -> Subject:
        """All that can be done while the old cluster runs. That is locked, if it can be."""
        sequences, seed, chain = self.sequences, self.begun.seed, self.sequences.chain(Stage.MEND)
        answering = {name: h.status for name, h in self.holdings.items() if h.status and h.origin}
        if self.restoration.serves and not any(status.alarms for status in answering.values()):
            chain.lock = Lock.LEASE
        if answering and not _begun(self.restoration):
            best = max(answering, key=lambda name: answering[name].position)
            self.steps += safety_copy(sequences, chain, "restore", sequences.subject(best))
        subject = sequences.subject(seed)
        if seed not in self.holdings:
            subject = sequences.create(chain, seed, self.pool)
            self._add(Action.CREATE, subject, "no control plane is left to restore onto", chain)
        if not held.is_in_use:
            sequences.prepare(chain, subject, self.pool)
        if self.archive:
            chain.add(Kind.SEND_SNAPSHOT, subject, restore=self.begun.encode(), archive=self.archive.location)
            self._add(Action.RESTORE, subject, f"gets the snapshot, of {self.archive.size / MIB:.0f} MiB", chain)
        return subject

    def _fence(self, seed: Subject, others: Collection[str]) -> None:
        """The seed comes first, so that a later run finds the restore begun whatever else has happened."""
        chain = self.sequences.chain(Stage.CLEAR, lock=Lock.LAST_OF_LEASE)
        for subject in (seed, *map(self.sequences.subject, others)):
            held = self.holdings.get(subject.machine, Holding())
            before = held.begun.encode() if held.begun and held.begun != self.begun else ""
            chain.add(Kind.FENCE, subject, restore=self.begun.encode(), before=before)
            position = f"; its log is at {held.status.position}" if held.status and not self.archive else ""
            reason = (
                "its etcd and control plane" if held.is_in_use else "nothing runs there; it is kept for the restore"
            )
            self._add(Action.STOP, subject, reason + position * (not self.restoration.serves), chain)
        for found in self.out_of_reach:
            subject, why = self.sequences.subject(found.name), self.restoration.silent.get(found.name, "")
            if not found.is_down and _can_stop(found):
                chain.add(Kind.POWER, subject, power=str(Power.OFF))
            what = "is forgotten" if not _can_stop(found) else "stays off" if found.is_down else "is switched off"
            reason = f"it {what}, and keeps its old etcd data until provision removes it"
            self._add(Action.STOP, subject, reason, chain, details=[why] * bool(why))

    def _take_workers_back(self) -> None:
        left = []
        for name, found in sorted(self.world.machines.items()):
            if name in self.servers or not found.spec.pool.makes_nodes or name in self.forget:
                continue
            if name in self.holdings and self.holdings[name].joined:
                chain = self.sequences.chain(Stage.WORKERS, lock=Lock.LEASE)
                chain.add(Kind.TAKE_BACK, subject := self.sequences.subject(name))
                reason = "its kubelet restarts; it joins anew only if the data does not know it"
                self._add(Action.RESTORE, subject, reason, chain)
            elif name not in self.holdings and not found.is_down:
                left.append(name)
        self.warnings += [
            f"We cannot log in to {some(left)}. Until they are restarted or replaced, they may keep pods that are gone."
        ] * bool(left)

    def _add(self, action: Action, subject: Subject, reason: str, chain: Chain, **fields: object) -> None:
        self.steps.append(Step(action, subject.machine, subject.pool, reason, chain.take(), **fields))  # type: ignore[arg-type]

    def _seed(self) -> tuple[str, PoolSpec]:
        pools = {pool.name: pool for pool in self.cluster.control_plane_pools if pool.count}
        fit = {
            name: pools[found.spec.pool.name]
            for name, found in self.servers.items()
            if found.spec.pool.name in pools and (name in self.holdings or _is_blank(found))
            if not found.spec.pool.keeps_names or name in found.spec.pool.fixed_names
        }
        if begun := _begun(self.restoration):
            seed = begun.seed
        elif not self.archive:
            seed = self.origin.machine
        elif fit:
            seed = min(fit, key=lambda name: (not self.holdings.get(name, Holding()).joined, number_of(name), name))
        else:
            return self._new_seed(pools.values())
        if seed not in fit:
            raise Refused(f"{seed} is to get the data, and is in no declared pool.", hint="Declare it again.")
        return seed, fit[seed]

    def _new_seed(self, pools: Collection[PoolSpec]) -> tuple[str, PoolSpec]:
        """A blank namesake of an old machine would match that one's local volumes."""
        old = self.origin.members
        for pool in pools:
            numbered = [n for n in new_names(self.cluster, pool, self.world, len(old) + 1) if n not in old]
            for name in [n for n in pool.fixed_names if n not in self.servers] if pool.keeps_names else numbered:
                refuse_clash(self.world, pool, name)
                return name, pool
        raise Refused("No declared control plane can be reached.", hint="Bring one back, or add a host to its pool.")

    def _require_fitting(self) -> None:
        origin, cluster, source = self.origin, self.cluster, self._source()
        for pool in (pool for pool in cluster.control_plane_pools if pool.bootstrap is not Bootstrap.SSH):
            raise InvalidInput(f"{pool.path}.bootstrap", "must be ssh for a restore, which runs kubeadm itself.")
        if origin.cluster != cluster.name:
            raise Refused(f"{source} is of the cluster {origin.cluster[:63]!r}, not of {cluster.name}.")
        if foreign := [name for name, held in self.holdings.items() if held.authority not in ("", origin.authority)]:
            hint = "Take an archive of this cluster, or tear it down first."
            raise Refused(f"{source} is of another cluster than {some(foreign)}: the CA differs.", hint=hint)
        version, wanted = Version.find(origin.version), cluster.kubernetes_version
        if version and wanted and version.minor != wanted.minor:
            hint = f"Declare {version} for the restore, and upgrade afterwards."
            raise InvalidInput("kubernetes_version", f"is {wanted}, and {source} is of {version}.", hint=hint)
        for name, held in self.holdings.items():
            pool_version = self.world.machines[name].spec.pool.kubernetes_version
            if held.joined and held.kubelet and pool_version and held.kubelet > pool_version:
                hint = "Take a newer archive, or destroy that machine with machine_delete and force."
                raise Refused(
                    f"The kubelet of {name} is of {held.kubelet}, and cannot go back to {pool_version}.", hint=hint
                )
        if not self.archive and not _begun(self.restoration):
            if led := [name for name, held in self.holdings.items() if held.status and held.status.has_leader]:
                raise Refused(
                    f"etcd on {some(led)} has a leader, so its quorum is not lost.", hint="Run bootstrap_check."
                )
            if off := [
                f.name
                for f in self.out_of_reach
                if f.machine.state is State.STOPPED and not f.machine.terminal and f.name not in self.forget
            ]:
                hint = "Run provision, which starts it and loses nothing, or list it in machinist_forget."
                raise Refused(f"{some(off)} is only off, and may bring the quorum back.", hint=hint)

    def _require_accounted_for(self) -> None:
        """Old members with a quorum would be a second cluster."""
        for found in self.out_of_reach:
            is_off = found.is_down and found.machine.confirmed
            if not (is_off or found.name in self.forget or (_can_stop(found) and not found.machine.ephemeral)):
                why = self.restoration.silent.get(found.name, "")
                problem = f"{found.name} may still run etcd, and we can neither stop it nor switch it off without loss."
                raise Refused(f"{problem} {why}".strip(), hint=f"Bring it back, or {_FORGET}.")
        members = {name for held in self.holdings.values() if held.origin for name in held.origin.members}
        unknown = {*(members or self.origin.members)} - {*self.world.machines, *self.forget}
        if unknown := {name for name in unknown if not self.cluster.pool_of(name)}:
            problem = f"{some(sorted(unknown))} was a member of etcd, is not declared, and may still run."
            raise Refused(problem, hint=f"Declare it, or {_FORGET}.")

    def _require_room(self, others: Collection[str]) -> None:
        for name in (self.begun.seed, *others):
            if (held := self.holdings.get(name)) and held.begun != self.begun:
                size = self.archive.size if self.archive else held.database
                if (needed := held.to_copy + room_for(size) * (name == self.begun.seed)) > held.free:
                    problem = f"the restore needs {needed // MIB} MiB, and {held.free // MIB} are free"
                    raise Refused(f"The disk of {name} is too full: {problem}.", hint="Make room under /var/lib.")

    def _source(self) -> str:
        return self.archive.location if self.archive else f"the data of {self.origin.machine}"

    def _age(self) -> str:
        minutes = max(0, int(self.world.now - self.origin.taken)) // 60
        count, unit = (
            (minutes // 1440, "d") if minutes >= 2880 else (minutes // 60, "h") if minutes >= 120 else (minutes, "min")
        )
        return f"{count} {unit} ago"

    def _what(self) -> str:
        if not self.archive:
            return "LOST: any write that only the other members had"
        return f"taken {self._age()}, of Kubernetes {self.origin.version}. LOST: all that was written since"


def _is_blank(found: FoundMachine) -> bool:
    return found.machine.state is State.INCOMPLETE


def _can_stop(found: FoundMachine) -> bool:
    return found.machine.confirmed and not found.spec.host
