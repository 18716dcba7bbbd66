"""cluster_plan: the plan, and which modules a role must call for it."""

from __future__ import annotations

from typing import Any

from .._call import ModuleCall, ModuleResult
from .._model.plan import Action, Plan
from .._model.planner import make_plan, teardown_plan
from .._model.spec import Bootstrap
from .._model.world import ApiState, World
from .inventory import inventory_of
from .kubeconfig import kubeconfig_is_current
from .results import outcome_of
from .session import Clients, ClusterSession, open_session


def cluster_plan(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    params = task.params
    planner = teardown_plan if params.get("state") == "absent" else make_plan
    with open_session(task, clients, writes=False) as session:

        def look() -> tuple[World, Plan]:
            world = session.observe_awake() if params.get("wait") else session.observe()
            return world, planner(session.declared, world, forget=params.get("forget") or ())

        world, plan = look()
        begins = bool(params.get("begin")) and not task.check_mode
        if begins and plan.steps and world.api is ApiState.UP and session.take_lease():
            world, plan = look()
        stale_kubeconfig = planner is make_plan and not plan.partial and not kubeconfig_is_current(session, world, plan)
        if begins and not plan.partial:
            plan.require_approval(params.get("confirm"))
            session.keeps_lease = bool(plan.steps)
        stays = task.check_mode or not (plan.steps or plan.partial)
        lists_hosts = params.get("begin") and params.get("inventory", True) and stays
        return outcome_of(
            plan.steps,
            warnings=plan.warnings,
            changed=False,
            digest=plan.digest,
            needs_confirmation=plan.approvals(),
            orphans=list(plan.orphans),
            partial=plan.partial,
            name=session.cluster.name,
            run_id=session.run_id,
            inventory=inventory_of(session, world.machines, world.nodes) if lists_hosts else None,
            tasks={**_tasks(session, world, plan), "kubeconfig": stale_kubeconfig},
        )


def _tasks(session: ClusterSession, world: World, plan: Plan) -> dict[str, Any]:
    """Which modules the plan needs, and for which machines."""
    by_themselves = {pool.name for pool in session.cluster.pools if pool.bootstrap is Bootstrap.CLOUD_INIT}
    late = [
        step.machine for step in plan.of(Action.CREATE) if step.pool in by_themselves and world.api is not ApiState.UP
    ]
    on_nodes = (Action.CONFIGURE_CLUSTER, Action.INIT, Action.JOIN, Action.CONFIGURE, Action.LABEL, Action.TIDY)
    return {
        "remove_first": plan.names(Action.REMOVE_FIRST, Action.REMOVE_MEMBER, Action.FORGET),
        "upgrade": bool(plan.of(Action.UPGRADE, Action.RESIZE, Action.REPLACE)),
        "start": plan.names(Action.START),
        "create": [name for name in plan.names(Action.START, Action.CREATE) if name not in late],
        "bootstrap": bool(plan.of(*on_nodes)),
        "create_later": late,
        "remove": plan.names(Action.REMOVE),
    }
