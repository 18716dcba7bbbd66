"""The goal of restore: one control plane gets the data, and all others are stopped first and join it afterwards."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.machine import Power
from .._model.naming import new_names, number_of, refuse_clash, some
from .._model.restoration import SURVIVOR, Begun, Holding, Restoration
from .._model.spec import PoolSpec
from .._model.values import MIB
from .._model.world import World
from .backup import safety_copy
from .chain import Chain, Subject
from .converge import converge
from .operation import Kind, Lock, Stage
from .plan import Action, Plan, Step
from .restore_rules import (
    can_stop,
    is_blank,
    out_of_reach,
    require_accounted_for,
    require_fitting,
    require_lost_quorum,
    require_room,
)
from .select import within
from .sequences import Sequences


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


class _Restore:
    def __init__(self, declared: Declaration, world: World, restoration: Restoration, forget: set[str]) -> None:
        self.cluster, self.world, self.forget = declared.cluster, world, forget
        self.sequences, self.restoration, self.archive = Sequences(declared, world), restoration, restoration.archive
        self.holdings = restoration.holdings
        self.origin = restoration.origin
        self.servers = {
            name: found for name, found in sorted(world.machines.items()) if found.spec.pool.is_control_plane
        }
        self.out_of_reach = out_of_reach(world, restoration)
        self.steps: list[Step] = []
        self.notes: list[str] = []
        require_fitting(declared, world, restoration)
        require_lost_quorum(world, restoration, forget)
        require_accounted_for(self.cluster, world, restoration, forget)
        seed, self.pool = self._seed()
        source, snapshot = (self.archive.location, self.archive.snapshot) if self.archive else (SURVIVOR, "")
        self.begun = restoration.begun or Begun(source=source, snapshot=snapshot, seed=seed)

    def plan(self) -> Plan:
        begun, sequences, seed = self.begun, self.sequences, self.begun.seed
        held = self.holdings.get(seed, Holding())
        others = [name for name in self.servers if name != seed and self.holdings.get(name, Holding()).is_in_use]
        require_room(self.restoration, begun, others)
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
        self._add(Action.RESTORE, subject, f"from {self.restoration.source}", chain, details=details, approval=approval)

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
        return Plan(self.cluster, self.steps, notes=self.notes, partial=True)

    def _make_ready(self, held: Holding) -> Subject:
        """All that can be done while the old cluster runs. That is locked, if it can be."""
        sequences, seed, chain = self.sequences, self.begun.seed, self.sequences.chain(Stage.MEND)
        answering = {name: h.status for name, h in self.holdings.items() if h.status and h.origin}
        if self.restoration.serves and not any(status.alarms for status in answering.values()):
            chain.lock = Lock.LEASE
        if answering and not self.restoration.begun:
            best = max(answering, key=lambda name: answering[name].progress)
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
            if not found.is_down and can_stop(found):
                chain.add(Kind.POWER, subject, power=str(Power.OFF))
            what = "is forgotten" if not can_stop(found) else "stays off" if found.is_down else "is switched off"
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
        self.notes += [
            f"We cannot log in to {some(left)}. Until they are restarted or replaced, they may keep pods that are gone."
        ] * bool(left)

    def _add(self, action: Action, subject: Subject, reason: str, chain: Chain, **fields: Any) -> None:
        self.steps.append(Step(action, subject.machine, subject.pool, reason, chain.take(), **fields))

    def _seed(self) -> tuple[str, PoolSpec]:
        pools = {pool.name: pool for pool in self.cluster.control_plane_pools if pool.count}
        fit = {
            name: pools[found.spec.pool.name]
            for name, found in self.servers.items()
            if found.spec.pool.name in pools and (name in self.holdings or is_blank(found))
            if not found.spec.pool.keeps_names or name in found.spec.pool.fixed_names
        }
        if begun := self.restoration.begun:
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
