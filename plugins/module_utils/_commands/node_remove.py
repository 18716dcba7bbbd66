"""node_remove: machines leave the cluster, and are destroyed."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import observe_awake
from .._plan.operation import Pause
from .._plan.plan import REMOVALS, Action, Plan, Step
from .._plan.removal import remove_named
from .._plan.select import select
from .flow import open_run
from .pauses import pause_results
from .results import names_in, result_of

_ITS_JOB = (*REMOVALS, Action.REMOVE_MEMBER, Action.FORGET)


def node_remove(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, forget = call.params["names"], call.params["forget"]
    by_name = bool(names) and not call.params["only_surplus"]
    with open_run(call, clients) as run:

        def goal(world: World) -> Plan:
            if by_name:
                run.scope(world)
                return remove_named(run.session.declared, world, names, forget, run.pauses)
            plan = run.converge(world, forget)
            return select(plan, lambda step: _is_its_job(step) and (names is None or step.machine in names))

        report = run.pursue(goal, lambda session: observe_awake(session, doubt=names if by_name else ()))
        removed = names_in(report, *REMOVALS, Action.FORGET)
        return result_of(report, with_problems=False, removed=removed, **pause_results(run, report, "node_remove"))


def _is_its_job(step: Step) -> bool:
    ends_one = any(operation.arguments.get("point") == Pause.AFTER_REMOVE for operation in step.operations)
    return step.action in _ITS_JOB or (step.action is Action.TIDY and ends_one)
