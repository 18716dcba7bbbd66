"""When a machine is unhealthy, and which repair comes first."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .machine import State
from .node import Node
from .sections import Health
from .world import FoundMachine, World


class Repair(Enum):
    START = auto()
    RESTART = auto()
    JOIN = auto()
    REPLACE = auto()


@dataclass(frozen=True)
class Diagnosis:
    repair: Repair
    reason: str


def diagnose(found: FoundMachine, health: Health, world: World) -> Diagnosis | None:
    machine, pool, node = found.machine, found.spec.pool, world.nodes.get(found.name)
    if machine.confirmed and (machine.terminal or machine.state is State.INCOMPLETE):
        return Diagnosis(Repair.REPLACE, machine.reason.rstrip(".") or "it will not run again")
    if machine.confirmed and machine.state is State.STOPPED:
        return Diagnosis(Repair.START, "it is off")
    if not pool.makes_nodes:
        return None
    if node is None:
        age = world.now - machine.created if machine.created else 0
        overdue = health.startup_timeout and age > health.startup_timeout
        return Diagnosis(Repair.JOIN, f"it has no Node after {age / 60:.0f} min") if overdue else None
    # A record alone, which its kubelet can write, does not make a live node blank.
    if world.is_stale(node) and (found.joined is False or not node.alive):
        return Diagnosis(Repair.JOIN, "it started with a blank disk")
    if trouble := node_trouble(node, health, world.now):
        return Diagnosis(Repair.RESTART, trouble)
    if pool.is_control_plane and node.complete and world.members is not None and not world.member_of(node.name):
        return Diagnosis(Repair.REPLACE, "it has no etcd member")
    return None


def at_once(health: Health) -> Health:
    """For a machine that was found unhealthy before: whatever is wrong counts, however short its time."""
    return Health(unready_after=0, startup_timeout=1, conditions=dict.fromkeys(health.conditions, 0))


def node_trouble(node: Node, health: Health, now: float) -> str:
    # A missing pod network is the cluster's trouble; no repair of a machine would mend it.
    if not node.alive and (age := max(0, now - node.readiness.since)) >= health.unready_after:
        return f"Ready has been {node.readiness.status} for {age:.0f} s"
    for name, seconds in health.conditions.items():
        condition = node.conditions.get(name)
        if condition and condition.status == "True" and (age := max(0, now - condition.since)) >= seconds:
            return f"{name} has been True for {age:.0f} s"
    return ""
