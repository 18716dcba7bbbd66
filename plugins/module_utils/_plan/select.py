"""Narrowing a plan. A part never holds an operation that the whole lacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection

from .._model.naming import some
from .plan import Plan, Step

Choice = Callable[[Step], bool]


def select(plan: Plan, wanted: Choice, *, may_bring: Choice = lambda step: False, way_out: str = "") -> Plan:
    """The wanted steps, and those that they depend on. Where one of those may not be brought, the part is `unmet`."""
    owners = {operation.id: index for index, step in enumerate(plan.steps) for operation in step.operations}
    pending = [index for index, step in enumerate(plan.steps) if wanted(step)]
    chosen, unmet = set(pending), set[int]()
    while pending:
        operations = plan.steps[pending.pop()].operations
        for index in {owners[before] for operation in operations for before in operation.predecessors} - chosen:
            if may_bring(plan.steps[index]):
                chosen.add(index)
                pending.append(index)
            else:
                unmet.add(index)
    needed = some([plan.steps[index].title for index in sorted(unmet)])
    return dataclasses.replace(
        plan,
        steps=[plan.steps[index] for index in sorted(chosen)],
        whole=plan,
        unmet=f"This must wait for other steps: {needed}. {way_out or 'Run provision.'}" if unmet else "",
    )


def within(plan: Plan, approved: Collection[str]) -> Plan:
    """For a run that goes on after a pause: the steps that were approved whole, and depend on no others.

    They are taken from the whole plan, as a selection no longer depends on the last of what it once brought along.
    """
    steps = [
        step for step in (plan.whole or plan).steps if all(operation.id in approved for operation in step.operations)
    ]
    while True:
        present = {operation.id for step in steps for operation in step.operations}
        kept = [step for step in steps if all(present.issuperset(op.predecessors) for op in step.operations)]
        if len(kept) == len(steps):
            break
        steps = kept
    taken = set(map(id, steps))
    left = some([step.title for step in plan.steps if id(step) not in taken])
    closing = [operation for operation in plan.closing if operation.id in approved]
    return dataclasses.replace(plan, steps=steps, closing=closing, whole=plan.whole or plan, unapproved=left)
