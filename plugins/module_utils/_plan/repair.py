"""The goal of remediate: each unhealthy machine gets a ladder of repairs, as far as its pool allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .._base.errors import InvalidInput, Refused
from .._model.declaration import Declaration
from .._model.health import Diagnosis, Repair, diagnose
from .._model.journal import MACHINE, Work
from .._model.naming import refuse_clash, some
from .._model.node import Activity, Node
from .._model.scope import Scope
from .._model.sections import Limits
from .._model.spec import PoolSpec
from .._model.unchangeable import check_unchangeable, too_new
from .._model.world import ApiState, FoundMachine, PodForecast, World
from . import housekeeping
from .census import Census, Departure, removal_step, require_own_cluster
from .chain import Chain
from .costs import holds_volumes
from .evacuation import evacuation_steps, is_evacuating
from .ladder import gentle_repairs
from .narrowing import narrowed
from .operation import Kind, Pause, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences
from .waking import wake

MAX_TRIES = 3


def repair(
    declared: Declaration,
    world: World,
    scope: Scope,
    *,
    spare: Collection[str] = (),
    prefer: Sequence[str] = (),
    pauses: Collection[Pause] = (),
) -> Plan:
    """`spare` are machines that were started a moment ago, and whose Nodes have had no time to report."""
    check_unchangeable(declared, world)
    require_own_cluster(world)
    sequences = Sequences(declared, world, pauses=pauses, keeps_going=True)
    if world.api in (ApiState.UP, ApiState.UNUSED):
        return narrowed(_Repair(sequences, scope, spare, prefer).plan(), world, scope)
    # Without the API no machine can be judged. Switching a control plane on is the one repair that needs none.
    pools = {pool.name for pool in declared.cluster.control_plane_pools if pool.remediation != "none"}
    plan = wake(sequences, [found for found in world.machines.values() if found.spec.pool.name in pools])
    if not plan.operations:
        problem = f"Nothing was repaired, as the cluster cannot be read. {world.problem or 'There is no cluster.'}"
        raise Refused(problem, hint="Run restore." * (world.api is ApiState.LOST))
    return plan


class _Repair:
    """Dead control planes come first, then new ones, then those that still serve, and then the workers."""

    def __init__(self, sequences: Sequences, scope: Scope, spare: Collection[str], prefer: Sequence[str]) -> None:
        self.sequences, self.cluster, self.world, self.spare = sequences, sequences.cluster, sequences.world, spare
        self.scope, self.census = scope, Census(sequences, prefer=prefer, decides=False)
        self.steps: list[Step] = []
        self.warnings = list(self.world.unlisted.values())
        self.problems = list(self.census.problems)
        self.unhealthy: list[str] = []
        self._deletions = self.cluster.limits.max_delete

    def plan(self) -> Plan:
        for pool in sorted(self.cluster.pools, key=lambda pool: not pool.is_control_plane):
            self._pool(pool)
        self._require_few()
        if any(step.pool in (pool.name for pool in self.cluster.control_plane_pools) for step in self.steps):
            self.steps += housekeeping.stale_members(self.sequences, self.census, [])
        self.steps += housekeeping.of_pauses(self.sequences, self.census, self.steps)
        self.steps.sort(key=lambda step: step.operations[0].stage)
        return self.sequences.plan(self.steps, warnings=self.warnings, problems=self.problems)

    def _pool(self, pool: PoolSpec) -> None:
        world, census = self.world, self.census
        coming, last = list(census.coming[pool.name]), dict[str, str]()
        leaving = {name: why for name, why in census.leaving.items() if self.sequences.subject(name).pool == pool.name}
        for name in [name for name in leaving if name in world.machines and world.unapproved_volumes(name)]:
            self._unrepaired(name, pool, leaving.pop(name).reason, holds_volumes(world, name))
        for name, departure in leaving.items():
            if not departure.begun:
                self._lost(name, departure, pool, coming)
            elif not departure.successor:
                last[name] = self._remove(name, departure, self._chain(name, pool))
        machines = [found for found in census.staying[pool.name] if found.name not in (*census.held, *self.spare)]
        unjoined = [found.name for found in machines if self._is_promised(found.name) and not self._is_whole(found)]
        for name in (*coming, *unjoined):
            last[name] = self._arrive(name, pool, last.get(name))
        for name, departure in leaving.items():
            if departure.successor and (waits := last.get(departure.successor)) != "":
                self._remove(name, departure, self._chain(name, pool, joins=True, after=list(filter(None, [waits]))))
        room = pool.count - census.present(pool) - len(census.coming[pool.name])
        for found in machines:
            if is_evacuating(world, found):
                self.steps += evacuation_steps(self.sequences, census, found, self.problems)
            elif found.name not in unjoined and self._mend(found, needed=room >= 0):
                room += room < 0

    def _chain(self, name: str, pool: PoolSpec, *, joins: bool = False, after: Collection[str] = ()) -> Chain:
        if not pool.is_control_plane:
            return self.sequences.chain(Stage.WORKERS, name, after=tuple(after))
        stage = Stage.CONTROL_PLANES if not self.sequences.is_dead_member(name) else Stage.SETTLE
        stage = Stage.NEW_CONTROL_PLANES if joins else stage
        return self.sequences.chain(stage, name, budgets=[self.sequences.control_planes], after=tuple(after))

    def _mend(self, found: FoundMachine, *, needed: bool) -> bool:
        """Whether it may be deleted. Unless it is `needed` for its pool's count, no machine takes its place."""
        world, name, pool = self.world, found.name, found.spec.pool
        entry, diagnosis = world.work_on(name), diagnose(found, self.cluster.health, world)
        if damage := world.damage(name):
            self.problems.append(f"{name} is left as it is, as {damage}.")
        elif diagnosis is None and entry and entry.work is Work.REPAIR and self._is_whole(found):
            chain = self.sequences.chain(Stage.MEND, name)
            chain.add(Kind.CLOSE, self.sequences.subject(name), key=MACHINE, void=True)
            self.steps.append(Step(Action.TIDY, name, pool.name, "it is healthy again", chain.take()))
        elif diagnosis and self._counts(name, world.nodes.get(name), diagnosis.reason):
            if (
                entry
                and entry.work is Work.REPAIR
                and entry.tries >= MAX_TRIES
                and diagnosis.repair is not Repair.REPLACE
            ):
                way_out = "Mend it, or remove it with node_remove; machine_power gives it new tries."
                self.problems.append(f"{name} was repaired {entry.tries} times in vain: {diagnosis.reason}. {way_out}")
            else:
                return self._ladder(found, diagnosis, needed=needed)
        return False

    def _counts(self, name: str, node: Node | None, reason: str) -> bool:
        """Whether its trouble is ours to mend: somebody may have taken it out of service on purpose."""
        entry, found = self.world.work_on(name), self.world.machines.get(name)
        if entry and entry.work is Work.OFF and found and found.is_down:
            exemption = "machine_power has switched it off"
        elif node and node.skips_remediation:
            exemption = "its Node has the annotation cluster.x-k8s.io/skip-remediation"
        elif node and node.unschedulable and node.cordon not in set(Activity):
            exemption = "somebody has cordoned its Node"
        else:
            self.unhealthy.append(name)
            return True
        self.warnings.append(f"{name} is left alone, as {exemption}: {reason}.")
        return False

    def _ladder(self, found: FoundMachine, diagnosis: Diagnosis, *, needed: bool) -> bool:
        name, pool = found.name, found.spec.pool
        chain, certain = self._chain(name, pool), diagnosis.repair is Repair.REPLACE
        volumes, pods = holds_volumes(self.world, name), self.world.pods.get(name, PodForecast())
        obstacle = self._obstacle(pool, joins=needed) or volumes or pods.refusal
        if volumes and self.world.forgets(name) and diagnosis.repair is Repair.RESTART:
            certain, obstacle = True, f"A restart would blank its disk. {volumes}"
        if pool.remediation == "none" or (certain and obstacle):
            self._unrepaired(name, pool, diagnosis.reason, obstacle)
            return False
        if not certain:
            self.steps += gentle_repairs(self.sequences, chain, found, diagnosis, last=bool(obstacle))
        if obstacle:
            if pool.remediation == "replace":
                self.warnings.append(f"{name} will not be replaced, should that be needed: {obstacle}")
            return False
        chain.add(Kind.RECHECK, self.sequences.subject(name), before="replace")
        successor = (name if pool.keeps_names else self.census.take_names(pool, 1)[0]) if needed else ""
        self._replace(name, successor, pool, chain, diagnosis.reason if certain else "if that does not help")
        return True

    def _lost(self, name: str, departure: Departure, pool: PoolSpec, coming: list[str]) -> None:
        """A Node whose machine is gone."""
        successor = name if name in coming else next(iter(coming), "") * (not pool.takes_hosts)
        if successor:
            coming.remove(successor)
        if departure.approval:
            self.problems.append(f"{name} is left for provision, which asks before it {departure.approval}.")
        elif self._counts(name, self.world.nodes[name], departure.reason):
            if obstacle := self._obstacle(pool, joins=bool(successor)):
                self._unrepaired(name, pool, departure.reason, obstacle)
            else:
                self._replace(name, successor, pool, self._chain(name, pool), departure.reason)

    def _replace(self, name: str, successor: str, pool: PoolSpec, chain: Chain, reason: str) -> None:
        sequences, exists = self.sequences, name in self.world.machines
        self._deletions -= (exists or not successor) and self.scope.takes(name, pool.name)
        if not successor:
            sequences.remove(chain, name)
            self.steps.append(Step(Action.REMOVE, name, pool.name, f"{reason}; its pool can spare it", chain.take()))
            return
        first = sequences.removes_first(name, pool) or (
            pool.is_control_plane and len(self.world.control_plane_nodes) > 1
        )
        then = self._chain(successor, pool, joins=True) if chain.stage is Stage.SETTLE else None
        words = sequences.replace(chain, name, successor, pool, first=first, then=then, repair=True)
        operations = [*chain.take(), *(then.take() if then else ())]
        reason = f"{reason}; by {successor}"
        self.steps.append(Step(Action.REPLACE, name, pool.name, reason, operations, details=words, successor=successor))

    def _remove(self, name: str, departure: Departure, chain: Chain) -> str:
        step = removal_step(self.sequences, chain, name, departure)
        self.steps.append(dataclasses.replace(step, approval=""))
        return chain.after[0]

    def _arrive(self, name: str, pool: PoolSpec, after: str | None) -> str:
        """A machine that its pool lacks. Gives the operation after which it is a node; empty if it will not be."""
        entry, promised = self.world.journal.arrivals.get(name), self._is_promised(name)
        reason = f"pool {pool.name} has {self.census.present(pool)} of {pool.count}"
        if entry and promised:
            reason, obstacle = (
                f"an earlier run began to put it in the place of {entry.partner}",
                too_new(pool, self.world),
            )
            if entry.tries >= MAX_TRIES:
                obstacle = f"It has failed to join {entry.tries} times. Mend the cause, and run provision."
        else:
            self.unhealthy.append(f"a missing machine of pool {pool.name}")
            obstacle = self._obstacle(pool, joins=True, deletes=False)
        try:
            refuse_clash(self.world, pool, name)
        except InvalidInput as error:
            obstacle = str(error)
        if obstacle:
            self._unrepaired(name if promised else pool.name, pool, reason, obstacle)
            return ""
        chain = self._chain(name, pool, joins=True, after=list(filter(None, [after])))
        self.sequences.arrive(chain, name, pool, noted=False, repair=True)
        action = Action.CREATE if chain.added[0].kind is Kind.CREATE else Action.JOIN
        self.steps.append(Step(action, name, pool.name, reason, chain.take(), begun=promised))
        return chain.after[0]

    def _obstacle(self, pool: PoolSpec, *, joins: bool, deletes: bool = True) -> str:
        """Why no machine of this pool is replaced."""
        if pool.remediation != "replace":
            return f"(remediation: {pool.remediation})"
        if deletes and self._deletions <= 0:
            return f"One run deletes at most limits.max_delete ({self.cluster.limits.max_delete}) machines."
        return (self.world.facts.problem or too_new(pool, self.world)) * (joins and pool.makes_nodes)

    def _unrepaired(self, name: str, pool: PoolSpec, reason: str, obstacle: str) -> None:
        by_choice = obstacle.startswith("(")
        self.problems.append(
            f"{name} is not repaired{f' {obstacle}' * by_choice}: {reason}. {obstacle * (not by_choice)}".strip()
        )

    def _is_promised(self, name: str) -> bool:
        entry = self.world.journal.arrivals.get(name)
        return entry is not None and bool(entry.partner) and not self.world.has_yet_to_leave(name)

    def _is_whole(self, found: FoundMachine) -> bool:
        node = self.world.nodes.get(found.name)
        return found.is_down if node is None else node.complete and (node.alive or self._is_promised(found.name))

    def _require_few(self) -> None:
        total, limit = sum(pool.count for pool in self.cluster.pools), self.cluster.limits.max_unhealthy
        allowed = max(limit.of(total), 1) if limit == Limits().max_unhealthy else limit.of(total)
        if len(self.unhealthy) > allowed:
            raise Refused(
                f"Nothing was repaired: {len(self.unhealthy)} of {total} machines are unhealthy "
                f"({some(self.unhealthy)}), and limits.max_unhealthy ({limit}) allows {allowed}.",
                hint="So many at once point to a cause that they share. Mend that, or raise the limit.",
                details={"unhealthy": self.unhealthy},
            )
