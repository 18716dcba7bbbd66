"""The names of machines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._base.errors import InvalidInput
from .spec import ClusterSpec, PoolSpec
from .world import World


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def number_of(name: str) -> int:
    tail = name.rpartition("-")[2]
    return int(tail) if tail.isdecimal() else -1


def new_names(cluster: ClusterSpec, pool: PoolSpec, world: World, count: int, prefer: Sequence[str] = ()) -> list[str]:
    """The lowest numbers that none of our machines, Nodes, etcd members or volumes has, after those in `prefer`."""
    taken = {*world.machines, *world.nodes, *world.journal.machines, *(member.name for member in world.members or ())}
    taken |= world.volumes.keys()  # A blank namesake would match the volume, and its pod would find it empty.
    preferred = [name for name in prefer if name == cluster.machine_name(pool, number_of(name))]
    numbered = (cluster.machine_name(pool, number) for number in itertools.count())
    names: list[str] = []
    for name in itertools.chain(preferred, numbered):
        if len(names) >= count:
            break
        if name not in taken:
            taken.add(name)
            names.append(name)
    return names


def refuse_clash(world: World, pool: PoolSpec, name: str) -> None:
    stranger = world.strangers.get((*world.places[pool.name], name))
    field = f"{pool.path}.{'hosts' if pool.hosts else 'names' if pool.names else 'name'}"
    if stranger:
        cause = f": {stranger.reason.rstrip('.')}" if stranger.reason else ""
        hint = "We leave it untouched. " + (
            "Run adopt if it is of this cluster; else reset it." if pool.hosts else "Use another name."
        )
        raise InvalidInput(field, f"{name} exists on {pool.backend} and is not ours{cause}.", hint=hint)
    if pool.makes_nodes and name in world.other_nodes:
        raise InvalidInput(field, f"the cluster has a Node {name} that is not ours.", hint="Use another name.")
