"""Plans as lines of text."""

from __future__ import annotations

from collections.abc import Sequence

from .operation import Gate, Operation
from .plan import REMOVALS, Action, Plan, Step

ALIKE = 5


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def table(steps: Sequence[Step]) -> list[str]:
    """A line for each step; many alike share one, unless they destroy something."""
    groups: dict[object, list[Step]] = {}
    for step in steps:
        groups.setdefault(_kind_of(step), []).append(step)
    rows = []
    for step in steps:
        group = groups[_kind_of(step)]
        crowd = len(group) > ALIKE
        if not crowd or step is group[0]:
            name = (step.machine or "(cluster)") + (f" and {len(group) - 1} more" if crowd else "")
            rows += [(step.word, name, step.reason), *(("", "", line) for line in step.details)]
    return columns([("ACTION", "MACHINE", "REASON"), *rows]) if rows else []


def _kind_of(step: Step) -> object:
    destroys = step.loss or step.action in (*REMOVALS, Action.REPLACE)
    return id(step) if destroys else (step.action, step.pool, step.reason, *step.details)


def summary(plan: Plan) -> list[str]:
    """All that a person needs to approve it."""
    needs = [f"Needs machinist_confirm: it {reason}" for reason in plan.approvals]
    left = [f"Left out by names or pools: {plan.left_out}"] * bool(plan.left_out)
    rest = [*plan.places, *plan.notes, *left, f"Digest: {plan.digest}", *needs]
    return [*table(plan.steps), *(rest if plan.operations else [])]


def operation_lines(plan: Plan) -> list[str]:
    """Each step with its operations, for --diff."""
    lines, shown = [], set[str]()
    for step in plan.steps:
        lines.append(f"{step.word} {step.machine or '(cluster)'}: {step.reason}")
        lines += [_line(operation) for operation in step.operations]
        shown.update(operation.id for operation in step.operations)
    closing = [_line(operation) for operation in plan.operations if operation.id not in shown]
    return [*lines, *(["at the end:", *closing] if closing else [])]


def as_declared(plan: Plan) -> str:
    """For a plan without steps."""
    cluster = plan.cluster
    if plan.left_out:
        return f"Those machines of {cluster.name} are as declared. Left out by names or pools: {plan.left_out}."
    counts = {"control plane": 0, "worker": 0, "machine": 0}
    for pool in cluster.pools:
        counts["control plane" if pool.is_control_plane else "worker" if pool.makes_nodes else "machine"] += pool.count
    size = " and ".join(f"{count} {kind}{'s' * (count != 1)}" for kind, count in counts.items() if count)
    versions = sorted(
        {pool.kubernetes_version for pool in cluster.pools if pool.makes_nodes and pool.kubernetes_version}
    )
    version = f", Kubernetes {' and '.join(map(str, versions))}" if versions else ""
    return f"{cluster.name} is as declared: {size or 'no machines'}{version}."


def nothing_to_tear_down(plan: Plan) -> list[str]:
    return [f"{plan.cluster.name} has nothing to tear down.", *plan.places]


def _line(operation: Operation) -> str:
    notes = [f"{key}={value}" for key, value in operation.arguments.items() if value not in ("", [], None)]
    notes += [f"on up to {len(operation.others)} workers"] * bool(operation.others)
    notes += [f"gate={operation.gate}"] * (operation.gate is not Gate.NONE)
    notes += [f"[{budget.name}: {budget.size} at once]" for budget in operation.budgets if budget.size]
    notes += ["(if that did not help)"] * bool(operation.unless_helped) + ["(after a failure)"] * bool(operation.undoes)
    return " ".join(["   ", operation.kind, *filter(None, [operation.machine]), *notes])
