"""A plan while it is being made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._model.settings import Change
from .._model.spec import PoolSpec
from .chain import Chain
from .operation import Operation, Stage
from .plan import Action, Step
from .sequences import Sequences

IN_ONE_LINE = 3
MOST_CHARACTERS = 160


class Draft:
    """The chains that it gives for a machine come after that machine's earlier steps."""

    def __init__(self, sequences: Sequences) -> None:
        self._sequences = sequences
        self.steps: list[Step] = []
        self.last: dict[str, str] = {}

    def chain(self, name: str, stage: Stage, rank: int = 0, **fields: Any) -> Chain:
        after = [self.last[name]] if name in self.last else []
        return self._sequences.chain(stage, name, rank=rank, after=after, **fields)

    def add(
        self,
        action: Action,
        name: str,
        pool: PoolSpec,
        reason: str,
        operations: Sequence[Operation],
        changes: Sequence[Change] = (),
        *,
        details: Sequence[str] = (),
        **fields: Any,
    ) -> None:
        text, lines = described(changes, reason)
        self.steps.append(Step(action, name, pool.name, text, operations, changes, [*lines, *details], **fields))

    def end(self, chain: Chain, *names: str) -> None:
        """Further work on these machines waits for the chain."""
        self.last |= dict.fromkeys(names, chain.after[-1])


def described(changes: Sequence[Change], reason: str) -> tuple[str, list[str]]:
    """The first `changes` stand before `reason`, unless they would bury it, and the others on lines of their own."""
    if changes[1:] and len(in_words(changes)) > MOST_CHARACTERS:
        return "; ".join(filter(None, [f"{len(changes)} changes", reason])), list(map(str, changes))
    return "; ".join(filter(None, [in_words(changes), reason])), list(map(str, changes[IN_ONE_LINE:]))


def in_words(changes: Sequence[Change]) -> str:
    more = [f"and {len(changes) - IN_ONE_LINE} more"] * (len(changes) > IN_ONE_LINE)
    return ", ".join([*map(str, changes[:IN_ONE_LINE]), *more])
