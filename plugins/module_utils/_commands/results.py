"""Plans and machines as results of a task."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.call import ModuleResult
from .._model.machine import Address, State
from .._model.node import Node
from .._model.phases import Condition, Phase
from .._model.update import HOOKS
from .._model.world import FoundMachine
from .._plan.plan import Action
from .._plan.tables import columns, operation_lines, summary, table
from .flow import Report


def result_of(
    report: Report,
    *,
    warnings: Sequence[str] = (),
    with_problems: bool = True,
    changed: bool | None = None,
    **more: Any,
) -> ModuleResult:
    plan, steps = report.plan, report.steps
    results = {
        "steps": [step.result() for step in steps],
        "table": table(steps),
        "summary": summary(plan),
        "operations": [operation.result() for operation in plan.operations],
        "digest": plan.digest,
        "needs_confirmation": plan.approvals,
    }
    return ModuleResult(
        changed=any(step.operations for step in steps) if changed is None else changed,
        results=results | more,
        diff={"prepared": "\n".join(operation_lines(plan)) + "\n"} if plan.operations else None,
        warnings=[*plan.warnings, *(plan.problems if with_problems else ()), *report.warnings, *warnings],
        shown=more.get("timing_table", ()) if report.announced else more.get("summary", summary(plan)),
    )


def names_in(report: Report, *actions: Action) -> list[str]:
    return list(dict.fromkeys(step.machine for step in report.steps if step.machine and step.action in actions))


def timings_of(timings: Mapping[str, Mapping[str, float]], table_key: str) -> dict[str, Any]:
    rounded = {name: {phase: round(seconds, 1) for phase, seconds in timings[name].items()} for name in sorted(timings)}
    phases = [name for name in ("ssh", *Phase, "cluster") if any(name in seconds for seconds in rounded.values())]
    rows = [
        [name, *(f"{seconds[p]:.0f}s" if p in seconds else "-" for p in phases), f"{sum(seconds.values()):.0f}s"]
        for name, seconds in rounded.items()
    ]
    lines = columns([["MACHINE", *(phase.upper() for phase in phases), "TOTAL"], *rows]) if rows else []
    return {"timings": rounded, table_key: lines}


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
        record = node.record if node else None
        conditions = {phase: record.condition(phase) for phase in record.conditions if phase != HOOKS} if record else {}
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
        "node": node and _node(node),
    }


def _node(node: Node) -> dict[str, Any]:
    return {
        "version": str(node.version or ""),
        "ready": node.ready,
        "message": node.readiness.message,
        "conditions": sorted(node.conditions.keys() - {"Ready"}),
        "cordoned": node.unschedulable,
        "cordoned_for": node.cordon or "",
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
        "node": None,
    }
