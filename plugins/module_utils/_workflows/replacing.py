"""Putting new machines in the place of others, for rollouts and repairs."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import Refused
from .._model.machine import State
from .._model.naming import new_names
from .._model.spec import PoolSpec
from .._model.world import World
from .bootstrap import reconfigure
from .create import create, spec_of
from .joining import join
from .power import await_state
from .remove import remove
from .session import ClusterSession


def replace(session: ClusterSession, world: World, pool: PoolSpec, names: Sequence[str], *, remove_first: bool) -> None:
    """Afterwards the pool has its count without `names`. What an earlier try made already is used, not made again."""
    if remove_first and pool.is_control_plane and all(node.name in names for node in world.control_plane_nodes):
        hint = "Add a control plane first" + ("." if pool.hosts else ", or set rollout.max_surge to 1.")
        raise Refused(f"{', '.join(names)} cannot be replaced: it is the only control plane.", hint=hint)
    if remove_first and names:
        remove(session, world, names)
        world, names = session.observe_awake(), ()
    _fill(session, world, pool, names)
    if names:
        remove(session, session.observe_awake(), names)


def _fill(session: ClusterSession, world: World, pool: PoolSpec, leaving: Sequence[str]) -> None:
    staying = [
        found for found in world.machines.values() if found.spec.pool.name == pool.name and found.name not in leaving
    ]
    new = [found.name for found in staying if found.machine.state is State.INCOMPLETE]
    if pool.hosts:
        new += [host.name for host in pool.hosts if host.name not in world.machines]
    else:
        orphans = [
            node
            for node in world.nodes.values()
            if node.pool == pool.name and node.alive and node.name not in {*world.machines, *leaving}
        ]
        new += new_names(session.cluster, pool, world, pool.count - len(staying) - len(orphans))
    if new:
        create(session, world, [spec_of(pool, name) for name in new])
        await_state(session, new, State.RUNNING, known={})
        world = session.observe_awake()
    unsettled = [
        name
        for name, found in world.machines.items()
        if pool.makes_nodes
        and found.spec.pool.name == pool.name
        and name not in leaving
        and found.machine.confirmed
        and not found.is_down
        if (not pool.hosts or name in pool.hosts_by_name) and not (name in world.nodes and world.nodes[name].complete)
    ]
    if unsettled:
        join(session, world, unsettled)
        if pool.is_control_plane:
            reconfigure(session, session.observe_awake())
