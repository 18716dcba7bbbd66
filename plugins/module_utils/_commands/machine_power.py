"""machine_power: machines are switched on or off, or restarted."""

from __future__ import annotations

import dataclasses

from .._base.call import ModuleCall, ModuleResult
from .._model.fields import Choice
from .._model.machine import Power, State
from .._model.world import World
from .._observe.fresh import await_state
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names
from .._plan.plan import Plan
from .._plan.power import switch
from .flow import open_run
from .one_machine import also_alone
from .results import describe, result_of

_POWERS = {"on": Power.ON, "off": Power.OFF, "restarted": Power.RESTART}


@also_alone
def machine_power(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params, names, word = call.params, call.params["names"], str(call.params["state"]).lower()
    # YAML reads a bare on or off as a boolean.
    word = {"true": "on", "false": "off", "restart": "restarted"}.get(word, word)
    power = _POWERS[Choice(*_POWERS).parse(word, "state")]
    with open_run(call, clients) as run:

        def goal(world: World) -> Plan:
            check_names(run.session, names, world)
            # A digest is of the plan that check mode showed, and so cannot lift the gate that was part of it.
            forced = params["force"] or (params["confirm"] or "").strip() == run.session.cluster.name
            return switch(run.session.declared, world, power, names, gated=not forced)

        report = run.pursue(goal)
        before, state = report.world.machines, State.STOPPED if power is Power.OFF else State.RUNNING
        machines = {name: found for name, found in before.items() if names is None or name in names}
        waits = report.steps or any(found.machine.state is not state for found in machines.values())
        if params["wait"] and waits and not call.check_mode:
            machines = await_state(run.session, machines.keys(), state, known=machines)
        changing = [step.machine for step in report.steps]
        diff = {"before": {n: str(before[n].machine.state) for n in changing}, "after": dict.fromkeys(changing, word)}
        result = result_of(report, machines=[describe(found) for _, found in sorted(machines.items())])
        return dataclasses.replace(result, diff=diff if changing else None)
