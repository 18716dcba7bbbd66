"""What a task returns when its run has come to pauses: the machines at hand, and how to go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._model.world import FoundMachine, World
from .._plan.operation import Kind, Operation, Pause
from .flow import Report, Run
from .machine_inventory import inventory_of

_NOT_CARRIED = ("cluster", "credentials", "confirm", "passed")


def pause_results(run: Run, report: Report, module: str) -> dict[str, Any]:
    """`module` is the one that cluster_resume must call."""
    if not report.paused:
        return {"paused": [], "resume": None}
    session, operations = run.session, report.plan.operations
    here = {op.machine for op in report.paused if op.arguments["point"] != Pause.AFTER_REMOVE} & report.machines.keys()
    machines = {name: report.machines[name] for name in here}
    machines |= session.fleet.current(here, known=machines) if here else {}
    options = {key: value for key, value in run.options.items() if key not in _NOT_CARRIED}
    options |= {"run_id": session.run_id, "approved": run.approved or [operation.id for operation in operations]}
    ahead = {op.id for op in operations if op.kind is Kind.PAUSE} - {*(run.options.get("passed") or ())}
    return {
        "paused": [_described(report.world, machines, op, op.id, op.arguments["point"]) for op in report.paused],
        "paused_hosts": inventory_of(session, machines, report.world.nodes)["hosts"],
        "resume": {"module": module, "options": options, "pauses_left": len(ahead)},
    }


def after_teardown(run: Run, report: Report) -> dict[str, Any]:
    """No cluster is left to hold a pause, so the tasks for what has gone come once, and nothing goes on after them."""
    wanted = Pause.AFTER_REMOVE in run.pauses and not run.session.check_mode
    gone: Sequence[Operation] = [op for op in report.plan.operations if wanted and op.kind is Kind.DESTROY]
    return {"paused": [_described(report.world, {}, op, "", Pause.AFTER_REMOVE) for op in gone], "resume": None}


def _described(
    world: World, machines: Mapping[str, FoundMachine], operation: Operation, id: str, point: str
) -> dict[str, str]:
    name = operation.machine
    found = machines.get(name) or world.machines.get(name)
    host = found.spec.host if found else None
    addresses = [found.machine.internal_ip if found else "", *world.addresses_of(name), host.address if host else ""]
    pool = found.spec.pool if found else None
    return {
        "id": id,
        "point": str(point),
        "name": name,
        "host": name,
        "pool": operation.pool,
        "role": str(pool.role) if pool else "",
        "address": next(filter(None, addresses), ""),
    }
