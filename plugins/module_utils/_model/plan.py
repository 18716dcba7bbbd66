"""A plan: the steps that make the world equal the declaration, and who may approve them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from .._errors import InvalidInput, Refused
from .digest import digest
from .spec import ClusterSpec


class Action(StrEnum):
    """In the order in which provision takes them."""

    REMOVE_FIRST = "remove_first"
    REMOVE_MEMBER = "remove_member"
    FORGET = "forget"
    CONFIGURE_CLUSTER = "configure_cluster"
    UPGRADE = "upgrade"
    RESIZE = "resize"
    REPLACE = "replace"
    START = "start"
    RESTART = "restart"
    EVACUATE = "evacuate"
    CREATE = "create"
    INIT = "init"
    JOIN = "join"
    CONFIGURE = "configure"
    LABEL = "label"
    TIDY = "tidy"
    REMOVE = "remove"
    WAIT = "wait"


REMOVALS = (Action.REMOVE_FIRST, Action.REMOVE)
_ORDER = {action: index for index, action in enumerate(Action)}


@dataclass(frozen=True)
class Step:
    """`machine` is empty for the cluster as a whole. `target` is a digest of what is acted on, and to what end.

    approval: why the step needs `confirm`. begun: an earlier run started it, so it was approved.
    """

    action: Action
    machine: str
    pool: str
    reason: str
    target: str = ""
    approval: str = ""
    begun: bool = False

    def result(self) -> dict[str, str]:
        action = Action.REMOVE if self.action in REMOVALS else self.action
        return {"action": str(action), "machine": self.machine, "pool": self.pool, "reason": self.reason}


@dataclass(frozen=True)
class Plan:
    """A `partial` plan goes only as far as waking the cluster: the rest can be known once its API answers."""

    cluster: ClusterSpec
    steps: Sequence[Step]
    warnings: Sequence[str] = ()
    orphans: Sequence[str] = ()
    partial: bool = False

    @classmethod
    def ordered(cls, steps: Iterable[Step]) -> list[Step]:
        """Stable, so that machines keep the order in which they were chosen."""
        return sorted(steps, key=lambda step: _ORDER[step.action])

    @cached_property
    def digest(self) -> str:
        return digest([self.cluster.name, sorted((s.action, s.machine, s.pool, s.target) for s in self.steps)], 16)

    def of(self, *actions: Action, names: Collection[str] | None = None) -> list[Step]:
        chosen = None if names is None else set(names)
        return [s for s in self.steps if s.action in actions and (chosen is None or s.machine in chosen)]

    def names(self, *actions: Action, names: Collection[str] | None = None) -> list[str]:
        return list(dict.fromkeys(step.machine for step in self.of(*actions, names=names) if step.machine))

    def approvals(self, steps: Sequence[Step] | None = None) -> list[str]:
        fresh = [step for step in (self.steps if steps is None else steps) if not step.begun]
        reasons = list(dict.fromkeys(step.approval for step in fresh if step.approval))
        removals, limit = sum(step.action in REMOVALS for step in fresh), self.cluster.limits.max_delete
        if removals > limit:
            reasons.append(f"removes {removals} machines, more than limits.max_delete ({limit})")
        return reasons

    def require_approval(self, confirm: str | None, steps: Sequence[Step] | None = None) -> None:
        """A digest approves its own plan and no other, even one that needs no approval."""
        confirm, name = (confirm or "").strip(), self.cluster.name
        if confirm in (name, self.digest):
            return
        details = {"digest": self.digest, "table": table(self.steps if steps is None else steps)}
        hint = (
            f"Nothing has changed. To go ahead, set machinist_confirm to {self.digest} (this plan only) or to {name}."
        )
        if confirm and self.steps:
            problem = f"{confirm!r} is neither the cluster's name nor this plan's digest; the plan may have changed."
            error = InvalidInput("confirm", problem, hint=hint)
            error.details.update(details)
            raise error
        if reasons := self.approvals(steps):
            raise Refused(f"This plan {'; '.join(reasons)}.", hint=hint, details=details)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def table(steps: Sequence[Step]) -> list[str]:
    """A line for each step; many alike share one, unless they destroy something."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for step in steps:
        groups.setdefault((step.result()["action"], step.pool, step.reason), []).append(step.machine or "(cluster)")
    rows = []
    for (action, _, reason), names in groups.items():
        if len(names) > 5 and action not in (Action.REMOVE, Action.REPLACE):
            names = [f"{names[0]} and {len(names) - 1} more"]
        rows += [(action, name, reason) for name in names]
    return columns([("ACTION", "MACHINE", "REASON"), *rows]) if rows else []
