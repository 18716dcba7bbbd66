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
        """The first `changes` stand before `reason`, and the others on lines of their own."""
        lines = [*map(str, changes[IN_ONE_LINE:]), *details]
        text = "; ".join(filter(None, [in_words(changes), reason]))
        self.steps.append(Step(action, name, pool.name, text, operations, changes, lines, **fields))

    def end(self, chain: Chain, *names: str) -> None:
        """Further work on these machines waits for the chain."""
        self.last |= dict.fromkeys(names, chain.after[-1])


def in_words(changes: Sequence[Change]) -> str:
    more = [f"and {len(changes) - IN_ONE_LINE} more"] * (len(changes) > IN_ONE_LINE)
    return ", ".join([*map(str, changes[:IN_ONE_LINE]), *more])
