"""node_remove: drain, etcd leadership, etcd member, machine, Node."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

from .._call import ModuleCall, ModuleResult
from .._errors import MachinistError, Refused
from .._host.setup_scripts import load_item, setup_script
from .._kube.nodes import delete_node
from .._model.machine import State
from .._model.node import Activity, Node
from .._model.phases import Reason
from .._model.plan import REMOVALS, Action, Plan, Step, some
from .._model.planner import make_plan, removal_step
from .._model.spec import Bootstrap
from .._model.world import ApiState, FoundMachine, World
from .._waiting import NotYet, wait_for
from .batch import for_each
from .bootstrap import reconfigure
from .cluster_setup import configure_cluster
from .draining import drain_node, mark, undo_cordon
from .membership import remove_member, require_removable
from .node_records import new_record, write_record
from .results import outcome_of
from .session import Clients, ClusterSession, open_session
from .visit import visit

PARALLEL_DRAINS = 10


def node_remove(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    names, forget = task.params.get("names"), task.params.get("forget") or ()
    with open_session(task, clients, writes=True) as session:
        world = session.observe_awake()
        plan = make_plan(session.declared, world, forget=forget)
        steps = plan.of(*REMOVALS, Action.REMOVE_MEMBER, Action.FORGET, names=names)
        if names and not task.params.get("only_surplus"):
            planned = {step.machine for step in steps if step.action is not Action.REMOVE_MEMBER}
            session.check_names([name for name in names if name not in {step.machine for step in steps}], world)
            if orphans := [name for name in names if name in plan.orphans]:
                raise Refused(
                    f"The machines of {some(orphans)} cannot be reached.", hint="To give them up, list them in forget."
                )
            others = [
                name for name in dict.fromkeys(names) if name not in planned and name in {*world.machines, *world.nodes}
            ]
            steps = Plan.ordered([*steps, *(removal_step(world, name, "it was named") for name in others)])
            plan = Plan(session.cluster, steps)
        if not task.check_mode:
            plan.require_approval(task.params.get("confirm"), steps)
            carry_out(session, world, steps)
        removed = [step.machine for step in steps if step.action is not Action.REMOVE_MEMBER]
        return outcome_of(steps, removed=removed, digest=plan.digest, needs_confirmation=plan.approvals(steps))


def carry_out(session: ClusterSession, world: World, steps: Sequence[Step]) -> None:
    for step in steps:
        if step.action is Action.REMOVE_MEMBER:
            _remove_stale_member(session, world, step.machine)
    forgotten = {step.machine for step in steps if step.action is Action.FORGET}
    remove(session, world, [step.machine for step in steps if step.action is not Action.REMOVE_MEMBER], forgotten)


def remove(session: ClusterSession, world: World, names: Sequence[str], forgotten: Collection[str] = ()) -> None:
    """Control planes one by one, the dead first, stopping at the first failure; then workers side by side."""
    control_planes = [name for name in names if _is_control_plane(world, name)]
    if world.api is ApiState.UP and control_planes and all(node.name in names for node in world.control_plane_nodes):
        raise Refused("That would remove every control plane.", hint="Add another first, or run teardown.")
    workers = [name for name in names if name not in control_planes]

    def remove_one(name: str) -> None:
        try:
            _remove(session, world, name, forget=name in forgotten)
        except MachinistError as error:
            session.report(name, "FailedDelete", str(error))
            raise

    for name in sorted(control_planes, key=lambda name: bool((member := world.member_of(name)) and member.serves)):
        for_each(session, [name], "remove", remove_one)
    for_each(session, workers, "remove", remove_one, limit=PARALLEL_DRAINS)
    if (
        workers
        and world.facts.stable_name
        and world.facts.record.get("endpoints") not in (None, ",".join(world.api_addresses))
    ):
        # It had to wait for these workers, whose map of the API's addresses was not worth mending.
        configure_cluster(session, session.observe_awake())
    in_use = {session.fleet.place(pool) for pool in session.cluster.pools}
    in_use |= {session.fleet.place(found.spec.pool) for name, found in world.machines.items() if name not in names}
    for place, backend in list(session.fleet.backends.items()):
        if names and place in world.listed - in_use and backend.leftovers():
            backend.clean_up()


def _is_control_plane(world: World, name: str) -> bool:
    found = world.machines.get(name)
    return found.spec.pool.is_control_plane if found else world.nodes[name].is_control_plane


def _remove(session: ClusterSession, world: World, name: str, *, forget: bool) -> None:
    known, node = world.machines.get(name), world.nodes.get(name)
    found = session.fleet.confirm(known) if known and not forget else None
    in_etcd = world.api is ApiState.UP and _is_control_plane(world, name)
    address = (node.address if node else "") or (known.machine.internal_ip if known else "")
    if in_etcd:
        require_removable(session, name, address)
    if node:
        session.begin(name, "leaving the cluster")
        if found and node.record is None:
            # Once its machine is gone, only the record tells a later run where to look for it.
            write_record(session, found, new_record(session, found, address=address, host_key=found.machine.host_key))
        mark(session, name, Activity.REMOVING)
    try:
        if in_etcd:
            _point_away(session, name)
            if known:
                session.access.shun(known)
        # A machine that is gone runs no pod, and a control plane without its member no longer hears of evictions.
        cut_off = in_etcd and world.members is not None and world.member_of(name) is None
        if node and found and found.machine.state is not State.DELETING and not cut_off:
            drain_node(session, name, Activity.REMOVING)
        if in_etcd:
            require_removable(session, name, address)
    except MachinistError:
        if node:
            undo_cordon(session, name, Activity.REMOVING)
            mark(session, name, None)
        raise
    if in_etcd:
        remove_member(session, name, address)
    if found:
        destroy(session, found, node)
    if world.api is ApiState.UP and name not in world.other_nodes:
        session.changed = True
        session.report(name, "Deleted", f"Machine {name} was {'forgotten' if forget else 'removed'}.")
        session.access.ask("the Node's end", lambda client: delete_node(client, name), subject=name)
    session.progress.say(name, "removed")


def _point_away(session: ClusterSession, name: str) -> None:
    """No node may be left that knows the API only at the control plane that goes."""
    world = session.observe_awake()
    if not world.facts.stable_name:
        return
    with contextlib.suppress(MachinistError):  # Whether that matters is judged below.
        reconfigure(session, world)
    world = session.observe_awake()
    stranded = [
        node.name
        for node in world.nodes.values()
        if node.record
        and node.record.endpoints
        and node.alive
        and not node.is_control_plane
        and node.activity != Activity.REMOVING
        if not set(node.record.endpoints) & set(world.api_addresses)
    ]
    if stranded:
        hint = "Make them reachable over SSH, or replace them; an api_endpoint or kube_vip avoids this."
        raise Refused(f"{some(stranded)} know the API only at {name}.", hint=hint)


def _remove_stale_member(session: ClusterSession, world: World, name: str) -> None:
    found = world.machines.get(name)
    address = found.machine.internal_ip if found else ""
    if found and found.machine.ready:
        # A killed run's kubeadm may still be at work there, and may yet succeed.
        with visit(session, found, world.nodes.get(name), Reason.FAILED_DELETE) as host:
            if host.probe.joined:
                return
            address = host.address
    remove_member(session, name, address)


def destroy(session: ClusterSession, found: FoundMachine, node: Node | None) -> None:
    """`found` must have been confirmed just before."""
    pool, backend = found.spec.pool, session.fleet.backend(found.spec.pool)
    if pool.bootstrap is Bootstrap.SCRIPTS and found.machine.ready and (node is None or node.alive or found.spec.host):
        with visit(session, found, node, Reason.FAILED_DELETE) as host:
            if host.probe.intent:
                item = load_item(pool, node.version if node else None)
                script = setup_script("shutdown", item, cluster=session.cluster, spec=found.spec, address=host.address)
                host.run(host.scripts.job(script, found.machine.uid))
    session.begin(found.name, "resetting" if found.spec.host else "deleting")
    backend.delete(found.spec, found.machine)

    def gone() -> bool | NotYet:
        machine = backend.find(found.name)
        return NotYet(f"it is {machine.state}") if machine and (machine.marks or not machine.confirmed) else True

    wait_for(
        gone,
        subject=found.name,
        what="the deletion",
        timeout=session.fleet.timeout("delete", pool),
        progress=session.progress,
    )
