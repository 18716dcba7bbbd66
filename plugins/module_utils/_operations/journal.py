"""Operations that only write the journal."""

from __future__ import annotations

from .._model.journal import ARRIVAL, MACHINE, Entry, Work
from .._plan.operation import Kind, Operation, Pause
from .._run.context import RunContext
from .._run.gates import owned
from .._run.handler import Handler, Verdict
from .records import note_hosts


def is_the_planned_machine(context: RunContext, operation: Operation) -> Verdict:
    """No successor is made for a machine that could not be destroyed."""
    if "replaces" in operation.arguments:
        owned(context, operation)
    return Verdict.READY


def begin(context: RunContext, operation: Operation) -> None:
    """The arrival of `successor`, and with `target` that the machine goes only after it."""
    name, arguments, found = operation.machine, operation.arguments, context.machines.get(operation.machine)
    uid, successor = found.machine.uid if found else "", arguments["successor"]
    partner = name if "replaces" in arguments else ""
    arrival = Entry(work=Work.ARRIVE, pool=operation.pool, partner=partner, uid=uid, pauses=arguments["pauses"])
    entries = {ARRIVAL + successor: arrival}
    if found and "target" in arguments:
        entries[MACHINE + name] = Entry(
            work=Work.REPLACE,
            pool=operation.pool,
            uid=uid,
            partner=successor,
            target=arguments["target"],
            volumes=arguments.get("volumes", ()),
        )
    context.journal.write(entries)


def count_try(context: RunContext, operation: Operation) -> None:
    kind, name = operation.arguments["key"], operation.machine
    entry = context.journal.entry(kind, name)
    if entry:
        context.journal.amend(kind, name, tries=entry.tries + 1)


def close(context: RunContext, operation: Operation) -> None:
    """A given host that has left the declaration and the cluster is no longer noted."""
    kind, name = operation.arguments["key"], operation.machine
    declared = any(name in pool.hosts_by_name for pool in context.cluster.pools)
    left = kind == MACHINE and not (declared or "void" in operation.arguments)
    context.journal.write({kind + name: None}, {name: None} if left else {})


def note(context: RunContext, operation: Operation) -> None:
    context.session.begin(context.cluster.name, "noting how its hosts are reached")
    note_hosts(context, (context.machines[name] for name in operation.arguments["note"] if name in context.machines))
    context.journal.write(hosts=dict.fromkeys(operation.arguments["drop"]))


def pass_pause(context: RunContext, operation: Operation) -> None:
    point = operation.arguments["point"]
    kind = ARRIVAL if point == Pause.AFTER_JOIN else MACHINE
    if entry := context.journal.entry(kind, operation.machine):
        context.journal.amend(kind, operation.machine, passed=sorted({*entry.passed, point}))


HANDLERS = {
    Kind.BEGIN: Handler(check=is_the_planned_machine, act=begin),
    Kind.COUNT_TRY: Handler(act=count_try),
    Kind.CLOSE: Handler(act=close),
    Kind.NOTE_HOSTS: Handler(act=note),
    Kind.PAUSE: Handler(act=pass_pause),
}
