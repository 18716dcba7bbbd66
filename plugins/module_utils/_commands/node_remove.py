"""node_remove: machines leave the cluster, and are destroyed."""

from __future__ import annotations

from .._call import ModuleCall, ModuleResult
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names, observe_awake
from .._plan.converge import converge
from .._plan.plan import REMOVALS, Action, Plan
from .._plan.removal import remove_named
from .._plan.select import select
from .flow import open_run
from .results import names_in, result_of

_ITS_JOB = (*REMOVALS, Action.REMOVE_MEMBER, Action.FORGET)


def node_remove(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, forget = call.params["names"], call.params["forget"]
    by_name = bool(names) and not call.params["only_surplus"]
    with open_run(call, clients) as run:

        def goal(world: World) -> Plan:
            if by_name:
                check_names(run.session, names, world)
                return remove_named(run.session.declared, world, names, forget)
            plan = converge(run.session.declared, world, forget=forget)
            return select(plan, lambda step: step.action in _ITS_JOB and (names is None or step.machine in names))

        report = run.pursue(goal, lambda session: observe_awake(session, doubt=names if by_name else ()))
        return result_of(report, with_problems=False, removed=names_in(report, *REMOVALS, Action.FORGET))
