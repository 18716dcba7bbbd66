"""machine_power, and waiting for machines to reach a state."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .._call import ModuleCall, ModuleResult
from .._errors import MachinistError, Refused
from .._model.fields import Choice
from .._model.machine import Power, State
from .._model.plan import some
from .._model.world import FoundMachine
from .._waiting import NotYet, wait_for
from .batch import for_each
from .results import describe
from .session import Clients, ClusterSession, open_session

_POWERS = {"on": Power.ON, "off": Power.OFF, "restarted": Power.RESTART}


def machine_power(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    word = str(task.params["state"]).lower()
    # YAML reads a bare on or off as a boolean.
    word = {"true": "on", "false": "off", "restart": "restarted"}.get(word, word)
    power, names = _POWERS[Choice(*_POWERS).parse(word, "state")], task.params.get("names")
    with open_session(task, clients, writes=True) as session:
        world = session.observe()
        session.check_names(names, world)
        if missing := [name for name in names or () if name not in world.machines]:
            raise Refused(f"No machine of ours is named {some(missing)}.")
        machines = {name: found for name, found in world.machines.items() if names is None or name in names}
        settled = {Power.ON: (State.RUNNING, State.STARTING), Power.OFF: (State.STOPPED,), Power.RESTART: ()}[power]
        changing = [found for found in machines.values() if found.machine.state not in settled]
        goal = State.STOPPED if power is Power.OFF else State.RUNNING
        diff = {"before": {f.name: str(f.machine.state) for f in changing}, "after": {f.name: word for f in changing}}
        if not task.check_mode:
            # The API may go down with these machines, and a Lease that we could not release would block the next run.
            if session.lease.held and power is not Power.ON and any(f.spec.pool.is_control_plane for f in changing):
                session.lease.release()
            switch(session, changing, power)
            if task.params.get("wait", True) and (
                changing or any(f.machine.state is not goal for f in machines.values())
            ):
                machines = await_state(session, machines.keys(), goal, known=machines)
        return ModuleResult(
            bool(changing),
            {"machines": [describe(found) for _, found in sorted(machines.items())]},
            diff if changing else None,
        )


def switch(session: ClusterSession, machines: Sequence[FoundMachine], power: Power) -> None:
    by_name = {found.name: found for found in machines}

    def switch_one(name: str) -> None:
        found = session.fleet.confirm(by_name[name])
        if found is None:
            raise MachinistError(f"{name} is gone.")
        wanted = Power.ON if power is Power.RESTART and found.machine.state is State.STOPPED else power
        session.begin(name, "restarting" if wanted is Power.RESTART else f"switching {wanted}")
        session.fleet.backend(found.spec.pool).power(found.spec, found.machine, wanted)

    for_each(session, list(by_name), "power", switch_one, limit=16)


def await_state(
    session: ClusterSession, names: Collection[str], state: State, *, known: Mapping[str, FoundMachine]
) -> dict[str, FoundMachine]:
    """One listing per round, however many machines there are. A terminal machine ends the wait."""
    seen = dict(known)

    def has_arrived(found: FoundMachine) -> bool:
        addressed = session.fleet.backend(found.spec.pool).ssh_route(found.spec, found.machine) is not None
        return found.machine.state is state and (addressed or state is not State.RUNNING)

    def check() -> dict[str, FoundMachine] | NotYet:
        machines = session.fleet.current(names, known=seen)
        seen.update(machines)
        late = {
            name: machines.get(name)
            for name in sorted(names)
            if name not in machines or not has_arrived(machines[name])
        }
        causes = [
            f"{name} is {f'{f.machine.state}: {f.machine.reason}'.strip(': ') if f else 'not listed'}"
            for name, f in late.items()
        ]
        if late and state is State.RUNNING and all(found and found.machine.terminal for found in late.values()):
            raise MachinistError(f"Machines will not run: {some(causes)}")
        return NotYet(some(causes)) if late else machines

    timeout = max(
        (session.fleet.timeout("boot" if state is State.RUNNING else "delete", pool) for pool in session.cluster.pools),
        default=0,
    )
    return wait_for(
        check, subject=session.cluster.name, what=f"the {state} machines", timeout=timeout, progress=session.progress
    )
