"""cluster_plan: the plan, and which modules a playbook of one's own must call for it."""

from __future__ import annotations

from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._model.scope import Scope
from .._model.spec import Bootstrap
from .._model.world import ApiState, World
from .._observe.assess import assessed
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe, observe_awake, with_leftovers
from .._plan.narrowing import narrowed
from .._plan.plan import ON_NODES, Action, Plan
from .._plan.removal import tear_down
from .._plan.tables import as_declared, nothing_to_tear_down, summary
from .cluster_kubeconfig import kubeconfig_is_current
from .flow import Report, open_run
from .machine_inventory import inventory_of
from .results import result_of


def cluster_plan(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params, absent = call.params, call.params["state"] == "absent"
    if absent and not Scope.of(params).is_whole:
        raise InvalidInput("state", "a teardown cannot be narrowed.", hint="To remove some machines, use node_remove.")
    with open_run(call, clients) as run:
        session, stale_kubeconfig = run.session, False

        def look(session: ClusterSession) -> World:
            if not absent:
                return run.look(session, awake=params["wait"])
            return with_leftovers(
                session, observe_awake(session) if params["wait"] else observe(session, locked_out=True)
            )

        def goal(world: World) -> Plan:
            nonlocal stale_kubeconfig
            if absent:
                return tear_down(session.declared, world, params["forget"], run.pauses)
            plan = narrowed(run.converge(world, params["forget"]), world, run.scope(world))
            stale_kubeconfig = not plan.partial and not kubeconfig_is_current(session, world, plan)
            return plan

        if params["begin"]:
            world, plan = run.plan(goal, look, begins=True)
            run.keeps_lease = bool(plan.operations)
        else:
            world, plan = assessed(session, look(session), goal)
        lists_hosts = params["begin"] and params["inventory"] and (call.check_mode or not plan.steps)
        return result_of(
            Report(world, plan, plan.steps, world.machines),
            changed=False,
            warnings=plan.refusals,
            inventory=inventory_of(session, world.machines, world.nodes) if lists_hosts else None,
            **describe_plan(session, world, plan, stale_kubeconfig=stale_kubeconfig, absent=absent),
        )


def describe_plan(
    session: ClusterSession, world: World, plan: Plan, *, stale_kubeconfig: bool, absent: bool = False
) -> dict[str, Any]:
    lines = [*summary(plan), *(f"Refused: {line}" for line in plan.refusals)]
    lines += [f"Beyond this plan: {problem}" for problem in plan.problems]
    settled = nothing_to_tear_down(plan) if absent else [as_declared(plan)]
    settled += [f"Only the file {plan.cluster.kubeconfig} needs to be written again."] * stale_kubeconfig
    return {
        "summary": lines or settled,
        "orphans": list(plan.orphans),
        "problems": list(plan.problems),
        "partial": plan.partial,
        "name": plan.cluster.name,
        "run_id": session.run_id,
        "tasks": {**_tasks(world, plan), "kubeconfig": stale_kubeconfig},
    }


def _tasks(world: World, plan: Plan) -> dict[str, Any]:
    by_themselves = {pool.name for pool in plan.cluster.pools if pool.bootstrap is Bootstrap.CLOUD_INIT}
    late = [s.machine for s in plan.of(Action.CREATE) if s.pool in by_themselves and world.api is not ApiState.UP]
    return {
        "remove_first": plan.names(Action.REMOVE_FIRST, Action.REMOVE_MEMBER, Action.FORGET),
        "upgrade": bool(plan.of(Action.UPGRADE, Action.RESIZE, Action.REPLACE, Action.RESTART)),
        "start": plan.names(Action.START),
        "create": [name for name in plan.names(Action.START, Action.CREATE) if name not in late],
        "bootstrap": bool(plan.of(*ON_NODES)),
        "create_later": late,
        "remove": plan.names(Action.REMOVE),
    }
