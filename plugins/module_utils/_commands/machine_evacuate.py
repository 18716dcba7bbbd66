"""machine_evacuate: machines leave hosts that are being drained."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import observe_awake
from .._plan.evacuation import evacuate
from .._plan.plan import Action, Plan
from .failures import require_no_problems
from .flow import open_run
from .pauses import pause_results
from .results import names_in, result_of


def machine_evacuate(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:

        def goal(world: World) -> Plan:
            return evacuate(run.session.declared, world, run.scope(world), run.pauses)

        report = run.pursue(goal, observe_awake)
        result = result_of(
            report,
            with_problems=call.check_mode,
            evacuated=names_in(report, Action.EVACUATE),
            **pause_results(run, report, "machine_evacuate"),
        )
        require_no_problems([] if call.check_mode or report.paused else report.plan.problems, result)
        return result
