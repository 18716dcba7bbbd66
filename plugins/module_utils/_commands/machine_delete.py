"""machine_delete: destroying some machines, or all that a cluster has."""

from __future__ import annotations

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_names, observe, with_leftovers
from .._plan.plan import Action, Plan
from .._plan.removal import delete_named, tear_down
from .._plan.tables import nothing_to_tear_down
from .failures import require_no_problems
from .flow import open_run
from .results import names_in, result_of


def machine_delete(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params, names = call.params, call.params["names"]
    with open_run(call, clients) as run:
        session = run.session
        if names is None and not params["confirm"] and not call.check_mode:
            hint = f"To destroy every machine, set confirm (in the role: machinist_confirm) to {session.cluster.name}."
            raise InvalidInput("confirm", "is needed without names.", hint=hint)

        def look(session: ClusterSession) -> World:
            world = observe(session, doubt=names or (), locked_out=True)
            return with_leftovers(session, world) if names is None else world

        def goal(world: World) -> Plan:
            if names is None:
                return tear_down(session.declared, world, params["forget"])
            plan = delete_named(session.declared, world, names, force=params["force"])
            check_names(session, names, world)
            return plan

        report = run.pursue(goal, look)
        result = result_of(report, deleted=names_in(report, Action.REMOVE), orphans=list(report.plan.orphans))
        if names is None and not (report.plan.steps or report.plan.problems):
            result.results["summary"] = nothing_to_tear_down(report.plan)
        require_no_problems([] if call.check_mode else report.plan.problems, result.results)
        return result
