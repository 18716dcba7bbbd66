"""A plan: steps that people read, the operations that they own, and who may approve them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

from .._base.errors import InvalidInput, Refused
from .._model.settings import Change
from .._model.spec import ClusterSpec
from .operation import Operation


class Action(StrEnum):
    """Within a stage, steps are listed and begun in this order."""

    BACK_UP = auto()
    RESTORE = auto()
    DEFRAGMENT = auto()
    REMOVE_MEMBER = auto()
    REMOVE_FIRST = auto()
    FORGET = auto()
    START = auto()
    RESTART = auto()
    STOP = auto()
    EVACUATE = auto()
    CONFIGURE_CLUSTER = auto()
    RENEW = auto()
    UPGRADE = auto()
    RESIZE = auto()
    CREATE = auto()
    INIT = auto()
    JOIN = auto()
    REPLACE = auto()
    CONFIGURE = auto()
    ENCRYPT = auto()
    APPLY = auto()
    PRUNE = auto()
    ADOPT = auto()
    RELEASE = auto()
    LABEL = auto()
    APPROVE = auto()
    RECORD = auto()
    TIDY = auto()
    REMOVE = auto()
    WAIT = auto()


REMOVALS = (Action.REMOVE_FIRST, Action.REMOVE)
# The job of node_bootstrap.
ON_NODES = (
    Action.CONFIGURE_CLUSTER,
    Action.INIT,
    Action.JOIN,
    Action.CONFIGURE,
    Action.ENCRYPT,
    Action.APPLY,
    Action.PRUNE,
    Action.LABEL,
    Action.RENEW,
    Action.APPROVE,
    Action.TIDY,
    Action.RECORD,
)


@dataclass(frozen=True)
class Step:
    """`machine` is empty for the cluster as a whole.

    details: further lines for the reader. successor: the machine that takes its place.
    approval: why it needs `confirm`. begun: the journal says that an earlier run began it, so it was approved.
    loss: the data that it destroys, which needs `confirm` even then.
    refusal: why it cannot be done, with the way out. rollout: node_upgrade takes it, whatever its action.
    """

    action: Action
    machine: str
    pool: str
    reason: str
    operations: Sequence[Operation] = ()
    changes: Sequence[Change] = ()
    details: Sequence[str] = ()
    successor: str = ""
    approval: str = ""
    begun: bool = False
    loss: str = ""
    refusal: str = ""
    rollout: bool = False

    @property
    def word(self) -> str:
        return str(Action.REMOVE if self.action in REMOVALS else self.action)

    @property
    def title(self) -> str:
        return f"{self.word} {self.machine or 'the cluster'}"

    def result(self) -> dict[str, Any]:
        return {
            "action": self.word,
            "machine": self.machine,
            "pool": self.pool,
            "reason": self.reason,
            "changes": [vars(change).copy() for change in self.changes],
            "successor": self.successor,
        }


@dataclass(frozen=True)
class Plan:
    """A `partial` plan goes only as far as waking the cluster: the rest can be known once its API answers.

    closing: operations that belong to no one step. problems: what is wrong, and beyond this plan.
    whole: the plan that this is a selection of. unmet: what that selection depends on and may not take.
    left_out: the steps that names or pools leave out. unapproved: those that have come since a pause.
    places: where it acts. notes: what else its reader must know.
    """

    cluster: ClusterSpec
    steps: Sequence[Step]
    closing: Sequence[Operation] = ()
    warnings: Sequence[str] = ()
    problems: Sequence[str] = ()
    orphans: Sequence[str] = ()
    partial: bool = False
    whole: Plan | None = None
    unmet: str = ""
    left_out: str = ""
    unapproved: str = ""
    places: Sequence[str] = ()
    notes: Sequence[str] = ()

    @cached_property
    def operations(self) -> Sequence[Operation]:
        own = {operation.id: operation for step in self.steps for operation in step.operations}
        if len(own) != sum(len(step.operations) for step in self.steps):
            # One would hide the other, and what comes after that would be skipped without a word.
            raise AssertionError("Two operations of the plan have the same ID.")
        closing = [operation for operation in self.closing if not own.keys().isdisjoint(operation.closes)]
        return list((own | {operation.id: operation for operation in closing}).values())

    @cached_property
    def digest(self) -> str:
        """Of every operation, whole."""
        hashed = hashlib.sha256(self.cluster.name.encode())
        for operation in self.operations:
            fields = {key: value for key, value in vars(operation).items() if key != "id"}
            hashed.update(json.dumps(fields, default=vars, sort_keys=True).encode())
        return hashed.hexdigest()[:16]

    def of(self, *actions: Action) -> list[Step]:
        return [step for step in self.steps if step.action in actions]

    def names(self, *actions: Action) -> list[str]:
        return list(dict.fromkeys(step.machine for step in self.of(*actions) if step.machine))

    @property
    def refusals(self) -> list[str]:
        return list(dict.fromkeys(step.refusal for step in self.steps if step.refusal))

    @property
    def approvals(self) -> list[str]:
        fresh = [step for step in self.steps if not step.begun]
        reasons = list(dict.fromkeys(step.approval for step in fresh if step.approval))
        reasons += dict.fromkeys(step.loss for step in self.steps if step.loss)
        removals, limit = sum(step.action in REMOVALS for step in fresh), self.cluster.limits.max_delete
        if removals > limit:
            reasons.append(f"removes {removals} machines, more than limits.max_delete ({limit})")
        return reasons

    def require_possible(self) -> None:
        if self.refusals:
            raise Refused(" ".join(self.refusals[:5]))

    def require_approval(self, confirm: str | None) -> None:
        """A digest approves its own plan and its parts, and no other plan, even one that needs no approval."""
        confirm, name = (confirm or "").strip(), self.cluster.name
        if not self.operations or confirm == name:
            return
        if confirm and confirm in (self.digest, self.whole and self.whole.digest):
            return
        hint = f"To go ahead, set machinist_confirm to {self.digest} (this plan only) or to {name}."
        if confirm:
            problem = f"{confirm!r} is neither the cluster's name nor this plan's digest; the plan may have changed."
            raise InvalidInput("confirm", problem, hint=hint)
        if reasons := self.approvals:
            more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
            raise Refused(f"This plan {'; '.join(reasons[:10])}{more}.", hint=hint)
