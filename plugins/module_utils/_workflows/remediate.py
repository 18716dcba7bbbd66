"""node_remediate: power on, restart, then replace, as far as each pool allows."""

from __future__ import annotations

import dataclasses
import time

from .._call import ModuleCall, ModuleResult
from .._errors import Denied, MachinistError, Refused
from .._model.health import diagnose, remediation_plan
from .._model.machine import Power, State
from .._model.node import Node
from .._model.phases import Reason
from .._model.plan import Action, Plan, Step
from .._model.planner import make_plan
from .._model.sections import Health
from .._model.spec import Bootstrap, PoolSpec
from .._model.world import ApiState, World
from .batch import for_each
from .bootstrap import reconfigure
from .evacuate import evacuate_all
from .invitations import revoke_tokens
from .joining import join
from .kubeconfig import may_outdate_kubeconfig
from .node_records import await_node
from .power import await_state, switch
from .remove import carry_out, remove
from .replacing import replace
from .results import outcome_of
from .session import Clients, ClusterSession, open_session
from .visit import visit


def node_remediate(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    with open_session(task, clients, writes=True) as session:
        world = session.observe()
        plan = remediation_plan(session.declared, world, time.time())
        steps = list(plan.steps)
        if plan.partial and not task.check_mode:
            switch(session, [world.machines[step.machine] for step in steps], Power.ON)
            world = session.observe_awake()
            # Their Nodes have had no time to report; the next run judges them.
            plan = remediation_plan(session.declared, world, time.time())
            plan = dataclasses.replace(
                plan, steps=[s for s in plan.steps if s.machine not in {done.machine for done in steps}]
            )
            steps += plan.steps
        if not task.check_mode and plan.steps:
            steps += _repair(session, world, plan)
        return outcome_of(
            steps,
            warnings=plan.warnings,
            repaired=sorted({step.machine for step in steps if step.machine}),
            kubeconfig_may_be_stale=may_outdate_kubeconfig(session, steps),
        )


def _repair(session: ClusterSession, world: World, plan: Plan) -> list[Step]:
    """Gives the further steps that were taken where the first repair did not help."""
    further: list[Step] = []
    gentle = {step.machine: step for step in plan.of(Action.START, Action.RESTART, Action.JOIN)}

    def mend(name: str) -> None:
        step, pool = gentle[name], world.machines[name].spec.pool
        ladder = {
            Action.START: [Action.START, Action.RESTART],
            Action.RESTART: [Action.RESTART],
            Action.JOIN: [Action.JOIN],
        }
        for action in ladder[step.action]:
            if action is not step.action:
                further.append(Step(action, name, pool.name, "switching it on did not help"))
            if not (problem := _try(session, name, action)):
                session.report(name, "Updated", f"Repaired by {action}: {step.reason}.")
                return
        if pool.remediation != "replace":
            session.report(name, "FailedHealthCheck", problem)
            raise MachinistError(
                f"{step.reason}, and {action} did not help: {problem}", hint="Mend it, or set remediation: replace."
            )
        further.append(Step(Action.REPLACE, name, pool.name, f"{action} did not help: {problem}"))

    failure = None
    try:
        for_each(
            session, [name for name in gentle if not world.machines[name].spec.pool.is_control_plane], "repair", mend
        )
    except MachinistError as error:
        failure = error
    try:
        for_each(
            session,
            [name for name in gentle if world.machines[name].spec.pool.is_control_plane],
            "repair",
            mend,
            limit=1,
        )
    except MachinistError as error:
        failure = error
    doomed = [*plan.of(Action.REPLACE, Action.CREATE), *(step for step in further if step.action is Action.REPLACE)]
    for pool in sorted(session.cluster.pools, key=lambda pool: not pool.is_control_plane):
        if steps := [step for step in doomed if step.pool == pool.name]:
            _replace(session, pool, steps)
    # Last, as a control plane may leave its host only while all the others serve.
    if leaving := plan.names(Action.EVACUATE):
        evacuate_all(session, _readable(session), leaving)
    if failure:
        raise failure
    return further


def _try(session: ClusterSession, name: str, action: Action) -> str:
    """Empty if the machine is healthy afterwards, else what is still wrong."""
    world = _readable(session)
    found = world.machines.get(name)
    if found is None:
        return "its machine is gone"
    pool, node = found.spec.pool, world.nodes.get(name)
    patience = session.fleet.timeout("boot", pool) + session.access.patience
    try:
        if action is not Action.JOIN:
            switch(session, [found], Power.ON if action is Action.START else Power.RESTART)
            found = await_state(session, [name], State.RUNNING, known={name: found})[name]
            world = dataclasses.replace(world, machines={**world.machines, name: found})
        if not pool.makes_nodes:
            return ""
        if node is None or not node.complete or world.is_stale(node) or _is_blank(session, world, name):
            if pool.bootstrap is Bootstrap.CLOUD_INIT and (node is None or world.is_stale(node)):
                return "it joins only from its first user data"
            join(session, world, [name])
            if pool.is_control_plane:
                reconfigure(session, _readable(session))
            return ""
        conditions = session.cluster.health.conditions

        def healthy(seen: Node) -> bool:
            troubled = any(kind in seen.conditions and seen.conditions[kind].status == "True" for kind in conditions)
            return seen.alive and not troubled and (not node.boot_id or seen.boot_id != node.boot_id)

        await_node(session, name, "the healthy Node", healthy, timeout=patience)
    except Denied:
        raise
    except MachinistError as error:
        return str(error)
    return ""


def _is_blank(session: ClusterSession, world: World, name: str) -> bool:
    """Not every backend can tell that a disk was lost, so the machine is asked."""
    found = world.machines[name]
    if found.spec.pool.bootstrap is Bootstrap.CLOUD_INIT:
        return False
    with visit(session, found, world.nodes.get(name), Reason.FAILED_HEALTH_CHECK) as host:
        return not host.probe.joined


def _readable(session: ClusterSession) -> World:
    world = session.observe_awake()
    if world.api not in (ApiState.UP, ApiState.UNUSED):
        raise Refused(f"Repairs stop, as the cluster cannot be read. {world.problem}")
    return world


def _replace(session: ClusterSession, pool: PoolSpec, steps: list[Step]) -> None:
    world = _readable(session)
    names = [step.machine for step in steps if step.machine in {*world.machines, *world.nodes}]
    begun = {step.machine for step in steps if step.begun}
    # A machine that has recovered in the meantime is kept.
    health = session.cluster.health
    at_once = Health(unready_after=0, startup_timeout=1, conditions=dict.fromkeys(health.conditions, 0))
    names = [
        name
        for name in names
        if name in begun or name not in world.machines or diagnose(world.machines[name], at_once, world, time.time())
    ]
    if pool.is_control_plane and world.api is ApiState.UP:
        stale = make_plan(session.declared, world).of(Action.REMOVE_MEMBER)
        carry_out(session, world, [step for step in stale if step.machine not in names])
    if pool.remediation != "replace":
        remove(session, world, names)
        return
    first = bool(pool.hosts or begun) or pool.is_control_plane or pool.rollout.max_surge.amount == 0
    replace(session, world, pool, names, remove_first=first)
    if world.tokens:
        revoke_tokens(session, _readable(session))
