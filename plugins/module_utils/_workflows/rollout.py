"""node_upgrade: control planes one by one, then workers in batches. The first failure stops it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput, Refused
from .._kube import cluster as kube_cluster
from .._model.fields import nearest
from .._model.machine import Power
from .._model.node import Activity
from .._model.plan import REMOVALS, Action, Plan, Step, some
from .._model.planner import make_plan, replacement_reasons
from .._model.spec import PoolSpec
from .._model.unchangeable import too_new
from .._model.values import Version
from .._model.world import ApiState, World
from .batch import for_each
from .cluster_setup import configure_cluster
from .draining import lift_cordon
from .invitations import revoke_tokens
from .joining import join
from .kubeconfig import may_outdate_kubeconfig
from .membership import require_all_serve
from .node_records import await_ready
from .power import switch
from .remove import carry_out
from .replacing import replace
from .results import outcome_of
from .session import Clients, ClusterSession, open_session
from .upgrading import resize_machine, upgrade_components, upgrade_kubelet


def node_upgrade(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    names, pools = task.params.get("names"), task.params.get("pools")
    with open_session(task, clients, writes=True) as session:
        declared = [pool.name for pool in session.cluster.pools]
        for name in pools or ():
            if name not in declared:
                raise InvalidInput("pools", f"{name!r} is not a pool.", hint=nearest(name, declared))
        world = session.observe_awake()
        session.check_names(names, world)
        rollout = _Rollout(session, world, names, pools)
        plan, steps = rollout.plan, rollout.steps()
        if steps and not task.check_mode:
            plan.require_approval(task.params.get("confirm"), steps)
            rollout.run()
        results: dict[str, Any] = {
            "digest": plan.digest,
            "needs_confirmation": plan.approvals(steps),
            "kubeconfig_may_be_stale": may_outdate_kubeconfig(session, steps),
        }
        return outcome_of(
            steps,
            warnings=plan.warnings,
            upgraded=Plan(session.cluster, steps).names(Action.UPGRADE, Action.RESIZE),
            replaced=Plan(session.cluster, steps).names(Action.REPLACE),
            **results,
        )


class _Rollout:
    def __init__(
        self, session: ClusterSession, world: World, names: Sequence[str] | None, pools: Sequence[str] | None
    ) -> None:
        self.session, self.cluster, self.world = session, session.cluster, world
        self.plan = make_plan(session.declared, world)
        self._names = names
        # No worker may get ahead of the control plane, so that always comes along with a canary.
        self._pools = {
            pool.name for pool in self.cluster.pools if not pools or pool.name in pools or pool.is_control_plane
        }
        if not pools:
            self._pools |= {
                found.spec.pool.name for found in world.machines.values() if found.spec.pool.is_control_plane
            }

    def steps(self) -> list[Step]:
        """The plan's updates, and what an interrupted rollout left: a machine too many, too few or half joined."""
        chosen = []
        for step in self.plan.steps:
            pool = self.cluster.pool(step.pool)
            replaces = (
                pool is not None
                and self._names is None
                and (pool.rollout.strategy == "replace" or self._outdated(pool))
            )
            if step.action in (Action.UPGRADE, Action.RESIZE, Action.REPLACE):
                wanted = self._is_chosen(step.machine) or not (step.machine or self._names == [])
            elif step.action in REMOVALS:
                wanted = (
                    self._is_chosen(step.machine)
                    and pool is not None
                    and (step.begun or step.machine in self._outdated(pool))
                )
            else:
                wanted = bool(replaces) and step.pool in self._pools and step.action in (Action.CREATE, Action.JOIN)
            if (wanted and self.world.api in (ApiState.UP, ApiState.UNUSED)) or (
                wanted and pool and not pool.makes_nodes
            ):
                chosen.append(step)
        return chosen

    def run(self) -> None:
        filling = {step.pool for step in self.steps() if step.action in (Action.CREATE, Action.JOIN)}
        if self.world.api is ApiState.UP:
            self._get_ready()
            if not self.cluster.join and self.cluster.kubernetes_version:
                self._control_planes(self.cluster.kubernetes_version, filling)
        for pool in self.cluster.pools:
            if (
                pool.name in self._pools
                and not pool.is_control_plane
                and (self.world.api is ApiState.UP or not pool.makes_nodes)
            ):
                self._workers(pool, filling)

    def _look(self) -> None:
        self.world = self.session.observe_awake()
        self.plan = make_plan(self.session.declared, self.world)

    def _is_chosen(self, name: str) -> bool:
        found, node = self.world.machines.get(name), self.world.nodes.get(name)
        pool = found.spec.pool.name if found else node.pool if node else ""
        return pool in self._pools and (self._names is None or name in self._names)

    def _due(self, action: Action, holds: Callable[[PoolSpec], bool]) -> list[str]:
        return [
            name
            for name in self.plan.names(action)
            if self._is_chosen(name) and holds(self.world.machines[name].spec.pool)
        ]

    def _outdated(self, pool: PoolSpec) -> list[str]:
        """Those that the plan would remove anyway come first."""
        world = self.world
        surplus = [
            name
            for name in self.plan.names(Action.REMOVE)
            if name in world.machines and replacement_reasons(self.session.declared, world, world.machines[name])
        ]
        names = dict.fromkeys([*surplus, *self.plan.names(Action.REPLACE)])
        return [name for name in names if self._is_chosen(name) and world.machines[name].spec.pool.name == pool.name]

    def _get_ready(self) -> None:
        session = self.session
        in_place = self._due(Action.UPGRADE, lambda _: True)
        off = [
            self.world.machines[name]
            for name in self.plan.names(Action.START)
            if name in in_place or self.world.machines[name].spec.pool.is_control_plane
        ]
        nodes = self.world.nodes
        dead = [
            n
            for n in in_place
            if nodes[n].complete
            and not nodes[n].alive
            and nodes[n].activity != Activity.UPGRADING
            and not self.world.machines[n].is_down
        ]
        if dead:
            raise Refused(
                f"{some(dead)} cannot be upgraded while not Ready.", hint="Run remediate or node_remove first."
            )
        switch(session, off, Power.ON)
        for found in off:
            if found.name in nodes and nodes[found.name].complete and not self.world.is_stale(nodes[found.name]):
                await_ready(
                    session, found, timeout=session.fleet.timeout("boot", found.spec.pool) + session.access.patience
                )
        if off:
            self._look()
        leftovers = [
            s
            for s in self.plan.of(Action.REMOVE_FIRST, Action.REMOVE_MEMBER)
            if s.begun or s.action is Action.REMOVE_MEMBER
        ]
        if leftovers:
            carry_out(session, self.world, leftovers)
            self._look()
        world = self.world
        unfinished = [
            n
            for n in self.plan.names(Action.JOIN)
            if n in world.nodes and n in world.machines and world.machines[n].machine.ready
        ]
        if unfinished:
            join(session, world, unfinished, finish_only=True)
            self._look()
        if self.plan.of(Action.CONFIGURE_CLUSTER):
            configure_cluster(session, self.world)
            self._look()
        for name in self.plan.names(Action.TIDY):
            lift_cordon(session, self.world.nodes[name])
        if self.world.tokens:
            revoke_tokens(session, self.world)

    def _control_planes(self, version: Version, filling: set[str]) -> None:
        session = self.session

        def is_control_plane(pool: PoolSpec) -> bool:
            return pool.is_control_plane

        for name in self._due(Action.UPGRADE, is_control_plane):
            if self.world.nodes[name].version != version:
                self._components(name, version)
        for pool in self.cluster.control_plane_pools:
            if self.world.facts.version != version and (self._outdated(pool) or pool.name in filling):
                session.begin(self.cluster.name, f"new control planes will run {version}")
                session.access.ask("kubeadm's settings", lambda client: kube_cluster.announce_version(client, version))
                self._look()
            self._replace(pool, filling)
        behind = [node.name for node in self.world.control_plane_nodes if node.version != version]
        upgrading = self._due(Action.UPGRADE, is_control_plane)
        if left := [name for name in behind if name not in upgrading]:
            if upgrading or self._due(Action.UPGRADE, lambda _: True):
                raise Refused(
                    f"No kubelet is upgraded while the control planes {some(left)} lack {version}.",
                    hint="Upgrade, repair or remove them first.",
                )
            return
        if self.world.facts.record.get("version") != str(version):
            # Replacing every control plane has skipped the cluster-wide part of an upgrade.
            self._components(session.access.control_plane.found.name, version)
        for name in upgrading:
            self._one_control_plane(name, lambda name: upgrade_kubelet(session, self.world, name, version))
        for name in self._due(Action.RESIZE, is_control_plane):
            self._one_control_plane(name, lambda name: resize_machine(session, self.world, name))

    def _components(self, name: str, version: Version) -> None:
        session, record = self.session, self.world.facts.record
        first = record.get("version") != str(version)
        self._one_control_plane(
            name, lambda name: upgrade_components(session, self.world, name, version, whole_cluster=first)
        )
        if first:
            session.access.ask(
                "the cluster's record",
                lambda client: kube_cluster.write_record(client, {**record, "version": str(version)}),
            )
            self._look()

    def _one_control_plane(self, name: str, work: Callable[[str], None]) -> None:
        require_all_serve(self.session, f"update {name}")
        for_each(self.session, [name], "upgrade", work)

    def _workers(self, pool: PoolSpec, filling: set[str]) -> None:
        session, size = self.session, max(1, pool.rollout.max_unavailable.of(pool.count))

        def upgrade(name: str) -> None:
            version = self.world.facts.version
            if version is None or (problem := too_new(pool, self.world)):
                raise Refused(problem if version else "That cluster was not made by kubeadm.")
            upgrade_kubelet(session, self.world, name, version)

        if (
            self._due(Action.UPGRADE, lambda other: other.name == pool.name)
            or self._outdated(pool)
            or pool.name in filling
        ):
            self._look()
        for action, work in (
            (Action.UPGRADE, upgrade),
            (Action.RESIZE, lambda name: resize_machine(session, self.world, name)),
        ):
            # What an earlier run left out of service comes first, as it counts against max_unavailable.
            names = self._due(action, lambda other: other.name == pool.name)
            names.sort(key=lambda name: not (name in self.world.nodes and self.world.nodes[name].activity))
            for start in range(0, len(names), size):
                for_each(session, names[start : start + size], "upgrade", work)
        self._replace(pool, filling)

    def _replace(self, pool: PoolSpec, filling: set[str]) -> None:
        surge = pool.rollout.max_surge
        remove_first = bool(pool.hosts) or surge.amount == 0
        share = pool.rollout.max_unavailable if remove_first else surge
        size = 1 if pool.is_control_plane else max(1, share.of(pool.count))
        if pool.name in filling:
            replace(self.session, self.world, pool, (), remove_first=False)
            self._look()
        # Bounded, so that a backend whose new machines never match their pool cannot keep us replacing them.
        remaining = self._outdated(pool)
        while batch := [name for name in self._outdated(pool) if name in remaining][:size]:
            remaining = [name for name in remaining if name not in batch]
            member = self.world.member_of(batch[0])
            dead = pool.is_control_plane and not (member and member.serves)
            replace(self.session, self.world, pool, batch, remove_first=remove_first or dead)
            self._look()
