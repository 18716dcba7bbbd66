"""The goal of provision: the world equals the declaration."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .._base.errors import Refused
from .._model.certificates import authority_warning
from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.machine import Power
from .._model.naming import refuse_clash, some
from .._model.node import standard_labels
from .._model.ranges import address_clash, overflow
from .._model.spec import Bootstrap, PoolSpec
from .._model.unchangeable import check_unchangeable, check_versions
from .._model.world import ApiState, World
from . import certificates, differences, housekeeping
from .addons import early_addons, late_addons
from .backup import before_upgrade
from .census import Census, require_own_cluster
from .chain import Chain, Subject
from .draft import Draft
from .encryption import due_encryption
from .needs import Needs, needs_of
from .network_move import plan_move
from .operation import Kind, Lock, Pause, Stage
from .plan import Action, Plan
from .rollout import Rollout
from .sequences import Sequences
from .settings import hook_warnings, plan_settings
from .waking import wake

_ORDER = {action: index for index, action in enumerate(Action)}


def converge(
    declared: Declaration,
    world: World,
    *,
    forget: Collection[str] = (),
    prefer: Sequence[str] = (),
    doomed: Collection[str] = (),
    pauses: Collection[Pause] = (),
    machines_only: bool = False,
) -> Plan:
    """With `machines_only`, creating or starting a machine waits for nothing of Kubernetes. See Census for the rest."""
    check_unchangeable(declared, world, forget)
    check_versions(declared.cluster, world)
    require_own_cluster(world)
    if world.api is ApiState.LOST:
        raise Refused(f"{world.problem} We never start a second cluster.", hint="Run restore, or teardown.")
    sequences = Sequences(declared, world, pauses=pauses)
    if world.api is ApiState.UNKNOWN and not machines_only:
        return wake(sequences, [found for found in world.machines.values() if found.spec.pool.makes_nodes])
    return _Converge(sequences, Census(sequences, forget, prefer, doomed), machines_only).plan()


class _Converge:
    def __init__(self, sequences: Sequences, census: Census, machines_only: bool) -> None:
        self.sequences, self.census, self.machines_only = sequences, census, machines_only
        self.declared, self.cluster, self.world = sequences.declared, sequences.cluster, sequences.world
        self.draft = Draft(sequences)
        self.warnings = list(self.world.unlisted.values())
        self.needs = {pool.name: self._needs(pool) for pool in self.cluster.pools}
        self.every = [needs for pool in self.needs.values() for needs in pool]
        self.rollout = Rollout(self.draft, sequences, census, self._add_node)
        self._newcomers = sum(bool(needs.create or needs.join) for needs in self.every)
        self._started: list[str] = []  # The operation after which nodes can join, if they cannot yet.

    def plan(self) -> Plan:
        draft, census, sequences = self.draft, self.census, self.sequences
        problems = [*census.problems, *(needs.problem for needs in self.every if needs.problem)]
        for needs in self.every:
            self._mend(needs)
        first = [name for name, departure in census.leaving.items() if departure.first]
        for name in sorted(first, key=lambda name: bool((member := self.world.member_of(name)) and member.serves)):
            self.rollout.remove(name, draft.chain(name, Stage.CLEAR, budgets=[sequences.removals(name, len(first))]))
        for needs in self.every:
            self._settle(needs)
        self._certificates()
        borne = [] if self.machines_only else plan_settings(draft, sequences, self.every)
        self.warnings += hook_warnings(sequences, self.every)
        self.warnings += [
            f"The files of {name} were not compared. {why}" for name, why in self.world.unread_files.items()
        ]
        if sequences.has_api:
            self._of_cluster(borne)
        self.rollout.plan(self.needs)
        self._grow()
        self._shrink()
        draft.steps += late_addons(sequences, self._started)
        if sequences.has_api:
            draft.steps += [] if self.machines_only else due_encryption(sequences, draft.steps)
            draft.steps += before_upgrade(sequences, draft.steps)
            draft.steps += housekeeping.stale_members(sequences, census, problems)
            draft.steps += housekeeping.of_journal(sequences, census, draft.steps)
        self._require_room()
        draft.steps.sort(
            key=lambda s: (s.operations[0].stage if s.operations else (Stage.ADD_ONS, 0), _ORDER[s.action])
        )
        return sequences.plan(draft.steps, warnings=self.warnings, problems=problems, orphans=census.orphans)

    def _of_cluster(self, borne: Sequence[str]) -> None:
        """Its settings, and then its pod network, without which no node can join."""
        draft, sequences = self.draft, self.sequences
        steps = housekeeping.of_cluster(sequences, borne, self.warnings)
        chain = sequences.chain(Stage.SETTLE)
        for operation in (op for step in steps for op in step.operations if op.kind is Kind.CONFIGURE_CLUSTER):
            chain.rank, chain.after = operation.stage[1], [operation.id]
        draft.steps += [*steps, *early_addons(sequences, chain)]
        if not self.machines_only:
            self._started += plan_move(draft, sequences, self.census, list(chain.after))

    def _require_room(self) -> None:
        """Refuses the steps that would add a node which the address ranges cannot take."""
        cluster, world, steps = self.cluster, self.world, self.draft.steps
        arrivals = [(step, op) for step in steps for op in step.operations if op.kind in (Kind.CREATE, Kind.PREPARE)]
        arrivals = [(step, op) for step, op in arrivals if (pool := cluster.pool(op.pool)) and pool.makes_nodes]
        grown = {op.machine for step, op in arrivals if not step.successor} - world.nodes.keys()
        cleared = {step.machine for step in steps if step.action in (Action.REMOVE_FIRST, Action.FORGET)}
        replaced = {step.pool for step, _ in arrivals if step.successor not in ("", step.machine)}
        surge = max(
            (pool.rollout.max_surge.of(pool.count) for pool in cluster.pools if pool.name in replaced), default=0
        )
        nodes = len({*world.nodes, *world.other_nodes} - cleared) + max(len(grown), surge)
        # Another network that is running may have addresses of its own.
        needs_range = world.api is ApiState.ABSENT or self.declared.uses_builtin_network(world.facts)
        full = overflow(nodes, cluster, world.facts) if needs_range and (grown or surge) else ""
        refusals = {}
        for step, op in arrivals:
            host = (pool := cluster.pool(op.pool)) and pool.hosts_by_name.get(op.machine)
            address = host.node_ip or host.address * (not cluster.network.node_cidr) if host else ""
            refusals[id(step)] = full or address_clash(op.machine, address, cluster, world.facts)
        steps[:] = [
            dataclasses.replace(s, refusal=s.refusal or refusals[id(s)]) if refusals.get(id(s)) else s for s in steps
        ]

    def _needs(self, pool: PoolSpec) -> list[Needs]:
        census = self.census
        left_alone = {*census.held, *census.orphans, *census.leaving}
        needs = [needs_of(self.declared, self.world, f) for f in census.staying[pool.name] if f.name not in left_alone]
        why = "claim the host" if pool.takes_hosts else f"pool {pool.name} has {census.present(pool)} of {pool.count}"
        for name in census.coming[pool.name]:
            refuse_clash(self.world, pool, name)
            needs.append(Needs(name=name, pool=pool, create=why, join="a new" * pool.makes_nodes))
        return needs

    def _mend(self, needs: Needs) -> None:
        """What takes no node out of service. A failure here stops only that machine's further work."""
        draft, name, pool = self.draft, needs.name, needs.pool
        if not (needs.start or needs.phases or needs.labels or needs.hinted or needs.size):
            return
        subject, node = self.sequences.subject(name), self.world.nodes.get(name)
        chain, starting = draft.chain(name, Stage.MEND, contained=True), []
        if needs.start:
            chain.add(Kind.POWER, subject, power=str(Power.ON))
            starting = chain.take()
        if needs.phases and node and not self.machines_only:
            digests = {str(phase): self.declared.digest_of(phase, pool) for phase in needs.phases}
            chain.add(Kind.CONFIGURE, subject, phases=digests)
            if not (node.alive or needs.start):
                chain.add(Kind.AWAIT_HEALTHY, subject, work="configure")
            changes = differences.of_phases(self.declared, self.world, node, pool, needs.phases)
            draft.add(Action.CONFIGURE, name, pool, "in place", chain.take(), changes)
        if needs.start and not (self.machines_only or needs.join):
            chain.add(Kind.AWAIT_HEALTHY, subject, work="start")
        if needs.start:
            draft.add(Action.START, name, pool, "it is off", [*starting, *chain.take()])
        if needs.start or (needs.phases and node and not node.alive and not self.machines_only):
            draft.end(chain, name)
        if needs.labels:
            # Not beside the phases, as both write the Node's record.
            chain = self.sequences.chain(Stage.MEND, name, rank=1, contained=True)
            labels = {**standard_labels(self.world.machines[name].machine, self.cluster), **pool.labels}
            taints, annotations = list(map(str, pool.node_taints)), digest(pool.annotations) * bool(pool.annotations)
            chain.add(Kind.LABEL, subject, labels=labels, taints=taints, annotations=annotations)
            draft.add(Action.LABEL, name, pool, "in place", chain.take(), needs.labels)
        if needs.hinted and not (needs.version or needs.size):
            chain = self.sequences.chain(Stage.MEND, name, contained=True)
            chain.add(Kind.RELEASE, subject, hinted=True)
            draft.add(Action.TIDY, name, pool, "an earlier run left its mark or cordon", chain.take(), rollout=True)
        if needs.size and (needs.join or (self.machines_only and not pool.makes_nodes)):
            chain = draft.chain(name, Stage.MEND, contained=True)
            chain.add(Kind.RESIZE, subject, changes=list(map(str, needs.size)))
            draft.add(Action.RESIZE, name, pool, "in place; it may restart", chain.take(), needs.size)
            draft.end(chain, name)
            needs.size = ()

    def _settle(self, needs: Needs) -> None:
        """A Node whose join was cut off must be whole, or gone, before the control planes change."""
        found, node = self.world.machines.get(needs.name), self.world.nodes.get(needs.name)
        if not (needs.join and found and node):
            return
        if needs.version or (needs.pool.is_control_plane and (found.joined or (node.joined and found.joined is None))):
            self._add_node(needs, self.draft.chain(needs.name, Stage.SETTLE), rollout=True)
        elif needs.pool.is_control_plane and found.joined is False:
            chain = self.draft.chain(needs.name, Stage.CLEAR)
            chain.add(Kind.DELETE_NODE, self.sequences.subject(needs.name), unjoined=True)
            reason = "its Node is of a join that did not last"
            self.draft.add(Action.TIDY, needs.name, needs.pool, reason, chain.take(), rollout=True)
            self.draft.end(chain, needs.name)
            self.rollout.gone.add(needs.name)

    def _certificates(self) -> None:
        """Of whole nodes that stay as they are."""
        world = self.world
        if self.sequences.has_api and not self.machines_only and (world.certificates or world.serving_requests):
            names = [n.name for n in self.every if n.name in world.nodes and not (n.join or n.replacement or n.problem)]
            self.draft.steps += certificates.due_renewals(self.sequences, names)
            self.draft.steps += certificates.approvals(self.sequences, set(names), self.warnings)
            self.warnings += authority_warning(world.certificates)
        self.warnings += [
            f"The certificates of {n} were not read. {why}" for n, why in world.unread_certificates.items()
        ]

    def _grow(self) -> None:
        newcomers = [needs for needs in self.every if needs.create or needs.join]
        newcomers.sort(key=lambda needs: (not needs.pool.is_control_plane, needs.name != self.world.initialiser))
        starts = self.world.api is ApiState.ABSENT
        if starts and not (newcomers and newcomers[0].pool.is_control_plane):
            problems = " ".join(needs.problem for needs in self.every if needs.problem)
            raise Refused(f"No control plane can start the cluster. {problems}", hint="Run teardown.")
        waiting = []
        for needs in newcomers:
            if self.machines_only and needs.pool.bootstrap is Bootstrap.CLOUD_INIT and not self.sequences.has_api:
                waiting += [needs.name] * bool(needs.create)
            else:
                self._add_node(needs, self.draft.chain(needs.name, Stage.GROW), first=starts and needs is newcomers[0])
        if waiting:
            self.warnings.append(f"{some(waiting)} join from their user data, so they are created once the API is up.")

    def _add_node(self, needs: Needs, chain: Chain, *, first: bool = False, rollout: bool = False) -> None:
        """With `first` it starts the cluster."""
        sequences, draft, name, pool = self.sequences, self.draft, needs.name, needs.pool
        found, by_itself = self.world.machines.get(name), pool.bootstrap is Bootstrap.CLOUD_INIT
        subject = Subject(name, pool.name, found.machine.uid if found else "")
        joined = found and found.joined
        waits, refusal = ([], "") if joined else self.rollout.before_joining(pool)
        if needs.create:
            if by_itself:
                chain.wait_for(*waits, *self._started)
                chain.lock = Lock.LEASE
            subject = sequences.create(chain, name, pool, among=self._newcomers)
            if not (pool.makes_nodes or self.machines_only):
                chain.add(Kind.AWAIT_RUNNING, subject)
            draft.add(
                Action.CREATE, name, pool, needs.create, chain.take(), refusal=refusal * by_itself, rollout=rollout
            )
        if needs.join:
            chain.wait_for(*waits)
            chain.budgets = (*chain.budgets, sequences.failures("joins", self._newcomers))
            sequences.prepare(chain, subject, pool)
            if first:
                after = [sequences.initialise(chain, subject).id]
                early = sequences.chain(Stage.GROW, lock=Lock.LEASE, after=after)
                draft.steps += early_addons(sequences, early)
                self._started += early.after
            chain.wait_for(*(id for id in self._started if id not in chain.after))
            sequences.join(chain, subject, pool, first=first)
            item = self.declared.setup_items.get(pool.name)
            what = f"{pool.role.replace('_', ' ')} of {pool.kubernetes_version}"
            what += f", by setup {item.label}" if item else ""
            reason = f"{needs.join} {what}{'; it starts the cluster' * first}"
            action = Action.INIT if first else Action.JOIN
            draft.add(action, name, pool, reason, chain.take(), refusal=refusal, rollout=rollout)
        draft.end(chain, name)
        needs.create = needs.join = ""

    def _shrink(self) -> None:
        draft, world, surplus = self.draft, self.world, list(self.rollout.to_remove)
        servers = [needs for needs in self.every if needs.pool.is_control_plane]
        new_servers = [draft.last[needs.name] for needs in servers if needs.name in draft.last]
        for name in surplus:
            chain = draft.chain(name, Stage.SHRINK, budgets=[self.sequences.removals(name, len(surplus))])
            if world.is_control_plane(name) and not any(needs.name in world.nodes for needs in servers):
                chain.wait_for(*new_servers)
            self.rollout.remove(name, chain)
