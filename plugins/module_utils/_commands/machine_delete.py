"""machine_delete: destroying some machines, or all that a cluster has."""

from __future__ import annotations

from dataclasses import replace

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._model.world import World
from .._observe.assess import assessed
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_names, observe, with_leftovers
from .._plan.plan import Action, Plan
from .._plan.removal import delete_named, refuse_strangers, tear_down
from .._plan.tables import nothing_to_tear_down, summary
from .failures import require_no_problems
from .flow import open_run
from .one_machine import also_alone
from .pauses import after_teardown, pause_results
from .results import names_in, result_of


@also_alone
def machine_delete(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params, names, alone = call.params, call.params["names"], call.params.get("name")
    if alone is not None:  # All that was made for it goes too.
        params, names = {**params, "confirm": params["confirm"] or params["cluster"]["name"]}, None
        call = replace(call, params=params)
    with open_run(call, clients) as run:
        session = run.session

        def look(session: ClusterSession) -> World:
            world = observe(session, doubt=names or (), locked_out=True)
            return with_leftovers(session, world) if names is None else world

        def goal(world: World) -> Plan:
            if names is None:
                refuse_strangers(world, [alone] if alone else [])
                return tear_down(session.declared, world, params["forget"], run.pauses)
            plan = delete_named(session.declared, world, names, force=params["force"])
            check_names(session, names, world)
            return plan

        if names is None and not params["confirm"] and not call.check_mode and run.approved is None:
            raise _unconfirmed(assessed(session, look(session), goal)[1])
        report = run.pursue(goal, look)
        drains = session.cluster.join and names is None
        more = pause_results(run, report, "machine_delete") if drains else after_teardown(run, report)
        if names is None and not (report.plan.steps or report.plan.problems or alone):
            more["summary"] = nothing_to_tear_down(report.plan)
        result = result_of(report, deleted=names_in(report, Action.REMOVE), orphans=list(report.plan.orphans), **more)
        require_no_problems([] if call.check_mode or report.paused else report.plan.problems, result)
        return result


def _unconfirmed(plan: Plan) -> InvalidInput:
    """Even with nothing to destroy, so that a playbook without it fails on its first try."""
    values = f"{plan.digest} (this plan only) or to {plan.cluster.name}"
    hint = f"To destroy every machine, set confirm (in the role: machinist_confirm) to {values}."
    error = InvalidInput("confirm", "is needed without names.", hint=hint)
    error.details["digest"], error.shown = plan.digest, summary(plan)
    return error
