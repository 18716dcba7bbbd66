"""Changing etcd's membership, always through a control plane that stays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._errors import Refused, TimedOut
from .._model.quorum import Member, check_all_serve, check_removal, find_member
from .._waiting import NotYet
from .session import ClusterSession

# A member that has just started, or whose machine is busy, fails a health check or two.
SECOND_LOOK_SECONDS = 15


def require(session: ClusterSession, rule: Callable[[Sequence[Member]], None]) -> None:
    """Raise `rule`'s refusal if it still stands after a second look."""
    refusals: list[Refused] = []

    def holds(_: object) -> bool | NotYet:
        try:
            rule(session.etcd().members())
        except Refused as refusal:
            refusals.append(refusal)
            return NotYet(str(refusal))
        return True

    try:
        session.access.ask("etcd's health", holds, timeout=SECOND_LOOK_SECONDS * session.access.slowness**2)
    except TimedOut:
        if refusals:
            raise refusals[-1] from None
        raise


def require_all_serve(session: ClusterSession, purpose: str) -> None:
    require(session, lambda members: check_all_serve(members, purpose))


def require_removable(session: ClusterSession, name: str, address: str) -> None:
    def rule(members: Sequence[Member]) -> None:
        if leaving := find_member(members, name, address):
            check_removal(members, leaving)

    require(session, rule)


def remove_member(session: ClusterSession, name: str, address: str) -> None:
    """The quorum rule is checked on the very list that each try acts on."""

    def step(_: object) -> bool | NotYet:
        etcd = session.etcd()
        members = etcd.members()
        leaving = find_member(members, name, address)
        if leaving is None:
            return True
        check_removal(members, leaving)
        if leaving.leader and leaving.healthy:
            successor = next(member for member in members if member.serves and member is not leaving)
            session.begin(name, f"moving etcd's leadership to {successor.name}")
            etcd.move_leader(leaving, successor)
        session.begin(name, "removing its etcd member")
        etcd.remove(leaving)
        return NotYet("the member is still listed")

    session.access.ask("the removal of the etcd member", step, subject=name)
