"""The goal of machine_evacuate: a machine that must leave its host is drained, let go, and then released."""

from __future__ import annotations

from collections.abc import Collection

from .._model.declaration import Declaration
from .._model.journal import Work
from .._model.node import Activity
from .._model.scope import Scope
from .._model.spec import Bootstrap
from .._model.unchangeable import too_new
from .._model.world import FoundMachine, World
from . import housekeeping
from .census import Census
from .costs import holds_volumes
from .operation import Kind, Pause, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences


def evacuate(declared: Declaration, world: World, scope: Scope, pauses: Collection[Pause] = ()) -> Plan:
    sequences = Sequences(declared, world, pauses=pauses, keeps_going=True)
    census = Census(sequences, decides=False)
    machines = [found for pool in declared.cluster.pools for found in census.staying[pool.name]]
    chosen = [found for found in machines if scope.takes(found.name, found.spec.pool.name)]
    problems: list[str] = []
    steps = [step for found in chosen for step in evacuation_steps(sequences, census, found, problems)]
    ends = housekeeping.of_pauses(sequences, census, steps)
    steps += [step for step in ends if scope.takes(step.machine, step.pool)]
    return sequences.plan(steps, problems=problems)


def is_evacuating(world: World, found: FoundMachine) -> bool:
    entry, node = world.work_on(found.name), world.nodes.get(found.name)
    hinted = node is not None and node.activity == Activity.EVACUATING
    return found.machine.evacuating or (entry.work is Work.EVACUATE if entry else hinted and bool(node and node.alive))


def evacuation_steps(sequences: Sequences, census: Census, found: FoundMachine, problems: list[str]) -> list[Step]:
    """Workers go all at once, as their hosts' own drains are stuck until they do."""
    world, name, pool = sequences.world, found.name, found.spec.pool
    entry = world.work_on(name)
    if not is_evacuating(world, found) or name in census.held or (entry and entry.work in (Work.REMOVE, Work.REPLACE)):
        return []
    if found.machine.evacuating and world.forgets(name) and name in world.volumes:
        problems.append(f"{name} must leave its host, and would lose its disk. {holds_volumes(world, name)}")
        return []
    stage = Stage.WORKERS if pool.is_control_plane else Stage.MEND
    chain = sequences.chain(stage, name, budgets=[sequences.control_planes] * pool.is_control_plane)
    sequences.service(chain, name, Work.EVACUATE, deeds=[(Kind.EVACUATE, {})] * found.machine.evacuating)
    reason = "its host asks it to leave" if found.machine.evacuating else "it has left its host"
    steps = [Step(Action.EVACUATE, name, pool.name, reason, chain.take())]
    replaceable = name in world.nodes and (found.machine.evacuating or entry) and name not in world.volumes
    if pool.bootstrap is Bootstrap.CLOUD_INIT and replaceable and not too_new(pool, world):
        (waiting,) = (operation for operation in steps[0].operations if operation.kind is Kind.AWAIT_HEALTHY)
        chain.after, chain.unless_helped = (), waiting.id
        (successor,) = census.take_names(pool, 1)
        chain.add(Kind.RECHECK, sequences.subject(name), before="replace", only_blank=True)
        words = sequences.replace(chain, name, successor, pool, first=True)
        reason = f"if it comes back with a blank disk; by {successor}"
        steps.append(Step(Action.REPLACE, name, pool.name, reason, chain.take(), details=words, successor=successor))
    return steps
