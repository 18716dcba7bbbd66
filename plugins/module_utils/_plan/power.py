"""The goal of machine_power: machines are on, off, or restarted."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.journal import MACHINE, Work
from .._model.machine import Power, State
from .._model.naming import some
from .._model.world import ApiState, World
from .operation import Gate, Kind, Lock, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences

_SETTLED = {Power.ON: (State.RUNNING, State.STARTING), Power.OFF: (State.STOPPED,), Power.RESTART: ()}
_ACTIONS = {Power.ON: Action.START, Power.OFF: Action.STOP, Power.RESTART: Action.RESTART}


def switch(declared: Declaration, world: World, power: Power, names: Sequence[str] | None, *, gated: bool) -> Plan:
    """Unless it is `gated`, control planes are switched all at once, whatever becomes of quorum."""
    if missing := [name for name in names or () if name not in world.machines]:
        raise Refused(f"No machine of ours is named {some(missing)}.")
    sequences = Sequences(declared, world)
    chosen = world.machines if names is None else set(names)
    changing = [name for name in sorted(chosen) if world.machines[name].machine.state not in _SETTLED[power]]
    if power is not Power.OFF and (old := [name for name in changing if world.is_fenced(name)]):
        raise Refused(f"{some(old)} has etcd's data from before a restore, and must not run.", hint="Run provision.")
    servers = [
        name for name in changing if sequences.has_api and world.is_control_plane(name) and power is not Power.ON
    ]
    steps = []
    for name in changing:
        found, node, subject = world.machines[name], world.nodes.get(name), sequences.subject(name)
        entry = world.work_on(name)
        chain = sequences.chain(Stage.MEND, name, budgets=[sequences.failures("switches", len(changing), 16)])
        if power is Power.OFF and entry is None:
            sequences.mark(chain, name, Work.OFF, gated=gated)
        if name in servers:
            # The API may go down with it, and a Lease that we could not release would block the next run.
            last = not gated or name == servers[-1]
            chain.rank, chain.lock = 1 + last, Lock.LAST_OF_LEASE if last else Lock.LEASE
            chain.budgets = [sequences.control_planes] if gated else []
        lost = sequences.volumes(name) if world.forgets(name) else {}
        gate = Gate.DISTURB if gated and name in servers else Gate.NONE
        chain.add(Kind.POWER, subject, gate=gate, power=str(power), **lost)
        if gated and name in servers[:-1] and power is Power.RESTART:
            chain.add(Kind.AWAIT_HEALTHY, subject, work="restart")
        if power is not Power.OFF and entry and entry.work in (Work.OFF, Work.REPAIR) and name not in servers:
            chain.add(Kind.CLOSE, subject, key=MACHINE)
        live = node.alive if node else world.api is ApiState.UNKNOWN and found.spec.pool.makes_nodes
        verb = "switches off" if power is Power.OFF else "restarts"
        approval = f"{verb} live nodes that were not named" * (names is None and live and power is not Power.ON)
        reason = f"it is {found.machine.state}"
        steps.append(Step(_ACTIONS[power], name, found.spec.pool.name, reason, chain.take(), approval=approval))
    return Plan(declared.cluster, steps)
