"""node_remediate: unhealthy machines are repaired."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._plan.plan import Action, Plan
from .._plan.repair import repair
from .cluster_kubeconfig import may_outdate_kubeconfig
from .failures import require_no_problems
from .flow import open_run
from .pauses import pause_results
from .results import result_of


def node_remediate(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        session = run.session

        def goal(world: World) -> Plan:
            spare = {step.machine for step in run.woken}
            return repair(session.declared, world, run.scope(world), spare=spare, prefer=run.made, pauses=run.pauses)

        report = run.pursue(goal)
        result = result_of(
            report,
            with_problems=call.check_mode,
            repaired=sorted({step.machine for step in report.steps if step.machine and step.action is not Action.TIDY}),
            kubeconfig_may_be_stale=may_outdate_kubeconfig(session, report.steps),
            **pause_results(run, report, "node_remediate"),
        )
        require_no_problems([] if call.check_mode or report.paused else report.plan.problems, result)
        return result
