"""Removing an etcd member, always through a control plane that stays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._base.errors import LeaseLost, Refused, Stale
from .._base.waiting import NotYet
from .._host.etcd import Etcd
from .._model.phases import Reason
from .._model.quorum import Member, check_removal
from .._observe import fresh
from .._plan.operation import Gate, Kind, Operation
from .._run.context import RunContext
from .._run.gates import member_of, pass_gate
from .._run.handler import Handler, Verdict
from .visit import visit


def is_a_member(context: RunContext, operation: Operation) -> Verdict:
    """A member that the plan found stale must still be so."""
    stale, found = "member" in operation.arguments, context.machines.get(operation.machine)
    if stale and found and found.machine.ready:
        # A killed run's kubeadm may still be at work there, and may yet succeed.
        with visit(context, operation, Reason.FAILED_DELETE) as host:
            if host.probe.joined:
                return Verdict.DONE
    member = member_of(context, operation, fresh.members(context.session))
    if stale and member and member.serves:
        raise Stale(f"The etcd member {member.label} serves again.")
    return Verdict.READY if member else Verdict.DONE


def leave(context: RunContext, operation: Operation) -> None:
    if "member" not in operation.arguments and (found := context.machines.get(operation.machine)):
        context.session.api.shun(found)
    remove_member(context, operation)


def remove_member(context: RunContext, operation: Operation, *addresses: str) -> None:
    session, name = context.session, operation.machine

    def attempt(_: object) -> bool | NotYet:
        try:
            return try_removal(
                fresh.etcd(session),
                lambda members: member_of(context, operation, members, *addresses),
                lambda line: session.begin(name, line),
            )
        except LeaseLost:
            raise
        except Refused as refusal:
            # A new leader fails a health check or two.
            pass_gate(context, operation, Gate.LEAVE)
            return NotYet(str(refusal))

    session.api.ask("the removal of the etcd member", attempt, subject=name)


def try_removal(
    etcd: Etcd, pick: Callable[[Sequence[Member]], Member | None], begin: Callable[[str], None]
) -> bool | NotYet:
    """The quorum rule is checked on the very list that each try acts on."""
    members = etcd.members()
    leaving = pick(members)
    if leaving is None:
        return True
    check_removal(members, leaving)
    if leaving.leader and leaving.healthy:
        successor = next(member for member in members if member.serves and member is not leaving)
        begin(f"moving etcd's leadership to {successor.name}")
        etcd.move_leader(leaving, successor)
    begin("removing its etcd member")
    etcd.remove(leaving)
    return NotYet("the member is still listed")


HANDLERS = {Kind.REMOVE_MEMBER: Handler(check=is_a_member, act=leave)}
