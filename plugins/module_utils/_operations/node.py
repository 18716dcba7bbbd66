"""Operations on a Node: taking it out of service, and putting it back or deleting it."""

from __future__ import annotations

import dataclasses
from functools import partial

from .._base.errors import Refused, Stale, TimedOut
from .._kube.cordon import node_path, uncordon
from .._kube.drain.model import DrainOptions
from .._kube.drain.node import drain
from .._kube.kured import require_kured_idle
from .._kube.nodes import delete_node, set_activity
from .._model.journal import MACHINE, Entry, Work
from .._model.node import INSTANCE_TYPE_LABEL, Activity, Node, label_changes
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.gates import member_of, owned
from .._run.handler import Handler, Verdict
from .records import note_hosts, write_record

_ACTIVITIES = {
    Work.REMOVE: Activity.REMOVING,
    Work.UPDATE: Activity.UPGRADING,
    Work.SETTINGS: Activity.UPGRADING,
    Work.NETWORK: Activity.UPGRADING,
    Work.EVACUATE: Activity.EVACUATING,
    Work.REBOOT: Activity.REBOOTING,
}


def may_be_marked(context: RunContext, operation: Operation) -> Verdict:
    """Nothing is begun that could not be finished: the machine is the one in the plan, or is still gone."""
    name, planned = operation.machine, context.planned
    node = context.node(operation)
    if operation.arguments["work"] == Work.REBOOT:
        context.session.api.ask("kured's lock", require_kured_idle)
    if operation.arguments.get("forget"):
        return Verdict.READY
    was_there = name in planned.machines or name in planned.hearsay
    found = owned(context, operation) if was_there else None
    if operation.arguments["work"] != Work.REMOVE and found is None:
        raise Stale(f"{name} is gone.")
    # The Node of a host that an earlier run has just reset is Ready for a while yet.
    begun = was_there and (entry := planned.work_on(name)) and entry.work is Work.REMOVE
    if found is None and node and node.alive and not begun and (was_there or not planned.nodes[name].alive):
        raise Stale(f"Node {name} is Ready, and its machine is not found.")
    return Verdict.READY


def mark(context: RunContext, operation: Operation) -> None:
    """The journal comes first: from here on a later run finishes the work."""
    session, name, work = context.session, operation.machine, Work(operation.arguments["work"])
    found, node = context.machines.get(name), context.node(operation)
    found = None if operation.arguments.get("forget") else found
    entry = context.journal.entry(MACHINE, name)
    if not (entry and entry.work is work and context.planned.work_on(name)):
        entry = Entry(work=work)
    entry = dataclasses.replace(
        entry,
        pool=operation.pool,
        uid=found.machine.uid if found else entry.uid,
        node_uid=node.uid if node else "",
        place=list(found.place) if found else entry.place,
        pauses=sorted({*entry.pauses, *operation.arguments["pauses"]}),
        volumes=operation.arguments.get("volumes", ()),
        deadline=entry.deadline or (_evacuation_deadline(context, node) if work is Work.EVACUATE else 0),
    )
    session.begin(
        name,
        {Work.REMOVE: "leaving the cluster", Work.OFF: "to stay off", Work.RENEW: "its renewal begins"}.get(
            work, f"{work} begins"
        ),
    )
    if found and name in context.planned.hearsay:
        note_hosts(context, [found])
    context.journal.write({MACHINE + name: None if operation.arguments.get("forget") else entry})
    if node and work in _ACTIVITIES:
        _set_activity(context, name, _ACTIVITIES[work])


def _evacuation_deadline(context: RunContext, node: Node | None) -> float:
    latest = context.session.api.client.now() + context.cluster.timeouts.evacuation
    return min(latest, node.evacuation_deadline or latest) if node else latest


def needs_drain(context: RunContext, operation: Operation) -> Verdict:
    """A control plane without its etcd member no longer hears of evictions."""
    if context.node(operation) is None:
        return Verdict.DONE
    return (
        Verdict.DONE
        if operation.arguments["work"] == Work.REMOVE and _has_left_etcd(context, operation)
        else Verdict.READY
    )


def _has_left_etcd(context: RunContext, operation: Operation) -> bool:
    in_etcd = context.is_control_plane(operation) and not context.cluster.join
    return in_etcd and member_of(context, operation, fresh.members(context.session)) is None


def drain_node(context: RunContext, operation: Operation) -> None:
    settings = dict(operation.arguments)
    work = Work(settings.pop("work"))
    options = DrainOptions(**{**settings, "timeout": max(settings["timeout"], 1)})
    if work is not Work.EVACUATE:
        _drain(context, operation.machine, work, options)
        return
    # The host's own drain is stuck until the machine goes, so nothing may hold it past the deadline.
    entry = context.journal.entry(MACHINE, operation.machine)
    left = (entry.deadline if entry else 0) - context.session.api.client.now()
    try:
        _drain(context, operation.machine, work, dataclasses.replace(options, timeout=max(1, left), patient=True))
    except (TimedOut, Refused) as error:
        context.session.lease.confirm()
        context.session.progress.say(operation.machine, f"goes undrained: {error}")
        context.report(operation.machine, "FailedDrain", str(error))


def _drain(context: RunContext, name: str, work: Work, options: DrainOptions) -> None:
    session = context.session
    session.api.ask(
        "the drain",
        lambda client: drain(client, name, options, session.progress, purpose=_ACTIVITIES[work]),
        subject=name,
    )


def release(context: RunContext, operation: Operation) -> None:
    name, node = operation.machine, context.node(operation)
    context.session.begin(name, "back in service")
    if node:
        return_to_service(context, node)
    if "hinted" not in operation.arguments:
        if node:
            _follow_size(context, operation, node)
        context.journal.write({MACHINE + name: None})
        repair = operation.arguments.get("repaired_by")
        context.report(name, "Updated", f"Repaired by {repair}." if repair else f"Machine {name} is back in service.")


def return_to_service(context: RunContext, node: Node) -> None:
    _lift_cordon(context, node)
    if node.activity:
        _set_activity(context, node.name, None)


def _follow_size(context: RunContext, operation: Operation, node: Node) -> None:
    wanted = label_changes(node, context.cluster, context.pool(operation), context.found(operation).machine)
    if INSTANCE_TYPE_LABEL in wanted:
        patch = {"metadata": {"labels": {INSTANCE_TYPE_LABEL: wanted[INSTANCE_TYPE_LABEL]}}}
        context.session.api.ask("the Node", lambda client: client.patch(node_path(node.name), patch), subject=node.name)


def may_be_abandoned(context: RunContext, operation: Operation) -> Verdict:
    """There is no way back for a control plane whose member has gone."""
    entry = context.journal.entry(MACHINE, operation.machine)
    if entry is None or entry.work != operation.arguments["work"]:
        return Verdict.DONE
    return Verdict.DONE if entry.work is Work.REMOVE and _has_left_etcd(context, operation) else Verdict.READY


def abandon(context: RunContext, operation: Operation) -> None:
    """Our cordon never stays after a failure. A removal is given up; other work is left for the next run."""
    name, node = operation.machine, context.node(operation)
    if node:
        _lift_cordon(context, node)
    if operation.arguments["work"] == Work.REMOVE:
        if node:
            _set_activity(context, name, None)
        context.journal.write({MACHINE + name: None})


def label(context: RunContext, operation: Operation) -> None:
    node = context.node(operation)
    if not (node and node.record):
        raise Stale(f"Node {operation.machine} or its record is gone.")
    context.session.begin(node.name, "setting labels, annotations and taints")
    write_record(context, context.found(operation), node.record)
    context.report(node.name, "Updated", "Labels and taints follow the pool.")


def delete(context: RunContext, operation: Operation) -> None:
    name, node = operation.machine, context.node(operation)
    if node and "unjoined" in operation.arguments and node.complete and not context.found(operation).has_outlived(node):
        raise Stale(f"{name} has finished its join.")
    if node:
        context.session.begin(name, "deleting its Node")
        context.report(
            name, "Deleted", f"Machine {name} was {'forgotten' if operation.arguments.get('forget') else 'removed'}."
        )
        context.session.api.ask("the Node's end", partial(delete_node, node=node), subject=name)
    context.expect_new_node(name)


def _lift_cordon(context: RunContext, node: Node) -> None:
    """Neither somebody else's, nor that of node_drain."""
    if node.cordon in set(Activity):
        lift = partial(uncordon, name=node.name, only_ours=True, purpose=node.cordon)
        context.session.api.ask("the uncordon", lift, subject=node.name)
        context.uncordoned.add(node.name)


def _set_activity(context: RunContext, name: str, activity: Activity | None) -> None:
    context.session.api.ask("the Node", lambda client: set_activity(client, name, activity), subject=name)


HANDLERS = {
    Kind.MARK: Handler(check=may_be_marked, act=mark),
    Kind.DRAIN: Handler(check=needs_drain, act=drain_node),
    Kind.RELEASE: Handler(act=release),
    Kind.ABANDON: Handler(check=may_be_abandoned, act=abandon),
    Kind.LABEL: Handler(act=label),
    Kind.DELETE_NODE: Handler(act=delete),
}
