"""cluster_apply: the world is made to equal the declaration."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import TimedOut
from .._base.waiting import NotYet, wait_for
from .._model.scope import Scope
from .._model.world import ApiState, World
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe
from .._plan.converge import converge
from .._plan.narrowing import narrowed
from .._plan.plan import Plan
from .cluster_kubeconfig import kubeconfig_is_current, write_declared_kubeconfig
from .cluster_plan import describe_plan
from .failures import require_no_problems
from .flow import Report, open_run
from .machine_inventory import current_inventory, inventory_of
from .pauses import pause_results
from .results import result_of, timings_of


def cluster_apply(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params = call.params
    with open_run(call, clients) as run:
        session, stale_kubeconfig = run.session, False

        def goal(world: World) -> Plan:
            nonlocal stale_kubeconfig
            plan = narrowed(run.converge(world, params["forget"]), world, run.scope(world))
            stale_kubeconfig = not plan.partial and not kubeconfig_is_current(session, world, plan)
            return plan

        report = run.pursue(goal, run.look, run.look_awake)
        plan, acts = report.plan, not call.check_mode
        changed = any(step.operations for step in report.steps) or stale_kubeconfig
        warnings: list[str] = []
        if acts and stale_kubeconfig:
            changed = write_declared_kubeconfig(session, warnings) or bool(report.steps)
        problems = _remaining(session, report, params["forget"], Scope.of(params)) if acts and not report.paused else []
        results = {
            **describe_plan(session, report.world, plan, stale_kubeconfig=stale_kubeconfig),
            **timings_of(report.timings, "timing_table"),
            **pause_results(run, report, "cluster_apply"),
            "inventory": None,
        }
        result = result_of(report, changed=changed, warnings=warnings, with_problems=not acts, **results)
        require_no_problems(problems, result)
        if params["inventory"] and not report.paused:
            world = report.world
            listed = (
                current_inventory(session)[0]
                if acts and report.steps
                else inventory_of(session, world.machines, world.nodes)
            )
            result.results["inventory"] = listed
        return result


def _remaining(session: ClusterSession, report: Report, forget: Sequence[str], scope: Scope) -> Sequence[str]:
    """Nodes need a while to report again after the API has been away."""
    problems = report.plan.problems

    def settled() -> bool | NotYet:
        nonlocal problems
        world = observe(session)
        problems = narrowed(converge(session.declared, world, forget=forget), world, scope).problems
        return NotYet(problems[0]) if problems else True

    if problems and report.woke and report.world.api is ApiState.UP:
        with contextlib.suppress(TimedOut):
            name, patience = session.cluster.name, session.api.patience
            wait_for(settled, subject=name, what="the Nodes", timeout=patience, progress=session.progress, interval=5)
    return problems
