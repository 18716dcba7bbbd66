"""etcd's members, and when one may go."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._base.errors import Refused

NO_SPACE = "NOSPACE"


@dataclass(frozen=True, kw_only=True)
class Member:
    """One that has never started has no name."""

    id: str
    name: str
    address: str
    client_url: str = ""
    learner: bool = False
    healthy: bool = False
    leader: bool = False

    @property
    def label(self) -> str:
        return self.name or f"at {self.address}"

    @property
    def serves(self) -> bool:
        return self.healthy and not self.learner


@dataclass(frozen=True, kw_only=True)
class MemberStatus:
    """size, in_use, quota: in bytes; before 3.6 it tells no quota. position: in its log. alarms: by member's ID."""

    size: int
    in_use: int
    quota: int = 0
    revision: int = 0
    position: int = 0
    has_leader: bool = True
    learner: bool = False
    alarms: Sequence[tuple[str, str]] = ()

    @property
    def progress(self) -> tuple[int, int]:
        """A restore begins a new log, so the position alone would favour a member from before it."""
        return self.revision, self.position


def find_member(
    members: Sequence[Member], name: str, own: Collection[str], others: Collection[str] = ()
) -> Member | None:
    """By its peer address, as it may have any name or none yet. `own` and `others` are addresses of machines."""
    at_home = [member for member in members if member.address in own]
    named = [member for member in at_home or members if member.label == name]
    return next(iter(named or at_home), None) if at_home else next((m for m in named if m.address not in others), None)


def check_disturbance(members: Sequence[Member], resting: Member) -> None:
    """The others must be a quorum while it is away. One or two cannot be, and go on if nothing else is wrong."""
    voters = [member for member in members if not member.learner]
    others = [member for member in voters if member.id != resting.id]
    healthy, needed = sum(member.healthy for member in others), min(len(voters) // 2 + 1, len(others))
    if healthy < needed:
        down = ", ".join(member.label for member in others if not member.healthy)
        raise Refused(
            f"Disturbing {resting.label} would lose quorum: {needed} of the other etcd members must be healthy, "
            f"and {healthy} are ({down} not).",
            hint="Run remediate, or remove those with node_remove.",
        )


def check_removal(members: Sequence[Member], leaving: Member) -> None:
    """The healthy members that stay must be a quorum of the smaller set."""
    if leaving.learner:
        return
    staying = [member for member in members if not member.learner and member.id != leaving.id]
    healthy, needed = sum(member.healthy for member in staying), len(staying) // 2 + 1
    if not staying:
        raise Refused(f"{leaving.label} is etcd's last member.", hint="Add another control plane first, or tear down.")
    if healthy < needed:
        down = ", ".join(member.label for member in staying if not member.healthy)
        raise Refused(
            f"Removing the etcd member {leaving.label} would lose quorum: {len(staying)} would stay, "
            f"of which {len(staying)} // 2 + 1 = {needed} must be healthy, and {healthy} are ({down} not).",
            hint="Bring those back, or remove them first.",
        )


def check_all_serve(members: Sequence[Member], purpose: str) -> None:
    if unwell := [member.label for member in members if not member.serves]:
        voters = sum(not member.learner for member in members)
        raise Refused(
            f"Will not {purpose} while the etcd members {', '.join(unwell)} are unhealthy or half joined: "
            f"{len(members) - len(unwell)} of {voters} serve, and quorum is {voters} // 2 + 1 = {voters // 2 + 1}.",
            hint="Run remediate, or remove them with node_remove.",
        )
