"""Which of the operations that are ready may start."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from .._plan.operation import Budget, Operation


class Budgets:
    """For one stage. There is a queue for each set of budgets that operations lack, in the plan's order."""

    def __init__(self, operations: Iterable[Operation], failures: Counter[Budget]) -> None:
        self._failures = failures
        self._unfinished = Counter((op.holder, budget) for op in operations for budget in op.budgets)
        self._holders: defaultdict[Budget, set[str]] = defaultdict(set)
        self._queues: defaultdict[tuple[Budget, ...], list[tuple[int, Operation]]] = defaultdict(list)

    def queue(self, position: int, operation: Operation) -> None:
        lacking = tuple(budget for budget in operation.budgets if operation.holder not in self._holders[budget])
        heapq.heappush(self._queues[lacking], (position, operation))

    def next(self) -> tuple[Operation, bool] | None:
        """The first that need not wait, and whether it may run: too many of its kind may have failed."""
        heads = [(queue[0][0], lacking) for lacking, queue in self._queues.items() if queue and self._moves(lacking)]
        if not heads:
            return None
        lacking = min(heads, key=lambda head: head[0])[1]
        operation = heapq.heappop(self._queues[lacking])[1]
        if self._is_spent(lacking) and not operation.undoes:
            return operation, False
        for budget in operation.budgets:
            self._holders[budget].add(operation.holder)
        return operation, True

    def end(self, operation: Operation, *, failed: bool) -> None:
        for budget in operation.budgets:
            self._failures[budget] += failed
            self._unfinished[operation.holder, budget] -= 1
            if not self._unfinished[operation.holder, budget]:
                self._holders[budget].discard(operation.holder)

    def _moves(self, lacking: tuple[Budget, ...]) -> bool:
        return self._is_spent(lacking) or all(b.size is None or len(self._holders[b]) < b.size for b in lacking)

    def _is_spent(self, lacking: tuple[Budget, ...]) -> bool:
        return any(budget.tolerates is not None and self._failures[budget] > budget.tolerates for budget in lacking)
