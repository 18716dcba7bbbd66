"""node_bootstrap: machines become nodes, and nodes get what can change in place."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._model.spec import Bootstrap
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names
from .._plan.converge import converge
from .._plan.plan import ON_NODES, Action, Plan, Step
from .._plan.select import select
from .flow import open_run
from .results import result_of, timings_of


def node_bootstrap(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, create = call.params["names"], call.params["create"]
    with open_run(call, clients) as run:
        session = run.session
        by_themselves = {pool.name for pool in session.cluster.pools if pool.bootstrap is Bootstrap.CLOUD_INIT}

        def goal(world: World) -> Plan:
            check_names(session, [*(names or ()), *create], world)
            plan, named, made = converge(session.declared, world, prefer=create), set(names or ()), set(create)
            # A machine that joins from its user data has nothing to wait for until it exists.
            unborn = {step.machine for step in plan.of(Action.CREATE) if step.pool in by_themselves} - made - named

            def is_wanted(step: Step) -> bool:
                if step.action in (Action.CREATE, Action.START):
                    return step.machine in made
                chosen = names is None or (step.machine in named if step.machine else names != [])
                return step.action in ON_NODES and chosen and step.machine not in unborn

            def may_bring(step: Step) -> bool:
                # Earlier tasks of the run may have changed which names are free.
                creates = step.action is Action.CREATE and bool(create) and names is None
                return creates or step.action in (*ON_NODES, Action.START, Action.RESIZE)

            return select(plan, is_wanted, may_bring=may_bring, way_out="Run machine_create first, or provision.")

        report = run.pursue(goal, run.look, run.look_awake)
        return result_of(report, with_problems=False, **timings_of(report.timings, "table"))
