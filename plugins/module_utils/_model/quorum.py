"""etcd's members, and when one may go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import Refused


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


def find_member(members: Sequence[Member], name: str, *addresses: str) -> Member | None:
    """One that has never started is known by its address."""
    return next((m for m in members if m.label == name or (not m.name and m.address and m.address in addresses)), None)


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
