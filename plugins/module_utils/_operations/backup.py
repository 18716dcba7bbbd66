"""Operations that look after etcd's data: taking a backup, and giving its free space back."""

from __future__ import annotations

import contextlib
import dataclasses
import time

from .._base.errors import MachinistError, Refused, Stale
from .._base.waiting import NotYet
from .._host.etcd import Etcd
from .._host.holding import declared_quota, read_files, read_holding
from .._host.shell import Shell
from .._model.quorum import NO_SPACE
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.gates import member_of
from .._run.handler import Handler


def preflight(context: RunContext, operation: Operation) -> None:
    context.session.backups.require_writable()


def back_up(context: RunContext, operation: Operation) -> None:
    """From its machine, or else from the control plane in use. The Lease keeps the keys from changing meanwhile."""
    session = context.session
    if operation.machine:
        with contextlib.closing(session.logins.reach(context.found(operation))[1]) as shell:
            _take(context, shell, operation.machine, operation.arguments["before"])
    else:
        server = session.api.control_plane
        _take(context, server.shell, server.found.name, operation.arguments["before"])


def _take(context: RunContext, shell: Shell, name: str, before: str) -> None:
    session = context.session
    held = read_holding(shell, session.cluster, name, control_plane=True)
    if not (held.origin and held.status):
        raise Refused(f"etcd on {name} does not answer, or that machine lacks kubeadm's files.")
    if not (before or held.status.has_leader):
        raise Refused(f"etcd on {name} has no leader, so its data may be stale.")
    origin, files = dataclasses.replace(held.origin, taken=time.time()), read_files(shell, session.cluster, name)
    session.begin(name, f"taking a snapshot of {held.status.size >> 20} MiB")
    with session.progress.reminding(name, "the snapshot is still being taken"):
        size, snapshot = Etcd(shell).snapshot(session.cluster.timeouts.seconds("phase", session.fleet.slowness))
        location, pruned = session.backups.add(origin, files, size, snapshot, before=before)
    session.progress.say(session.cluster.name, f"backed up to {location}")
    context.archives += [location, *pruned]


def compact(context: RunContext, operation: Operation) -> None:
    """The API server does so every five minutes, unless etcd is full."""
    context.session.begin(context.cluster.name, "compacting etcd")
    context.session.api.ask("the compaction", lambda _: fresh.etcd(context.session).compact())


def defragment(context: RunContext, operation: Operation) -> None:
    session = context.session
    if (member := member_of(context, operation, fresh.members(session))) is None:
        raise Stale("etcd's members have changed.")
    session.begin(member.label, "defragmenting")
    with session.progress.reminding(member.label, "etcd is still defragmenting"):
        dataclasses.replace(fresh.etcd(session), seconds_per_call=session.api.patience).defragment(member)
    session.api.ask(
        "etcd", lambda _: fresh.etcd(session).status(member.client_url).has_leader or NotYet(), subject=member.label
    )


def disarm(context: RunContext, operation: Operation) -> None:
    session = context.session
    statuses = session.api.ask(
        "etcd's status", lambda _: [fresh.etcd(session).status(m.client_url) for m in fresh.members(session)]
    )
    for status in statuses:
        if status.size >= (quota := status.quota or declared_quota(session.cluster)):
            hint = "Its objects need that much. Raise --quota-backend-bytes in etcd's manifests and in the declaration."
            raise MachinistError(f"etcd still has {status.size >> 20} MiB, and may have {quota >> 20}.", hint=hint)
    session.begin(context.cluster.name, f"clearing the alarm {NO_SPACE}")
    for member in sorted({member for status in statuses for member, kind in status.alarms if kind == NO_SPACE}):
        session.api.ask("the alarm's end", lambda _, member=member: fresh.etcd(session).disarm(member))  # type: ignore[misc]


HANDLERS = {
    Kind.BACK_UP: Handler(preflight=preflight, act=back_up),
    Kind.COMPACT: Handler(act=compact),
    Kind.DEFRAGMENT: Handler(act=defragment),
    Kind.DISARM: Handler(act=disarm),
}
