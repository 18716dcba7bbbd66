"""Plans and machines as results of a task."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .._call import ModuleResult
from .._model.machine import Address, State
from .._model.node import Node
from .._model.phases import Condition
from .._model.plan import Step, table
from .._model.world import FoundMachine


def outcome_of(
    steps: Sequence[Step], *, warnings: Sequence[str] = (), changed: bool | None = None, **results: Any
) -> ModuleResult:
    return ModuleResult(
        changed=bool(steps) if changed is None else changed,
        results={"steps": [step.result() for step in steps], "table": table(steps), **results},
        diff={"prepared": "\n".join(table(steps)) + "\n"} if steps else None,
        warnings=warnings,
    )


def describe(
    found: FoundMachine,
    node: Node | None = None,
    *,
    bootstrapped: bool | None = None,
    conditions: Mapping[str, Condition] | None = None,
) -> dict[str, Any]:
    machine, pool = found.machine, found.spec.pool
    addresses = list(machine.addresses)
    if node and node.address and not machine.internal_ip:
        addresses.insert(0, Address("InternalIP", node.address))
    if conditions is None:
        conditions = (
            {phase: node.record.condition(phase) for phase in node.record.conditions} if node and node.record else {}
        )
    return {
        **absent(found.name, pool.name, str(pool.role), pool.backend),
        "exists": True if machine.confirmed else None,
        "state": str(machine.state),
        "ready": machine.ready,
        "shutdown": None if machine.state is State.UNKNOWN else machine.state is State.STOPPED,
        "terminal": machine.terminal,
        "reason": machine.reason,
        "addresses": [dataclasses.asdict(address) for address in addresses],
        "instance_type": machine.instance_type,
        "cpus": machine.cpus,
        "memory": machine.memory,
        "disk": machine.disk,
        "provider_id": machine.provider_id or None,
        "zone": machine.zone,
        "region": machine.region,
        "bootstrapped": bootstrapped,
        "conditions": [condition.result(phase) for phase, condition in conditions.items()],
        "drift": [dataclasses.asdict(drift) for drift in found.drift],
        "details": dict(machine.details),
    }


def absent(name: str, pool: str, role: str, backend: str) -> dict[str, Any]:
    return {
        "name": name,
        "pool": pool,
        "role": role,
        "backend": backend,
        "exists": False,
        "state": "absent",
        "ready": False,
        "shutdown": True,
        "terminal": False,
        "reason": "",
        "addresses": [],
        "instance_type": "",
        "cpus": None,
        "memory": None,
        "disk": None,
        "provider_id": None,
        "zone": "",
        "region": "",
        "bootstrapped": False,
        "conditions": [],
        "drift": [],
        "details": {},
    }
