"""cluster_adopt: a running cluster gets our marks, or loses them."""

from __future__ import annotations

from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._model.survey import Survey
from .._model.world import World
from .._observe.adoption import observe_unmarked
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._plan.adoption import adopt, release
from .._plan.plan import Plan
from .flow import open_run
from .results import result_of


def cluster_adopt(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    state, surveys = call.params["state"], list[Survey]()
    with open_run(call, clients) as run:
        declared = run.session.declared
        if not any(pool.hosts and pool.makes_nodes for pool in declared.cluster.pools):
            raise InvalidInput("pools", "has no hosts that are nodes.", hint="Run discover, which lists them.")

        def look(session: ClusterSession) -> World:
            world, survey = observe_unmarked(session)
            surveys.append(survey)
            return world

        def goal(world: World) -> Plan:
            return adopt(declared, world, surveys[-1]) if state == "adopted" else release(declared, world)

        report = run.pursue(goal, look)
        words = "is ours, with all its declared Nodes" if state == "adopted" else "has none of our marks"
        settled: dict[str, Any] = {} if report.plan.steps else {"summary": [f"{declared.cluster.name} {words}."]}
        return result_of(report, **settled)
