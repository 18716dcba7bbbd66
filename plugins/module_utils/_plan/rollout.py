"""The part of converge that takes nodes out of service: control planes one by one, then pool by pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from .._model.containerd import needs_newer_containerd
from .._model.journal import Work
from .._model.naming import number_of, some
from .._model.node import Activity
from .._model.settings import Change
from .._model.spec import PoolSpec
from .._model.unchangeable import too_new
from . import differences
from .census import Census, removal_step
from .chain import Chain
from .draft import Draft
from .needs import Needs
from .operation import Gate, Kind, Operation, Stage
from .plan import Action, Step
from .sequences import Deed, Sequences


class AddNode(Protocol):
    def __call__(self, needs: Needs, chain: Chain, *, rollout: bool) -> None: ...


class Rollout:
    """to_remove: the departures that have no step yet. gone: the machines whose Node the plan has deleted so far.

    Within a stage, what an earlier run began has the lower rank, as it already counts against the budgets.
    """

    def __init__(self, draft: Draft, sequences: Sequences, census: Census, add_node: AddNode) -> None:
        self._draft, self._sequences, self._census, self._add_node = draft, sequences, census, add_node
        self._cluster, self._world = sequences.cluster, sequences.world
        self.to_remove = dict(census.leaving)
        self.gone: set[str] = set()
        self._upgrades: list[str] = []  # The operations so far that bring the control planes to the declared version.
        self._skew = ""

    def remove(self, name: str, chain: Chain) -> None:
        self._draft.steps.append(removal_step(self._sequences, chain, name, self.to_remove.pop(name)))
        self._draft.end(chain, name)
        self.gone.add(name)

    def plan(self, needs: Mapping[str, Sequence[Needs]]) -> None:
        if self._cluster.control_plane_pools and self._sequences.has_api:
            self._control_planes([each for pool in self._cluster.control_plane_pools for each in needs[pool.name]])
        for index, pool in enumerate(self._cluster.pools):
            if not pool.is_control_plane:
                for each in needs[pool.name]:
                    self._service(each, Stage.WORKERS, 2 * index)
                self._replace_all(pool, needs[pool.name], Stage.WORKERS, 2 * index)

    def before_joining(self, pool: PoolSpec) -> tuple[list[str], str]:
        """The operations that a join of this pool has to wait for, and why it could not succeed even then."""
        world, census = self._world, self._census
        if not (pool.makes_nodes and self._sequences.has_api):
            return [], ""
        refusal = world.facts.problem
        if pool.is_control_plane:
            dead = [
                node.name
                for node in world.control_plane_nodes
                if (member := world.member_of(node.name)) and not (member.serves or node.alive) and node.complete
                if node.name not in (*self.gone, *self._draft.last, *census.leaving) and not world.is_stale(node)
            ]
            refusal = refusal or f"No control plane can join while {some(dead)} is down. Run remediate." * bool(dead)
        if problem := too_new(pool, world):
            return list(self._upgrades), refusal or self._skew or problem * (not self._upgrades)
        return [], refusal

    def _control_planes(self, every: list[Needs]) -> None:
        world, draft, version = self._world, self._draft, self._cluster.kubernetes_version
        staying = [each.name for each in every if each.name in world.nodes and not (each.replacement or each.join)]
        # No kubelet may be newer than any API server, also one that is about to go.
        for name, departure in self.to_remove.items():
            if (
                world.is_control_plane(name)
                and name in world.machines
                and not (departure.outdated or departure.successor)
            ):
                pool, entry = world.machines[name].spec.pool, world.work_on(name)
                changes = differences.of_version(world.nodes.get(name), pool)
                unfinished = Work.UPDATE if entry and entry.work is Work.UPDATE else None
                every.append(Needs(name=name, pool=pool, version=changes, unfinished=unfinished))
        components = {each.name: self._components(each.name, Stage.COMPONENTS) for each in every if each.version}
        cluster_wide: list[Operation] = []
        if not components and world.facts.version not in (None, version):
            chain = self._sequences.chain(Stage.COMPONENTS)
            cluster_wide.append(chain.add(Kind.ANNOUNCE_VERSION, version=str(version)))
            self._upgrades += chain.after
        for pool in self._cluster.control_plane_pools:
            own = [each for each in every if each.pool is pool]
            staying += self._replace_all(pool, own, Stage.NEW_CONTROL_PLANES, 0)
        for name, departure in list(self.to_remove.items()):
            if staying and departure.outdated and world.is_control_plane(name):
                self.remove(
                    name, draft.chain(name, Stage.NEW_CONTROL_PLANES, 2, budgets=[self._sequences.control_planes])
                )
        behind = [node.name for node in world.control_plane_nodes if node.version != version]
        self._upgrades += [draft.last[name] for name in behind if name in self.gone]
        if left := [name for name in behind if name not in (*components, *self.gone)]:
            self._skew = (
                f"No kubelet is upgraded while the control planes {some(left)} lack {version}. "
                "Start, repair or remove them first."
            )
        recorded = world.facts.record.get("version", str(world.facts.version or version))
        if recorded != str(version) or cluster_wide:
            if staying and not components:
                # Replacing every control plane skips the part of an upgrade that is for the whole cluster.
                # The choice must not depend on how far a run has got, or it would change over a pause.
                first = min(staying, key=lambda name: (number_of(name), name))
                cluster_wide.append(self._components(first, Stage.ADD_ONS, list(self._upgrades)))
            change = Change("kubernetes_version", recorded, str(version))
            reason = f"{change}; add-ons and shared settings"
            draft.steps.append(Step(Action.UPGRADE, "", "", reason, cluster_wide, [change], refusal=self._skew))
        kubelets = [self._service(each, Stage.CONTROL_PLANES, 0, components.get(each.name)) for each in every]
        self._upgrades += filter(None, kubelets)

    def _components(self, name: str, stage: Stage, after: Sequence[str] = ()) -> Operation:
        chain = self._draft.chain(name, stage, budgets=[self._sequences.control_planes])
        chain.wait_for(*after)
        subject, version = self._sequences.subject(name), str(self._cluster.kubernetes_version)
        if name in self._draft.last:
            subject = subject.anew()
        self._upgrades.append(
            (operation := chain.add(Kind.UPGRADE_COMPONENTS, subject, gate=Gate.DISTURB, version=version)).id
        )
        return operation

    def _service(self, needs: Needs, stage: Stage, rank: int, components: Operation | None = None) -> str:
        """Gives the operation after which its kubelet has a new version, if it gets one."""
        if not (needs.version or needs.size or needs.unfinished):
            return ""
        draft, name, pool, node = self._draft, needs.name, needs.pool, self._world.nodes.get(needs.name)
        begun = bool(needs.unfinished or (node and node.activity == Activity.UPGRADING))
        chain = draft.chain(name, stage, rank + (not begun), budgets=[self._sequences.unavailable(pool)])
        before: list[Deed] = []
        deeds: list[Deed] = []
        refusal = ""
        if needs.version:
            chain.wait_for(*self._upgrades)
            before += [] if components else [(Kind.UPGRADE_COMPONENTS, {"version": str(pool.kubernetes_version)})]
            if node and pool.kubernetes_version and needs_newer_containerd(node, pool.kubernetes_version):
                deeds.append((Kind.UPGRADE_CONTAINERD, {}))
                needs.version = [*needs.version, Change("containerd", str(node.containerd), "Docker's newest")]
            deeds.append((Kind.UPGRADE_KUBELET, {"version": str(pool.kubernetes_version)}))
            refusal = self._world.facts.problem or self._skew
            if needs.problem and not begun:
                refusal = f"{name} cannot be upgraded while it is not Ready. Run remediate or node_remove first."
        if needs.size:
            deeds.append((Kind.RESIZE, {"changes": list(map(str, needs.size))}))
        work = Work.UPDATE if deeds or needs.unfinished is None else needs.unfinished
        self._sequences.service(chain, name, work, before=before, deeds=deeds)
        operations = [*filter(None, [components]), *chain.take()]
        resizing = [op for op in operations if op.kind is Kind.RESIZE or not needs.version] if needs.size else []
        if rest := [operation for operation in operations if operation not in resizing]:
            reason = "in place" if needs.version else "an earlier run did not finish it"
            action = Action.RESTART if work is Work.REBOOT else Action.UPGRADE
            draft.add(action, name, pool, reason, rest, needs.version, refusal=refusal, rollout=True)
        if resizing:
            draft.add(Action.RESIZE, name, pool, "in place; it may restart", resizing, needs.size)
        draft.end(chain, name)
        return chain.after[0] if needs.version else ""

    def _replace_all(self, pool: PoolSpec, every: Sequence[Needs], stage: Stage, rank: int) -> list[str]:
        """Gives the machines that take the places."""
        world, draft, sequences = self._world, self._draft, self._sequences
        outdated = [each for each in every if each.replacement]
        outdated.sort(key=lambda each: not self._census.is_broken(world.machines[each.name]))
        names = [each.name for each in outdated] if pool.keeps_names else self._census.take_names(pool, len(outdated))
        dead = [e for e in outdated if pool.is_control_plane and sequences.is_dead_member(e.name)]
        self.gone.update(each.name for each in dead)
        promised = [
            each
            for each in every
            if (each.create or each.join) and (entry := world.journal.arrivals.get(each.name)) and entry.partner
        ]
        for each in promised:
            self._add_node(each, draft.chain(each.name, stage, rank, budgets=[sequences.surge(pool)]), rollout=True)
        for name, departure in list(self.to_remove.items()):
            if departure.successor and world.machines[name].spec.pool is pool:
                chain = draft.chain(name, stage, rank, budgets=[sequences.surge(pool)])
                chain.wait_for(*filter(None, [draft.last.get(departure.successor)]))
                self.remove(name, chain)
        for each, successor in zip(outdated, names, strict=True):
            self._replace(each, successor, stage, rank + 1, dead=each in dead)
        return [*(each.name for each in promised), *names]

    def _replace(self, needs: Needs, successor: str, stage: Stage, rank: int, *, dead: bool) -> None:
        draft, sequences, name, pool = self._draft, self._sequences, needs.name, needs.pool
        first = sequences.removes_first(name, pool)
        chain = draft.chain(
            name, stage, rank, budgets=[sequences.unavailable(pool) if first else sequences.surge(pool)]
        )
        chain.wait_for(*self._upgrades * pool.makes_nodes)
        _, refusal = self.before_joining(pool)
        if first and pool.is_control_plane and len(self._world.control_plane_nodes) == 1:
            way_out = "." if pool.takes_hosts else ", or set rollout.max_surge to 1."
            refusal = f"{name} cannot be replaced: it is the only control plane. Add a control plane first{way_out}"
        # While a member is dead no other may be disturbed, so it goes before all else.
        early = draft.chain(name, Stage.CLEAR, budgets=chain.budgets) if dead else None
        words = sequences.replace(early or chain, name, successor, pool, first=first, then=chain if early else None)
        operations = [*(early.take() if early else ()), *chain.take()]
        fields = {"details": words, "successor": successor, "approval": "replaces machines", "refusal": refusal}
        draft.add(Action.REPLACE, name, pool, f"by {successor}", operations, needs.replacement, **fields)
        draft.end(chain, name, successor)
        self.gone.add(name)
