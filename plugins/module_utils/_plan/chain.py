"""Operations that follow one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .operation import Budget, Gate, Kind, Lock, Operation, Stage


@dataclass(frozen=True)
class Subject:
    """What operations act on; see Operation."""

    machine: str = ""
    pool: str = ""
    uid: str = ""
    node_uid: str | None = None

    def anew(self) -> Subject:
        """For after the plan itself has made or joined the machine."""
        return Subject(self.machine, self.pool, self.uid)


CLUSTER = Subject()


@dataclass(kw_only=True)
class Chain:
    """Each operation that is added comes after the one before, and gets the chain's fields as they are then."""

    stage: Stage
    rank: int = 0
    holder: str = ""
    budgets: Sequence[Budget] = ()
    lock: Lock = Lock.LEASE
    after: Sequence[str] = ()
    unless_helped: str = ""
    contained: bool = False
    added: list[Operation] = field(default_factory=list)

    def add(
        self,
        kind: Kind,
        subject: Subject = CLUSTER,
        *,
        gate: Gate = Gate.NONE,
        budgets: Sequence[Budget] = (),
        others: Sequence[str] = (),
        undoes: Sequence[Operation] = (),
        closes: Sequence[str] = (),
        **arguments: Any,
    ) -> Operation:
        """One that `undoes` others stands aside: nothing comes after it."""
        operation = Operation(
            kind=kind,
            **vars(subject),
            arguments=arguments,
            others=others,
            stage=(self.stage, self.rank),
            holder=self.holder,
            budgets=tuple(dict.fromkeys((*self.budgets, *budgets))),
            gate=gate,
            lock=self.lock,
            after=() if undoes else tuple(self.after),
            unless_helped="" if undoes else self.unless_helped,
            undoes=tuple(other.id for other in undoes),
            closes=closes,
            contained=self.contained,
        )
        if not undoes:
            self.after, self.unless_helped = (operation.id,), ""
        self.added.append(operation)
        return operation

    def wait_for(self, *ids: str) -> None:
        self.after = (*self.after, *ids)

    def take(self) -> list[Operation]:
        """Those added since the last call, for a step to own."""
        added, self.added = self.added, []
        return added
