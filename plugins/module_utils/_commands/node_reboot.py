"""node_reboot: a rolling restart."""

from __future__ import annotations

import contextlib
import dataclasses

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import MachinistError, Refused
from .._base.waiting import side_by_side
from .._host.reboot import why_reboot
from .._model.scope import Scope
from .._model.world import FoundMachine, World
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe_awake
from .._plan.plan import Action, Plan
from .._plan.reboot import RebootRequest, reboot
from .flow import open_run
from .pauses import pause_results
from .results import names_in, result_of


def node_reboot(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params = call.params
    request = RebootRequest(Scope.of(params), params["only_if_required"], params["update_packages"])
    with open_run(call, clients) as run:

        def look(session: ClusterSession) -> World:
            world = observe_awake(session)
            run.scope(world)
            return _with_wishes(session, world, request) if request.asks_first else world

        def goal(world: World) -> Plan:
            return reboot(run.session.declared, world, request, run.pauses)

        report = run.pursue(goal, look)
        more = pause_results(run, report, "node_reboot")
        if not report.plan.steps:
            more["summary"] = [f"No node of {run.session.cluster.name} is to be restarted."]
        return result_of(report, serviced=names_in(report, Action.RESTART), **more)


def _with_wishes(session: ClusterSession, world: World, request: RebootRequest) -> World:
    """The goal refuses those that are not asked here, or finishes an earlier run's work on them."""

    def ask(found: FoundMachine) -> str:
        try:
            with contextlib.closing(session.logins.connect(found, world.nodes[found.name])) as shell:
                return why_reboot(shell)
        except MachinistError as error:
            raise Refused(f"It is unknown whether {found.name} needs a restart. {error}") from error

    asked = [
        found
        for found in request.machines(world)
        if found.spec.pool.logs_in and found.machine.ready and (node := world.nodes.get(found.name)) and node.alive
    ]
    answers = side_by_side(ask, asked, limit=session.cluster.limits.parallel)
    return dataclasses.replace(world, wants_reboot={f.name: why for f, why in zip(asked, answers, strict=True)})
