"""What one machine that stays in its pool lacks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._model.declaration import Declaration
from .._model.journal import Work
from .._model.machine import State
from .._model.node import INSTANCE_TYPE_LABEL, Activity, Node
from .._model.phases import Phase
from .._model.pod_networks import is_moving
from .._model.settings import Change
from .._model.spec import PoolSpec
from .._model.update import NOTHING_DUE, Due, due_on
from .._model.world import FoundMachine, World
from . import differences


@dataclass(kw_only=True)
class Needs:
    """create, join: why. unfinished: work that an earlier run began. hinted: only its Node shows such work.

    problem: what is wrong with it that provision cannot mend.
    """

    name: str
    pool: PoolSpec
    create: str = ""
    start: bool = False
    join: str = ""
    replacement: Sequence[Change] = ()
    version: Sequence[Change] = ()
    size: Sequence[Change] = ()
    phases: Sequence[Phase] = ()
    settings: Due = NOTHING_DUE
    labels: Sequence[Change] = ()
    unfinished: Work | None = None
    hinted: bool = False
    problem: str = ""


def needs_of(declared: Declaration, world: World, found: FoundMachine) -> Needs:
    name, pool, machine, node = found.name, found.spec.pool, found.machine, world.nodes.get(found.name)
    needs = Needs(name=name, pool=pool)
    if damage := world.damage(name):
        needs.problem = f"{name} is left as it is, as {damage}."
    elif not machine.confirmed and (node or not pool.takes_hosts or world.is_fenced(name)):
        needs.problem = f"{name} cannot be read, so it is left as it is: {machine.reason}"
    elif not machine.confirmed or machine.state is State.INCOMPLETE:
        needs.create, needs.join = machine.reason or "its creation was cut off", "not yet a" * pool.makes_nodes
    elif machine.terminal:
        needs.problem = f"{name} will not run again: {machine.reason.rstrip('.')}. Run remediate."
    elif changes := differences.needing_replacement(declared, world, found):
        needs.replacement = changes
    else:
        needs.start, needs.size = machine.state in (State.STOPPED, State.STOPPING), differences.of_size(found)
        if node:
            _of_node(needs, declared, world, found, node)
        elif pool.makes_nodes:
            needs.join = "not yet a"
    return needs


def _of_node(needs: Needs, declared: Declaration, world: World, found: FoundMachine, node: Node) -> None:
    stale, entry = world.is_stale(node), world.work_on(node.name)
    if stale or not node.complete:
        needs.join = "its disk is blank: again a" if stale else "an unfinished"
        if found.joined or (node.joined and not stale):
            needs.version = differences.of_version(node, needs.pool)
        return
    needs.version = differences.of_version(node, needs.pool)
    needs.labels = differences.of_labels(node, declared.cluster, found)
    if entry and entry.work is Work.UPDATE:  # Its release gives it that label.
        needs.labels = [change for change in needs.labels if change.key != f"labels.{INSTANCE_TYPE_LABEL}"]
    needs.phases = declared.stale_phases(node, needs.pool, world)
    needs.settings = due_on(declared, world, node.name, node.record, needs.pool) if node.record else NOTHING_DUE
    moved = entry and entry.work is Work.EVACUATE and not found.machine.evacuating
    given_up = entry and entry.work is Work.NETWORK and not is_moving(declared.cluster, world.facts)
    if entry and (entry.work in (Work.UPDATE, Work.REBOOT, Work.SETTINGS) or moved or given_up):
        needs.unfinished = entry.work
    elif not (found.machine.evacuating or (entry and entry.work is Work.NETWORK)):
        needs.hinted = node.alive and bool(node.activity or node.cordon in set(Activity))
    if not (node.alive or found.is_down):
        # It may have slept through a change of control planes. Without that, all has to wait until it is repaired.
        needs.phases = needs.phases if Phase.ENDPOINT in needs.phases else ()
        if not (needs.phases or needs.unfinished or needs.settings.begun):
            needs.settings = NOTHING_DUE
            needs.problem = f"Node {node.name} is not Ready: {node.readiness.message.rstrip('.')}. Run remediate."
