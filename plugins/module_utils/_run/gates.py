"""What must hold just before a change: the machine is ours, and the other control planes can bear it."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import Refused, Stale, TimedOut, Unanswered
from .._base.waiting import NotYet
from .._host.api_servers import ready_api_servers
from .._model.quorum import Member, check_all_serve, check_disturbance, check_removal, find_member
from .._model.world import FoundMachine
from .._observe import fresh
from .._plan.operation import Gate, Operation
from .context import RunContext

# A member that has just started, or whose machine is busy, fails a health check or two.
SECOND_LOOK_SECONDS = 15


def owned(context: RunContext, operation: Operation) -> FoundMachine | None:
    """The machine, with its marks and UID read again. None if it is gone."""
    known = context.machines.get(operation.machine)
    found = context.session.fleet.confirm(known) if known else None
    return context.recognise(operation, found) if found else None


def require_owned(context: RunContext, operation: Operation) -> FoundMachine:
    if found := owned(context, operation):
        return found
    raise Stale(f"{operation.machine} is gone.")


def member_of(context: RunContext, operation: Operation, members: Sequence[Member], *addresses: str) -> Member | None:
    if "member" in operation.arguments:
        return next((member for member in members if member.id == operation.arguments["member"]), None)
    name, planned, found = operation.machine, context.planned, context.machines.get(operation.machine)
    own = [*addresses, *planned.addresses_of(name), *([found.machine.internal_ip] if found else [])]
    others = [node.address for node in planned.control_plane_nodes if node.name != name and node.alive]
    return find_member(members, name, own, others)


def pass_gate(context: RunContext, operation: Operation, gate: Gate) -> None:
    """The one gate for control planes. Its refusal must still stand after a second look."""
    session, refusals = context.session, list[Refused]()

    def is_open(_: object) -> bool | NotYet:
        try:
            check_gate(context, operation, gate, fresh.etcd(session).members())
        except Refused as refusal:
            refusals.append(refusal)
            return NotYet(str(refusal))
        return True

    try:
        if gate is not Gate.NONE:
            session.api.ask("etcd's health", is_open, timeout=SECOND_LOOK_SECONDS * session.fleet.slowness**2)
    except TimedOut as error:
        raise (refusals[-1] if refusals else Unanswered(str(error))) from None


def check_gate(context: RunContext, operation: Operation, gate: Gate, members: Sequence[Member]) -> None:
    if gate is Gate.ADD:
        check_all_serve(members, f"add {operation.machine}")
        return
    member = member_of(context, operation, members)
    if member and gate is Gate.LEAVE:
        check_removal(members, member)
    if member is None or not member.serves:
        return
    if gate is Gate.DISTURB:
        check_disturbance(members, member)
    serving = [other for other in members if other.serves]
    ready = (
        ready_api_servers(context.session.api.control_plane.shell, [other.address for other in serving])
        if serving[1:]
        else ()
    )
    if member.address in ready and (unready := [other.label for other in serving if other.address not in ready]):
        raise Refused(
            f"Will not disturb {operation.machine} while the API servers on {', '.join(unready)} are not ready.",
            hint="Mend or remove those control planes first.",
        )
