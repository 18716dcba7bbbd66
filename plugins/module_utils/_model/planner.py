"""The plan, as a pure function of the declaration and the world."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from .._errors import Refused
from .declaration import IN_PLACE, Declaration
from .digest import digest
from .machine import State
from .naming import new_names, number_of, refuse_clash
from .node import Activity, Node, label_changes, owned, wanted_taints
from .phases import Phase, Reason
from .plan import Action, Plan, Step, some
from .spec import Bootstrap, PoolSpec
from .unchangeable import check_unchangeable, check_versions
from .values import without_files
from .world import ApiState, FoundMachine, World


def make_plan(declared: Declaration, world: World, *, forget: Collection[str] = (), prefer: Sequence[str] = ()) -> Plan:
    """`forget` names orphans to give up on. New machines take the names in `prefer` where those are free."""
    check_unchangeable(declared, world)
    check_versions(declared.cluster, world)
    if world.api is ApiState.LOST:
        raise Refused(f"{world.problem} We never start a second cluster.", hint="Restore one, or run teardown first.")
    return _Planner(declared, world, forget, prefer).plan()


def teardown_plan(declared: Declaration, world: World, *, forget: Collection[str] = ()) -> Plan:
    cluster = declared.cluster
    reason = "drain and leave the cluster" if cluster.join else "teardown"
    approval = f"tears down {cluster.name}"
    steps, orphans = [], []
    for name in sorted({*world.machines, *(world.nodes if cluster.join else ())}):
        found = world.machines.get(name)
        action = Action.REMOVE
        if found and not found.machine.confirmed:
            if name not in forget:
                orphans.append(name)
                continue
            action = Action.FORGET
        pool = found.spec.pool.name if found else world.nodes[name].pool
        steps.append(Step(action, name, pool, reason, found.machine.uid if found else "", approval))
    return Plan(cluster, Plan.ordered(steps), [_orphan_warning(world, name) for name in orphans], orphans)


def removal_step(world: World, name: str, reason: str, *, first: bool = False, approval: str = "") -> Step:
    found, node = world.machines.get(name), world.nodes.get(name)
    control_plane = found.spec.pool.is_control_plane if found else bool(node and node.is_control_plane)
    begun = bool((node and node.activity == Activity.REMOVING) or (found and found.machine.state is State.DELETING))
    # A dead member must leave etcd before another can join.
    member = world.member_of(name)
    first = first or begun or (control_plane and not (node and node.alive and (member is None or member.serves)))
    return Step(
        Action.REMOVE_FIRST if first else Action.REMOVE,
        name,
        found.spec.pool.name if found else world.nodes[name].pool,
        reason,
        target=found.machine.uid if found else world.nodes[name].uid,
        approval=approval or (f"removes the control plane {name}" if control_plane else ""),
        begun=begun,
    )


def replacement_reasons(declared: Declaration, world: World, found: FoundMachine) -> list[str]:
    """Why only a new machine can be what is declared."""
    pool, node = found.spec.pool, world.nodes.get(found.name)
    reasons = [str(drift) for drift in found.drift if not drift.in_place]
    if node and node.record and node.complete and not world.is_stale(node):
        joined = node.record.condition(Phase.KUBEADM)
        if (
            pool.bootstrap is Bootstrap.SSH
            and joined.reason is Reason.DONE
            and joined.digest != declared.digest_of(Phase.KUBEADM, pool)
        ):
            reasons.append("kubeadm settings changed")
    if node and pool.bootstrap is Bootstrap.CLOUD_INIT and world.is_stale(node):
        reasons.append("its disk is blank and its token spent")
    by_replacement = pool.rollout.strategy == "replace" or pool.bootstrap is Bootstrap.CLOUD_INIT
    if node and node.version and node.version != pool.kubernetes_version and (by_replacement or reasons):
        reasons.append(f"version {node.version} -> {pool.kubernetes_version}")
    return reasons


def _orphan_warning(world: World, name: str) -> str:
    found = world.machines.get(name)
    cause = found.machine.reason.rstrip(".") if found else "no backend lists its machine"
    return f"{name} is an orphan: {cause}. To give it up, add it to machinist_forget."


class _Planner:
    def __init__(self, declared: Declaration, world: World, forget: Collection[str], prefer: Sequence[str]) -> None:
        self.declared, self.cluster, self.world = declared, declared.cluster, world
        self.forget, self.prefer = set(forget), prefer
        self.steps: list[Step] = []
        self.warnings = list(world.unlisted)
        self.orphans: list[str] = []
        self._targets: dict[str, str] = {}

    def plan(self) -> Plan:
        world = self.world
        members: defaultdict[str, list[FoundMachine]] = defaultdict(list)
        for found in sorted(world.machines.values(), key=lambda found: (number_of(found.name), found.name)):
            if not self._leaves(found):
                members[found.spec.pool.name].append(found)
        held = [
            node.pool for node in world.nodes.values() if node.name not in world.machines and self._holds_place(node)
        ]
        for pool in sorted(self.cluster.pools, key=lambda pool: (not pool.is_control_plane, pool.name)):
            self._pool(pool, members[pool.name], held.count(pool.name))
        partial = world.api is ApiState.UNKNOWN
        if partial:
            self.steps = [step for step in self.steps if step.action in (Action.START, Action.CREATE)]
            self.steps.append(Step(Action.WAIT, "", "", world.problem))
        elif world.api is ApiState.ABSENT:
            self._choose_initialiser()
        elif world.api is ApiState.UP:
            self._members()
            self._cluster()
        return Plan(self.cluster, Plan.ordered(self.steps), self.warnings, self.orphans, partial)

    def _add(self, action: Action, name: str, pool: PoolSpec, reason: str, approval: str = "") -> None:
        if pool.name not in self._targets:
            size, marks = (pool.cpus, pool.memory, pool.disk), (pool.labels, pool.taints, pool.role)
            applied = [self.declared.digest_of(phase, pool) for phase in Phase]
            software = (
                pool.kubernetes_version,
                pool.image,
                pool.image_checksum,
                pool.cloud_init,
                pool.user_data,
                pool.bootstrap,
                pool.hooks,
                pool.skip_phases,
                without_files(pool.settings),
                without_files(pool.packages),
            )
            self._targets[pool.name] = digest((pool.backend, size, marks, applied, software))
        found = self.world.machines.get(name)
        host = pool.hosts_by_name.get(name)
        itself = (found and (found.machine.uid, found.drift), host and (host.address, host.ssh.port, host.node_ip))
        target = self._targets[pool.name] + digest(itself)
        self.steps.append(Step(action, name, pool.name, reason, target, approval))

    def _remove(self, name: str, reason: str, *, first: bool = False, approval: str = "") -> None:
        first = first or self.world.api is ApiState.ABSENT
        self.steps.append(removal_step(self.world, name, reason, first=first, approval=approval))

    def _orphan(self, name: str, pool: str) -> None:
        if name in self.forget:
            node = self.world.nodes.get(name)
            approval = f"removes the control plane {name}" if node and node.is_control_plane else ""
            self.steps.append(
                Step(Action.FORGET, name, pool, "its Node is deleted, the machine left as it is", "", approval)
            )
        else:
            self.orphans.append(name)
            self.warnings.append(_orphan_warning(self.world, name))

    def _leaves(self, found: FoundMachine) -> bool:
        """Plans the removal of a machine that has no place in a pool, whatever the count."""
        name, node, pool = found.name, self.world.nodes.get(found.name), self.cluster.pool(found.spec.pool.name)
        unlisted = pool is not None and found.spec.host is not None and name not in pool.hosts_by_name
        begun = (node and node.activity == Activity.REMOVING) or found.machine.state is State.DELETING
        if not found.machine.confirmed:
            if pool is None or unlisted or begun:
                self._orphan(name, found.spec.pool.name)
            return pool is None or unlisted or bool(begun and name in self.forget)
        if begun:
            self._remove(name, "an earlier run began to remove it")
        elif pool is None:
            self._remove(
                name, f"pool {found.spec.pool.name} is not declared", approval=f"drops pool {found.spec.pool.name}"
            )
        elif unlisted:
            self._remove(name, f"it is not among the hosts of pool {pool.name}")
        elif self._is_unjoined(found) and (reasons := replacement_reasons(self.declared, self.world, found)):
            self._remove(name, f"not yet a node, and {', '.join(reasons)}", first=True, approval="replaces machines")
        else:
            return False
        return True

    def _is_unjoined(self, found: FoundMachine) -> bool:
        return (
            found.spec.pool.makes_nodes
            and self.world.api is not ApiState.UNKNOWN
            and found.name not in self.world.nodes
        )

    def _holds_place(self, node: Node) -> bool:
        """For a Node without a machine: it is removed only if its machine is surely gone."""
        pool = self.cluster.pool(node.pool)
        if pool and node.name in pool.hosts_by_name:
            gone = True
        else:
            listed = (
                (node.record.backend, node.record.location) in self.world.listed if node.record else pool is not None
            )
            gone = listed and (not node.alive or node.activity == Activity.REMOVING)
        if gone:
            self._remove(node.name, "its machine is gone", first=bool(pool and pool.hosts))
        else:
            self._orphan(node.name, node.pool)
        return not gone and node.name not in self.forget

    def _pool(self, pool: PoolSpec, members: list[FoundMachine], held: int) -> None:
        # An orphan keeps a new machine from being made in its place, but no live one has to go for it.
        surplus = max(0, sum(found.machine.confirmed for found in members) - pool.count)
        leaving = sorted((f for f in members if f.machine.confirmed), key=self._worth)[:surplus] if surplus else []
        for found in leaving:
            state = "it is broken, and " if self._is_broken(found) else ""
            self._remove(found.name, f"{state}pool {pool.name} has {len(members)} of {pool.count}")
            if pool.is_control_plane and not self._is_broken(found):
                self._upgrade_before_leaving(found)
        left = {found.name for found in leaving}
        for found in members:
            if found.name not in left:
                self._machine(pool, found)
        present = {found.name for found in members}
        if pool.hosts:
            new = [host.name for host in pool.hosts if host.name not in present]
        else:
            new = new_names(self.cluster, pool, self.world, pool.count - len(members) - held, self.prefer)
        for name in new:
            refuse_clash(self.world, pool, name)
            self._add(
                Action.CREATE,
                name,
                pool,
                "claim the host" if pool.hosts else f"pool {pool.name} has {len(members) + held} of {pool.count}",
            )
            self._join(name, pool)

    def _is_broken(self, found: FoundMachine) -> bool:
        node, member = self.world.nodes.get(found.name), self.world.member_of(found.name)
        return found.is_down or bool(node and node.complete and (not node.alive or (member and not member.serves)))

    def _worth(self, found: FoundMachine) -> tuple[bool, bool, bool, bool, int]:
        """The lowest goes first."""
        node = self.world.nodes.get(found.name)
        outdated = bool(replacement_reasons(self.declared, self.world, found))
        initialiser = found.name == self.world.initialiser
        return (
            initialiser,
            not self._is_broken(found),
            not outdated,
            bool(node and node.complete),
            -number_of(found.name),
        )

    def _join(self, name: str, pool: PoolSpec, reason: str = "") -> None:
        if pool.makes_nodes:
            item = self.declared.setup_items.get(pool.name)
            what = f"{pool.role.replace('_', ' ')} of {pool.kubernetes_version}{f', by setup {item}' if item else ''}"
            self._add(Action.JOIN, name, pool, f"{reason or 'a new'} {what}")

    def _machine(self, pool: PoolSpec, found: FoundMachine) -> None:
        name, machine, node = found.name, found.machine, self.world.nodes.get(found.name)
        if not machine.confirmed and (node or not pool.hosts):
            self.warnings.append(f"{name} cannot be read, so it is left as it is: {machine.reason}")
            return
        if not machine.confirmed or machine.state is State.INCOMPLETE:
            self._add(Action.CREATE, name, pool, machine.reason or "its creation was cut off")
        elif machine.terminal:
            self.warnings.append(f"{name} will not run again: {machine.reason.rstrip('.')}. Run remediate.")
            return
        elif reasons := replacement_reasons(self.declared, self.world, found):
            self._add(Action.REPLACE, name, pool, ", ".join(reasons), "replaces machines")
            return
        elif found.drift:
            self._add(Action.RESIZE, name, pool, f"{', '.join(map(str, found.drift))}; in place; it may restart")
        if machine.state in (State.STOPPED, State.STOPPING):
            self._add(Action.START, name, pool, "it is off")
        if node is None:
            self._join(name, pool, "not yet a")
        elif self.world.is_stale(node):
            self._join(name, pool, "its disk is blank: again a")
        else:
            self._node(pool, found, node)

    def _node(self, pool: PoolSpec, found: FoundMachine, node: Node) -> None:
        name, record = node.name, node.record
        if node.version and node.version != pool.kubernetes_version:
            self._add(Action.UPGRADE, name, pool, f"version {node.version} -> {pool.kubernetes_version}; in place")
        elif node.activity == Activity.UPGRADING and not found.drift:
            self._add(Action.UPGRADE, name, pool, "an earlier run did not finish it")
        elif node.cordon in (Activity.REMOVING, Activity.UPGRADING) and not found.drift:
            self._add(Action.TIDY, name, pool, "an earlier run left it cordoned")
        if record is None or not record.complete:
            self._join(name, pool, "an unfinished")
            return
        stale = [IN_PLACE[phase] for phase in self.declared.stale_phases(node, pool, self.world)]
        if stale and (node.alive or found.is_down):
            self._add(Action.CONFIGURE, name, pool, f"{', '.join(stale)} changed; in place")
        if (
            label_changes(node, pool)
            or wanted_taints(node, pool) is not None
            or owned(pool) != (list(record.labels), list(record.taints))
        ):
            self._add(Action.LABEL, name, pool, "labels or taints differ; in place")
        if not node.alive and not found.is_down:
            self.warnings.append(f"Node {name} is not Ready: {node.readiness.message.rstrip('.')}. Run remediate.")

    def _upgrade_before_leaving(self, found: FoundMachine) -> None:
        """No kubelet may be newer than any API server, also one that is about to go."""
        pool, node = found.spec.pool, self.world.nodes.get(found.name)
        if node and node.version and node.version != pool.kubernetes_version:
            if reasons := replacement_reasons(self.declared, self.world, found):
                self._add(Action.REPLACE, found.name, pool, ", ".join(reasons), "replaces machines")
            else:
                self._add(
                    Action.UPGRADE, found.name, pool, f"version {node.version} -> {pool.kubernetes_version}; in place"
                )

    def _choose_initialiser(self) -> None:
        control_planes = {pool.name for pool in self.cluster.control_plane_pools}
        joins = [step for step in self.steps if step.action is Action.JOIN and step.pool in control_planes]
        if not joins:
            raise Refused(f"No control plane can start the cluster. {' '.join(self.warnings)}", hint="Run teardown.")
        first = min(joins, key=lambda step: step.machine != self.world.initialiser)
        reason = f"{first.reason}; it starts the cluster"
        self.steps[self.steps.index(first)] = Step(Action.INIT, first.machine, first.pool, reason, first.target)

    def _members(self) -> None:
        world = self.world
        if world.members is None:
            return
        leaving = {
            step.machine for step in self.steps if step.action in (Action.REMOVE_FIRST, Action.REMOVE, Action.FORGET)
        }
        owners = {member.id: name for name in (*world.machines, *world.nodes) if (member := world.member_of(name))}
        for member in world.members:
            name = owners.get(member.id, "")
            node = world.nodes.get(name)
            if name in leaving or name in self.orphans or member.name in world.other_nodes:
                continue
            if node and node.complete and not world.is_stale(node):
                if not member.serves and node.alive:
                    self.warnings.append(f"The etcd member {name} is unhealthy.")
            elif not member.serves:
                reason = "its join did not finish" if name or member.learner or not member.name else "it has no machine"
                self.steps.append(
                    Step(Action.REMOVE_MEMBER, name or member.label, "", f"etcd member: {reason}", member.id)
                )
            elif not name:
                self.warnings.append(f"The etcd member {member.label} is healthy but on no machine of ours; it stays.")
        if absent := [
            n.name
            for n in world.control_plane_nodes
            if n.complete and n.name not in leaving and not world.member_of(n.name)
        ]:
            self.warnings.append(f"No etcd member is on the control planes {some(absent)}. Run remediate.")

    def _cluster(self) -> None:
        world, record = self.world, self.world.facts.record
        if world.tokens:
            self.steps.append(Step(Action.TIDY, "", "", "an earlier run left join tokens"))
        if self.cluster.join:
            return
        wanted = self.declared.cluster_record()
        reasons = {"configuration": "kubeadm's shared settings changed", "manifests": "network.manifests changed"}
        changed = (
            [reason for key, reason in reasons.items() if record.get(key) != wanted[key]]
            if record
            else ["its set-up did not finish"]
        )
        if (
            record
            and world.facts.stable_name
            and world.api_addresses
            and record.get("endpoints") != ",".join(world.api_addresses)
        ):
            changed.append("the API's addresses changed")
        if changed:
            self.steps.append(Step(Action.CONFIGURE_CLUSTER, "", "", ", ".join(changed), digest(wanted)))
        if record and record.get("version") != str(self.cluster.kubernetes_version):
            reason = (
                f"version {record.get('version')} -> {self.cluster.kubernetes_version}: add-ons and shared settings"
            )
            self.steps.append(Step(Action.UPGRADE, "", "", reason, str(self.cluster.kubernetes_version)))
        if record and record.get("init_configuration") != wanted["init_configuration"]:
            self.warnings.append("kubeadm.init_configuration changed, but it applies only when a cluster is started.")
