"""machine_create: the declared machines exist and are on."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._model.machine import State
from .._model.world import World
from .._observe.fresh import await_state
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names
from .._plan.converge import converge
from .._plan.plan import Action, Plan, Step
from .._plan.select import select
from .flow import open_run
from .one_machine import also_alone
from .results import describe, result_of


@also_alone
def machine_create(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names = call.params["names"]
    with open_run(call, clients) as run:
        session, chosen = run.session, None if names is None else set(names)
        pools = {pool.name: pool for pool in session.cluster.pools}

        def is_named(step: Step) -> bool:
            return chosen is None or step.machine in chosen

        def is_its_job(step: Step) -> bool:
            resizes = step.action is Action.RESIZE and not pools[step.pool].makes_nodes
            return resizes or step.action in (Action.CREATE, Action.START)

        def goal(world: World) -> Plan:
            check_names(session, names, world)
            plan = converge(session.declared, world, prefer=names or (), machines_only=True)
            return select(plan, lambda step: is_named(step) and is_its_job(step))

        report = run.pursue(goal)
        known = {
            n: f for n, f in report.machines.items() if f.spec.pool.name in pools and (chosen is None or n in chosen)
        }
        machines = {name: found for name, found in known.items() if name not in report.world.hearsay}
        unread = {name: found for name, found in machines.items() if not found.machine.confirmed}
        warnings = [f"{name} cannot be read: {found.machine.reason}" for name, found in unread.items()]
        way_out = "provision or upgrade applies that" if call.params["name"] is None else "delete it to apply that"
        warnings += [
            f"{step.machine} differs from what is declared ({step.reason}); {way_out}."
            for step in (report.plan.whole or report.plan).of(Action.REPLACE, Action.RESIZE)
            if is_named(step) and not is_its_job(step)
        ]
        wanted = machines.keys() - unread.keys()
        if not call.check_mode and call.params["wait"] and not all(machines[name].machine.ready for name in wanted):
            machines = await_state(session, wanted, State.RUNNING, known=machines)
        elif not call.check_mode and report.steps:
            machines = session.fleet.current(wanted, known=machines)
        described = [describe(found, report.world.nodes.get(name)) for name, found in sorted(machines.items())]
        return result_of(report, warnings=warnings, with_problems=False, machines=described)
