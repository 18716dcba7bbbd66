"""Which machines are unhealthy, and the first repair that each gets."""

from __future__ import annotations

from collections.abc import Iterator

from .._errors import Refused
from .declaration import Declaration
from .machine import State
from .node import Activity, Node
from .plan import Action, Plan, Step, some
from .sections import Health, Limits
from .spec import PoolSpec
from .unchangeable import check_unchangeable
from .world import ApiState, FoundMachine, World


def remediation_plan(declared: Declaration, world: World, now: float) -> Plan:
    check_unchangeable(declared, world)
    cluster = declared.cluster
    if world.api not in (ApiState.UP, ApiState.UNUSED):
        # Without the API no machine can be judged. Switching a control plane on is the one repair that needs none.
        steps = [
            Step(Action.START, found.name, pool.name, "it is off, and the API does not answer")
            for found in world.machines.values()
            if (pool := cluster.pool(found.spec.pool.name)) and pool.is_control_plane and pool.remediation != "none"
            if found.machine.state is State.STOPPED and found.machine.confirmed and not found.machine.terminal
        ]
        if not steps:
            cause = world.problem or "There is no cluster."
            raise Refused(f"Nothing was repaired, as the cluster cannot be read. {cause}")
        return Plan(cluster, steps, partial=True)
    steps, warnings = [], []
    unhealthy = []
    for pool in cluster.pools:
        for step in _diagnose_pool(pool, cluster.health, world, now):
            if step.action is not Action.EVACUATE and not step.begun:
                unhealthy.append(step.machine or f"a missing machine of pool {pool.name}")
            if _allowed(step, pool):
                steps.append(step)
            else:
                warnings.append(
                    f"{step.machine or pool.name} is not repaired (remediation: {pool.remediation}): {step.reason}."
                )
    total, limit = sum(pool.count for pool in cluster.pools), cluster.limits.max_unhealthy
    allowed = max(limit.of(total), 1) if limit == Limits().max_unhealthy else limit.of(total)
    if len(unhealthy) > allowed:
        raise Refused(
            f"Nothing was repaired: {len(unhealthy)} of {total} machines are unhealthy ({some(unhealthy)}), "
            f"and limits.max_unhealthy ({limit}) allows {allowed}.",
            hint="So many at once point to a cause that they share. Mend that, or raise the limit.",
            details={"unhealthy": unhealthy},
        )
    return Plan(cluster, Plan.ordered(steps), warnings)


def _allowed(step: Step, pool: PoolSpec) -> bool:
    if step.begun or step.action is Action.EVACUATE:
        return True
    return pool.remediation == "replace" or (
        pool.remediation == "restart" and step.action not in (Action.REPLACE, Action.CREATE)
    )


def _diagnose_pool(pool: PoolSpec, health: Health, world: World, now: float) -> Iterator[Step]:
    machines = [found for found in world.machines.values() if found.spec.pool.name == pool.name]
    alone = [node for node in world.nodes.values() if node.pool == pool.name and node.name not in world.machines]
    for found in machines:
        node = world.nodes.get(found.name)
        if found.spec.host and found.name not in pool.hosts_by_name:
            continue
        if (node and node.activity == Activity.REMOVING) or found.machine.state is State.DELETING:
            yield Step(Action.REPLACE, found.name, pool.name, "an earlier run began to remove it", begun=True)
        elif diagnosis := diagnose(found, health, world, now):
            yield Step(diagnosis[0], found.name, pool.name, diagnosis[1], found.machine.uid)
    for node in alone:
        listed = node.record is None or (node.record.backend, node.record.location) in world.listed
        if listed and (not node.alive or node.activity == Activity.REMOVING):
            begun = node.activity == Activity.REMOVING
            yield Step(Action.REPLACE, node.name, pool.name, "its machine is gone", node.uid, begun=begun)
    for _ in range(pool.count - len(machines) - len(alone)):
        yield Step(Action.CREATE, "", pool.name, f"pool {pool.name} has {len(machines) + len(alone)} of {pool.count}")


def diagnose(found: FoundMachine, health: Health, world: World, now: float) -> tuple[Action, str] | None:
    machine, pool, node = found.machine, found.spec.pool, world.nodes.get(found.name)
    if machine.evacuating or (node and node.activity == Activity.EVACUATING):
        return Action.EVACUATE, "its host asks it to leave" if machine.evacuating else "it has left its host"
    if machine.confirmed and (machine.terminal or machine.state is State.INCOMPLETE):
        return Action.REPLACE, machine.reason.rstrip(".") or "it will not run again"
    if machine.confirmed and machine.state is State.STOPPED:
        return Action.START, "it is off"
    if not pool.makes_nodes:
        return None
    if node is None:
        age = now - machine.created if machine.created else 0
        overdue = health.startup_timeout and age > health.startup_timeout
        return (Action.JOIN, f"it has no Node after {age / 60:.0f} min") if overdue else None
    if world.is_stale(node):
        return Action.JOIN, "it started with a blank disk"
    if trouble := _node_trouble(node, health, now):
        return Action.RESTART, trouble
    if pool.is_control_plane and node.complete and world.members is not None and not world.member_of(node.name):
        return Action.REPLACE, "it has no etcd member"
    return None


def _node_trouble(node: Node, health: Health, now: float) -> str:
    # A missing pod network is the cluster's trouble; no repair of a machine would mend it.
    if not node.alive and now - node.readiness.since >= health.unready_after:
        return f"Ready has been {node.readiness.status} for {now - node.readiness.since:.0f} s"
    for name, seconds in health.conditions.items():
        condition = node.conditions.get(name)
        if condition and condition.status == "True" and now - condition.since >= seconds:
            return f"{name} has been True for {now - condition.since:.0f} s"
    return ""
