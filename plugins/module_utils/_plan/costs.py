"""What each step of a plan loses or has to wait for, and what would refuse it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from .._model.journal import Work
from .._model.naming import some
from .._model.world import World
from .operation import Kind, Operation
from .plan import Plan, Step

MOST_SHOWN = 20


def with_costs(plan: Plan, world: World) -> Plan:
    if not (world.volumes or world.pods):
        return plan
    return dataclasses.replace(plan, steps=[_with_costs(step, world) for step in plan.steps])


def holds_volumes(world: World, name: str) -> str:
    """Why a run that nobody confirms must leave its disk alone; empty if there is no reason."""
    claims = some(world.volumes.get(name, ()))
    return f"It holds the local volumes of {claims}. To give them up, remove it with node_remove." * bool(claims)


def _with_costs(step: Step, world: World) -> Step:
    """A begun removal is not refused: its drain fails and gives it up, which is the way back from it."""
    certain = not step.begun and not any(operation.unless_helped for operation in step.operations)
    drained = [op.machine for op in step.operations if op.kind is Kind.DRAIN and op.arguments["work"] != Work.EVACUATE]
    refusals = [world.pods[name].refusal for name in drained if name in world.pods and certain]
    lines = [line for operation in step.operations for line in _lines(operation, world)]
    loses = any("volumes" in operation.arguments for operation in step.operations)
    claims = world.unapproved_volumes(step.machine) if step.begun else world.volumes.get(step.machine, ())
    return dataclasses.replace(
        step,
        details=[*step.details, *lines],
        refusal=step.refusal or next(filter(None, refusals), ""),
        loss=f"destroys the local volumes of {some(claims)} on {step.machine}" * bool(loses and claims),
    )


def _lines(operation: Operation, world: World) -> Iterator[str]:
    name, pods = operation.machine, world.pods.get(operation.machine)
    if operation.kind is Kind.DRAIN and pods and pods.waits:
        yield f"the drain of {name} will have to wait: {pods.waits}"
    if operation.kind not in (Kind.MARK, Kind.BEGIN) and (claims := operation.arguments.get("volumes")):
        yield f"LOST with {name}: the local volumes of {some(claims, MOST_SHOWN)}"
    if pods and pods.lost and operation.kind is Kind.DESTROY:
        yield f"LOST with {name}: the pods {some(pods.lost, MOST_SHOWN)}, which nothing will bring back"
