"""The repairs that keep a machine. Each rung runs only if the one before was carried out and did not help."""

from __future__ import annotations

from .._model.health import Diagnosis, Repair
from .._model.journal import MACHINE, Work
from .._model.machine import Power
from .._model.phases import Phase
from .._model.spec import Bootstrap
from .._model.world import FoundMachine
from .chain import Chain
from .operation import Gate, Kind
from .plan import Action, Step
from .sequences import Sequences

_RUNGS = {Repair.START: [Action.START, Action.RESTART], Repair.RESTART: [Action.RESTART], Repair.JOIN: [Action.JOIN]}


def gentle_repairs(
    sequences: Sequences, chain: Chain, found: FoundMachine, diagnosis: Diagnosis, *, last: bool
) -> list[Step]:
    """Leaves `chain` ready for a further rung. If these are the `last`, a run in which they fail is counted."""
    world, name, pool = sequences.world, found.name, found.spec.pool
    subject, node, rungs = sequences.subject(name), world.nodes.get(name), _RUNGS[diagnosis.repair]
    has_map = not (pool.is_control_plane or pool.bootstrap is Bootstrap.CLOUD_INIT)
    maps = has_map and node and node.complete and world.facts.stable_name
    if node and rungs == [Action.RESTART] and Phase.ENDPOINT in sequences.declared.stale_phases(node, pool, world):
        rungs = [Action.CONFIGURE, *rungs]
    gate = Gate.DISTURB if sequences.has_api and pool.is_control_plane else Gate.NONE
    chain.add(Kind.RECHECK, subject, before="repair")
    sequences.mark(chain, name, Work.REPAIR)
    steps: list[Step] = []
    for rung in rungs:
        if rung in (Action.START, Action.RESTART):
            chain.add(Kind.POWER, subject, gate=gate, power=str(Power.ON if rung is Action.START else Power.RESTART))
        if maps and rung is not Action.JOIN:
            chain.add(Kind.CONFIGURE, subject, phases={str(Phase.ENDPOINT): ""}, if_reachable=str(rung))
        waiting = chain.add(Kind.AWAIT_HEALTHY, subject, work=str(rung), repair=True)
        sequences.release(chain, name, repaired_by=str(rung))
        if last and rung is rungs[-1] and sequences.has_api and pool.makes_nodes:
            chain.add(Kind.COUNT_TRY, subject, undoes=[waiting], key=MACHINE)
        reason = diagnosis.reason + "; it may not know the API's addresses" * (rung is Action.CONFIGURE)
        steps.append(Step(rung, name, pool.name, "if that does not help" if steps else reason, chain.take()))
        chain.after, chain.unless_helped = (), waiting.id
    return steps
