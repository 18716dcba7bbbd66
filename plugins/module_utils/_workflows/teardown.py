"""machine_delete: destroying some machines, or all that a cluster has."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput, MachinistError, Refused
from .._model.plan import Action, Plan, Step, some
from .._model.planner import removal_step, teardown_plan
from .._model.world import ApiState, World
from .batch import for_each
from .invitations import revoke_tokens
from .kubeconfig import remove_kubeconfig
from .remove import carry_out, destroy
from .results import outcome_of
from .session import Clients, ClusterSession, open_session


def machine_delete(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    names, confirm = task.params.get("names"), task.params.get("confirm")
    with open_session(task, clients, writes=True) as session:
        if names is None and not confirm and not task.check_mode:
            hint = f"To destroy every machine, set confirm (in the role: machinist_confirm) to {session.cluster.name}."
            raise InvalidInput("confirm", "is needed without names.", hint=hint)
        world = session.observe(locked_out=True)
        if names is None:
            return _tear_down(session, world, confirm, task.params.get("forget") or ())
        plan = Plan(session.cluster, _named_steps(session, world, names, force=bool(task.params.get("force"))))
        if not task.check_mode:
            plan.require_approval(confirm)
            _destroy_all(session, world, plan.steps)
        return outcome_of(plan.steps, deleted=[step.machine for step in plan.steps], digest=plan.digest)


def _named_steps(session: ClusterSession, world: World, names: Sequence[str], *, force: bool) -> list[Step]:
    if strangers := sorted({name for _, _, name in world.strangers} & set(names) - world.machines.keys()):
        raise Refused(f"{some(strangers)} is not ours.", hint="We leave it untouched.")
    session.check_names(names, world)
    present = [name for name in dict.fromkeys(names) if name in world.machines]
    members = [
        name
        for name in present
        if world.machines[name].spec.pool.makes_nodes
        if world.api is ApiState.UNKNOWN or world.member_of(name) or (name in world.nodes and world.nodes[name].alive)
    ]
    if members and not force:
        verb = "may be" if world.api is ApiState.UNKNOWN else "is"
        raise Refused(f"{some(members)} {verb} a live member of the cluster.", hint="Use node_remove, or set force.")
    return [removal_step(world, name, "it was named") for name in present]


def _tear_down(session: ClusterSession, world: World, confirm: str | None, forget: Sequence[str]) -> ModuleResult:
    cluster, fleet = session.cluster, session.fleet
    if cluster.join and world.api is not ApiState.UP:
        raise Refused(f"Our nodes cannot be drained, so nothing is destroyed. {world.problem}")
    plan = teardown_plan(session.declared, world, forget=forget)
    backends = [backend for place, backend in fleet.backends.items() if place in world.listed]
    leftovers = [thing for backend in backends for thing in backend.leftovers()]
    leftovers += ["join tokens"] * bool(cluster.join and world.tokens) + [
        f"file {fleet.own_key}"
    ] * fleet.own_key.exists()
    changed = bool(plan.steps or leftovers)
    if not session.check_mode and changed:
        plan.require_approval(confirm)
        if cluster.join:
            carry_out(session, world, plan.steps)
            revoke_tokens(session, dataclasses.replace(world, machines={}))
        else:
            _destroy_cluster(session, world, plan)
        if not plan.orphans:
            for backend in backends:
                if backend.leftovers():
                    backend.clean_up()
            fleet.own_key.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # It is not there, or holds something of the user's.
                fleet.own_key.parent.rmdir()
    if plan.orphans and not session.check_mode:
        raise Refused(
            " ".join(plan.warnings), details={"orphans": list(plan.orphans), "deleted": plan.names(Action.REMOVE)}
        )
    return outcome_of(
        plan.steps, changed=changed, warnings=plan.warnings, deleted=plan.names(Action.REMOVE), digest=plan.digest
    )


def _destroy_cluster(session: ClusterSession, world: World, plan: Plan) -> None:
    """Control planes go last: until then their Nodes tell a rerun of hosts that have left the declaration."""
    remove_kubeconfig(session, world)
    steps = plan.of(Action.REMOVE)
    control_planes = [step for step in steps if world.machines[step.machine].spec.pool.is_control_plane]
    _destroy_all(session, world, [step for step in steps if step not in control_planes])
    if session.lease.held:
        with contextlib.suppress(MachinistError):
            session.lease.release()
    _destroy_all(session, world, control_planes)


def _destroy_all(session: ClusterSession, world: World, steps: Sequence[Step]) -> None:
    def destroy_one(name: str) -> None:
        if found := session.fleet.confirm(world.machines[name]):
            destroy(session, found, world.nodes.get(name))

    limit = max((backend.parallel for backend in session.fleet.backends.values()), default=1)
    for_each(session, [step.machine for step in steps], "delete", destroy_one, limit=limit)
