"""The stage before any other, while the API does not answer: machines that are off are started."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.machine import Power, State
from .._model.world import FoundMachine
from .operation import Kind, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences


def wake(sequences: Sequences, machines: Sequence[FoundMachine]) -> Plan:
    """If control planes are among those that are off, only they are started."""
    servers = [found for found in machines if found.spec.pool.is_control_plane]
    steps = start_steps(sequences, servers) or start_steps(sequences, machines)
    steps.append(Step(Action.WAIT, "", "", sequences.world.problem))
    return sequences.plan(steps, warnings=list(sequences.world.unlisted.values()), partial=True)


def start_steps(sequences: Sequences, machines: Sequence[FoundMachine]) -> list[Step]:
    steps = []
    for found in machines:
        machine = found.machine
        may_run = machine.confirmed and not (machine.terminal or sequences.world.is_fenced(found.name))
        if machine.state in (State.STOPPED, State.STOPPING) and may_run:
            chain = sequences.chain(Stage.MEND)
            chain.add(Kind.POWER, sequences.subject(found.name), power=str(Power.ON))
            reason = "it is off, and the API does not answer"
            steps.append(Step(Action.START, found.name, found.spec.pool.name, reason, chain.take()))
    return steps
