"""machine_evacuate: a machine whose host asks it to leave is drained, let go, and uncordoned when it is back."""

from __future__ import annotations

import dataclasses
import time

from .._call import ModuleCall, ModuleResult
from .._errors import Refused, TimedOut
from .._kube.drain.model import DrainOptions
from .._model.node import Activity
from .._model.plan import Action, Step
from .._model.spec import Bootstrap
from .._model.world import ApiState, FoundMachine, World
from .._waiting import NotYet, wait_for
from .batch import for_each
from .draining import drain_node, mark, undo_cordon
from .joining import join
from .membership import require_all_serve
from .node_records import await_node, await_ready
from .replacing import replace
from .results import outcome_of
from .session import Clients, ClusterSession, open_session


def machine_evacuate(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    names = task.params.get("names")
    with open_session(task, clients, writes=True) as session:
        world = session.observe_awake()
        session.check_names(names, world)
        steps = [
            Step(
                Action.EVACUATE,
                name,
                found.spec.pool.name,
                "its host asks it to leave" if found.machine.evacuating else "it has left its host",
            )
            for name, found in sorted(world.machines.items())
            if names is None or name in names
            if found.machine.evacuating or (name in world.nodes and world.nodes[name].activity == Activity.EVACUATING)
        ]
        if not task.check_mode:
            evacuate_all(session, world, [step.machine for step in steps])
        return outcome_of(steps, evacuated=[step.machine for step in steps])


def evacuate_all(session: ClusterSession, world: World, names: list[str]) -> None:
    control_planes = [name for name in names if world.machines[name].spec.pool.is_control_plane]
    for_each(
        session,
        [name for name in names if name not in control_planes],
        "evacuate",
        lambda name: _evacuate(session, world, name),
    )
    for name in control_planes:
        for_each(session, [name], "evacuate", lambda name: _evacuate(session, session.observe_awake(), name))


def _evacuate(session: ClusterSession, world: World, name: str) -> None:
    found, node = world.machines[name], world.nodes.get(name)
    pool = found.spec.pool
    timeout = session.fleet.timeout("boot", pool) + session.access.patience
    if found.machine.evacuating:
        if pool.is_control_plane and world.api is ApiState.UP:
            require_all_serve(session, f"move {name}")
        if node:
            _drain(session, name, node.evacuation_deadline or time.time() + session.cluster.timeouts.evacuation)
        session.begin(name, "leaving its host")
        session.fleet.backend(pool).evacuate(found.spec, found.machine)

    def back() -> FoundMachine | NotYet:
        now = session.fleet.refresh(found)
        if now is None:
            raise Refused(f"{name} is gone.")
        return (
            now
            if now.machine.ready and not now.machine.evacuating
            else NotYet(now.machine.reason or f"it is {now.machine.state}")
        )

    moved = wait_for(back, subject=name, what="the start on another host", timeout=timeout, progress=session.progress)
    if node is None:
        return
    world = dataclasses.replace(world, machines={**world.machines, name: moved})
    if world.is_stale(node):
        if pool.bootstrap is Bootstrap.CLOUD_INIT:
            replace(session, world, pool, [name], remove_first=True)
        else:
            join(session, world, [name])
        return
    if found.machine.evacuating and node.boot_id:
        await_node(session, name, "the restart", lambda seen: seen.boot_id != node.boot_id, timeout=timeout)
    await_ready(session, moved, timeout=timeout)
    session.begin(name, "is back")
    undo_cordon(session, name, Activity.EVACUATING)
    mark(session, name, None)
    session.report(name, "Updated", f"Machine {name} has moved to another host.")


def _drain(session: ClusterSession, name: str, deadline: float) -> None:
    """The host's own drain is stuck until the machine goes, so nothing may hold it past the deadline."""
    session.begin(name, "its host asks it to leave")
    mark(session, name, Activity.EVACUATING, deadline=deadline)
    options = DrainOptions(timeout=max(1, deadline - time.time()), force=True, delete_emptydir_data=True)
    try:
        drain_node(session, name, Activity.EVACUATING, options)
    except (TimedOut, Refused) as error:
        session.progress.say(name, f"goes undrained: {error}")
        session.report(name, "FailedDrain", str(error))
