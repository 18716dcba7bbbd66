"""Telling what went wrong on which machines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.call import ModuleResult
from .._base.errors import LeaseLost, MachinistError
from .._model.naming import some
from .._plan.operation import Kind
from .._plan.plan import Action, Plan
from .._run.context import RunContext
from .._run.executor import Executor
from .._run.handler import Ending

DETAILED_FAILURES = 5
_ONLY_ON_SUCCESS = ("operations", "summary", "table", "tasks", "timings", "timing_table", "paused", "resume")
_ARRIVING = (Kind.CREATE, Kind.PREPARE, Kind.INIT, Kind.JOIN, Kind.AWAIT_JOIN, Kind.FINISH_JOIN)
_LEAVING = (Action.REMOVE, Action.REMOVE_FIRST, Action.REPLACE, Action.FORGET, Action.REMOVE_MEMBER)


def report_failures(context: RunContext, plan: Plan, executor: Executor) -> None:
    """As Events, and then by raising."""
    actions = {operation.id: step.action for step in plan.steps for operation in step.operations}
    failures, unfinished = [], set[str]()
    for operation in plan.operations:
        outcome, name = executor.outcomes.get(operation.id), operation.machine
        if outcome and isinstance(outcome.error, LeaseLost):
            raise outcome.error
        if outcome and outcome.error and executor.failed(operation):
            failures.append({**failure_of(name or context.cluster.name, outcome.error), "outcome": str(outcome.ending)})
            if name in context.uncordoned and "cordoned" in failures[-1]:
                failures[-1]["cordoned"] = False
            event = "FailedDelete" if actions.get(operation.id) in _LEAVING else "FailedUpdate"
            event = "FailedHealthCheck" if operation.arguments.get("repair") else event
            if name:
                context.report(name, "FailedCreate" if operation.kind in _ARRIVING else event, str(outcome.error))
        elif name and (outcome is None or outcome.ending is Ending.SKIPPED):
            unfinished.add(name)
    if failures:
        raise error_of(failures, sorted(unfinished - {failure["machine"] for failure in failures}))


def failure_of(name: str, error: MachinistError) -> dict[str, Any]:
    return {**error.details, "machine": name, "message": str(error)}


def error_of(failures: Sequence[Mapping[str, Any]], unfinished: Sequence[str] = ()) -> MachinistError:
    lines = [f"{f['machine']} failed in phase {f['phase']}: {f['message']}" for f in failures[:DETAILED_FAILURES]]
    if rest := [failure["machine"] for failure in failures[DETAILED_FAILURES:]]:
        lines.append(f"Also failed: {some(rest, 50)}; see `failures`.")
    if unfinished:
        lines.append(f"Left unfinished: {some(unfinished)}.")
    return MachinistError("\n".join(lines), details={"failures": list(failures)})


def require_no_problems(problems: Sequence[str], result: ModuleResult) -> None:
    """All that could be done has been. The task fails, so that nobody takes the cluster for sound."""
    if problems:
        more = [f"There are {len(problems) - 10} more; see `problems`."] * (len(problems) > 10)
        done = {key: value for key, value in result.results.items() if key not in _ONLY_ON_SUCCESS}
        error = MachinistError("\n".join([*problems[:10], *more]), details={**done, "problems": list(problems)})
        error.shown = [line for line in result.shown if not line.endswith(tuple(problems))]
        raise error
