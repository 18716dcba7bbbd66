"""The user's scripts around a node's update and its removal."""

from __future__ import annotations

from .._base.errors import Denied, Unanswered, Unreachable
from .._host.script import Job, Script
from .._model.digest import digest
from .._model.phases import Moment, Reason
from .._model.sections import Hook
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler
from .visit import visit


def run_hook(context: RunContext, operation: Operation) -> None:
    """Once in a run. A dead machine must not be kept from going by a script that it cannot run."""
    moment, when, name = operation.arguments["of"], operation.arguments["when"], operation.machine
    found, node = context.machines.get(name), context.planned.nodes.get(name)
    if found is None:
        return
    lives = not found.is_down and (node.alive if node else found.machine.ready)
    needed = moment == Moment.UPGRADE or lives
    silent = f"it did not let us in, so its {moment} hooks did not run."
    if found.is_down and not needed:
        context.warn(name, silent)
        return
    hook = Hook(**{when: getattr(found.spec.pool.hooks[moment], when)})
    failure = Reason.FAILED_UPDATE if moment == Moment.UPGRADE else Reason.FAILED_DELETE
    job = Job(
        digest((context.session.run_id, hook, context.session.declared.target_of(found.spec.pool))), hook, failure
    )
    try:
        with visit(context, operation, failure, patient=needed) as host:
            if host.probe.joined:
                host.run(Script(f"{when}_{moment}", "", job=job))
    except (Denied, Unanswered, Unreachable):
        if needed:
            raise
        context.warn(name, silent)


HANDLERS = {Kind.HOOK: Handler(act=run_hook)}
