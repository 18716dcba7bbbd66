"""The part of a goal's plan that is for some machines or pools, with what it needs of the rest."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

from .._model.naming import some
from .._model.scope import Scope
from .._model.world import World
from .operation import Kind
from .plan import Action, Plan, Step
from .select import select

_UPDATES = (Action.UPGRADE, Action.RESIZE, Action.REPLACE)


def narrowed(plan: Plan, world: World, scope: Scope) -> Plan:
    """What is wrong with other machines becomes a warning, so that it fails no canary."""
    if scope.is_whole or plan.partial:
        return plan
    is_chosen = _chooser(world, scope)
    servers = {pool.name for pool in plan.cluster.control_plane_pools}
    all_servers = scope.names is None and bool(servers) and servers <= scope.pools
    builds = any(
        operation.kind in (Kind.CREATE, Kind.PREPARE, Kind.UPGRADE_KUBELET)
        for step in filter(is_chosen, plan.steps)
        for operation in step.operations
    )

    def is_wanted(step: Step) -> bool:
        return (is_chosen(step) if step.machine else all_servers) or (builds and _clears_the_way(plan, world, step))

    part = select(plan, is_wanted, may_bring=lambda step: True)
    about = {*(scope.names or ()), *scope.pools, *(step.machine for step in part.steps)}
    about |= {name for name, node in world.nodes.items() if scope.takes(name, node.pool)}
    about |= {name for name, found in world.machines.items() if scope.takes(name, found.spec.pool.name)}
    others = [text for text in plan.problems if about.isdisjoint(re.findall(r"[a-z0-9]+(?:[.-]+[a-z0-9]+)*", text))]
    taken = set(map(id, part.steps))
    left = some([step.title for step in plan.steps if id(step) not in taken])
    return dataclasses.replace(
        part,
        problems=[text for text in plan.problems if text not in others],
        warnings=[*plan.warnings, *others],
        left_out=left,
    )


def updates(plan: Plan, world: World, scope: Scope) -> Plan:
    """The job of node_upgrade: versions, sizes and images, and no count."""
    # No worker may get ahead of the control plane, so that always comes along with a pool.
    pools = scope.pools | {step.pool for step in plan.steps if scope.pools and _is_server(plan, world, step)}
    is_chosen = _chooser(world, dataclasses.replace(scope, pools=pools))

    def is_update(step: Step) -> bool:
        chosen = is_chosen(step) if step.machine else scope.names != frozenset()
        return chosen and (step.action in _UPDATES or step.rollout)

    def may_bring(step: Step) -> bool:
        return step.rollout or step.action in (*_UPDATES, Action.START, Action.CONFIGURE)

    busy = any(is_update(step) and step.action is not Action.TIDY for step in plan.steps)
    return select(plan, lambda s: is_update(s) or (busy and _clears_the_way(plan, world, s)), may_bring=may_bring)


def _chooser(world: World, scope: Scope) -> Callable[[Step], bool]:
    """The machine that takes a named one's place belongs to it."""
    partners = {name: entry.partner for name, entry in world.journal.arrivals.items() if entry.partner}
    return lambda step: any(scope.takes(name, step.pool) for name in (step.machine, partners.get(step.machine)) if name)


def _clears_the_way(plan: Plan, world: World, step: Step) -> bool:
    """No operation names these as its predecessors, but an earlier stage has them."""
    starts = step.action is Action.START and _is_server(plan, world, step)
    fronts = any(operation.kind is Kind.SET_FRONT for operation in step.operations)
    return starts or (step.action in (Action.REMOVE_MEMBER, Action.CONFIGURE_CLUSTER, Action.BACK_UP) and not fronts)


def _is_server(plan: Plan, world: World, step: Step) -> bool:
    pool = plan.cluster.pool(step.pool)
    return pool.is_control_plane if pool else world.is_control_plane(step.machine)
