"""The one executor. It runs a plan's operations in order and within their budgets, and may do less, never more."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from graphlib import TopologicalSorter
from queue import SimpleQueue

from .._base.errors import LeaseLost, MachinistError
from .._base.waiting import wait_for
from .._plan.operation import Budget, Kind, Lock, Operation
from .budgets import Budgets
from .context import RunContext
from .gates import pass_gate, require_owned
from .handler import Ending, Handler, Outcome, Verdict


class Executor:
    """`passed` are the pauses whose tasks the user has run. At any other the chain stops, and keeps its budgets."""

    def __init__(self, context: RunContext, handlers: Mapping[Kind, Handler], passed: Collection[str] = ()) -> None:
        self._context, self._handlers, self._passed = context, handlers, passed
        self._spent = Counter[Budget]()
        self._rungs: dict[str, Operation] = {}
        self._stopped = self._lost_lease = False
        self.outcomes: dict[str, Outcome] = {}

    def run(self, operations: Sequence[Operation]) -> None:
        self._rungs = {operation.unless_helped: operation for operation in operations if operation.unless_helped}
        for operation in operations:
            if preflight := self._handlers[operation.kind].preflight:
                preflight(self._context, operation)
        for operation in operations:
            # At once, as its chain may not get that far in this call.
            if operation.kind is Kind.PAUSE and operation.id in self._passed:
                self._handlers[Kind.PAUSE].act(self._context, operation)
        with ThreadPoolExecutor(self._context.cluster.limits.parallel) as threads:
            for _, stage in itertools.groupby(sorted(operations, key=lambda op: op.stage), key=lambda op: op.stage):
                self._run_stage(list(stage), threads)

    def failed(self, operation: Operation) -> bool:
        """A repair that did not help is no failure if a further one takes over."""
        outcome, rung = self.outcomes.get(operation.id), self._rungs.get(operation.id)
        if outcome is None or outcome.error is None:
            return False
        further = self.outcomes.get(rung.id, Outcome(Ending.DONE)).ending if rung else Ending.SKIPPED
        return outcome.ending is not Ending.FAILED or further is Ending.SKIPPED

    def _run_stage(self, operations: list[Operation], threads: ThreadPoolExecutor) -> None:
        positions = {operation.id: position for position, operation in enumerate(operations)}
        order = TopologicalSorter({op.id: [id for id in op.predecessors if id in positions] for op in operations})
        order.prepare()
        budgets, stopped, running = Budgets(operations, self._spent), self._stopped, 0
        finished = SimpleQueue[tuple[Operation, Future[Outcome]]]()

        def end(operation: Operation, outcome: Outcome) -> None:
            self.outcomes[operation.id] = outcome
            self._lost_lease |= isinstance(outcome.error, LeaseLost)
            if outcome.ending is not Ending.PAUSED:
                budgets.end(operation, failed=self.failed(operation))
                order.done(operation.id)

        while True:
            while ready := order.get_ready():
                for operation in (operations[positions[id]] for id in ready):
                    if ending := self._why_not(operation, stopped):
                        end(operation, Outcome(ending))
                    else:
                        budgets.queue(positions[operation.id], operation)
            if running < self._context.cluster.limits.parallel and (turn := budgets.next()):
                operation, may_run = turn
                if may_run and not self._lost_lease:
                    running += 1
                    future = threads.submit(self._attempt, operation)
                    future.add_done_callback(lambda done, operation=operation: finished.put((operation, done)))  # type: ignore[misc]
                else:
                    end(operation, Outcome(Ending.SKIPPED))
            elif running:
                operation, future = finished.get()
                running -= 1
                end(operation, future.result())
            else:
                break
        paused = any(op.id not in self.outcomes or self.outcomes[op.id].ending is Ending.PAUSED for op in operations)
        self._stopped |= paused or any(self.failed(op) and not op.contained for op in operations)

    def _why_not(self, operation: Operation, stopped: bool) -> Ending | None:
        def ending(id: str) -> Ending:
            return self.outcomes[id].ending if id in self.outcomes else Ending.SKIPPED

        if operation.undoes:
            broke = any(id in self.outcomes and self.outcomes[id].error for id in operation.undoes)
            return None if broke else Ending.NEEDLESS
        if operation.closes:
            began = any(ending(id) not in (Ending.SKIPPED, Ending.NEEDLESS) for id in operation.closes)
            if not (began and self._context.session.api.is_open):
                return Ending.NEEDLESS if began or not stopped else Ending.SKIPPED
            return None
        if operation.unless_helped and ending(operation.unless_helped) is not Ending.FAILED:
            return Ending.NEEDLESS
        endings = {ending(id) for id in operation.after} - {Ending.DONE}
        if Ending.NEEDLESS in endings or (endings and self._is_rung(operation.after)):
            return Ending.NEEDLESS
        if stopped or endings:
            return Ending.SKIPPED
        return Ending.PAUSED if operation.kind is Kind.PAUSE and operation.id not in self._passed else None

    def _is_rung(self, ids: Sequence[str]) -> bool:
        return all(id in self._rungs for id in ids)

    def _attempt(self, operation: Operation) -> Outcome:
        context, handler = self._context, self._handlers[operation.kind]
        try:
            context.hold(operation.lock)
            verdict = self._check(handler, operation)
            if verdict is Verdict.READY:
                pass_gate(context, operation, operation.gate)
                if handler.owns:
                    require_owned(context, operation)
                context.hold(operation.lock)
                if operation.lock is Lock.LAST_OF_LEASE:
                    context.let_go()
                handler.act(context, operation)
        except MachinistError as error:
            error.details.setdefault("phase", str(operation.kind))
            return Outcome.of(error)
        finally:
            if not operation.machine or context.is_control_plane(operation):
                context.outdate_control_planes()
        return Outcome(Ending.NEEDLESS if verdict is Verdict.NEEDLESS else Ending.DONE)

    def _check(self, handler: Handler, operation: Operation) -> object:
        context = self._context
        if handler.waits is None:
            return handler.check(context, operation)
        what, timeout = handler.waits(context, operation)
        return wait_for(
            lambda: handler.check(context, operation),
            subject=operation.machine or context.cluster.name,
            what=what,
            timeout=timeout,
            progress=context.session.progress,
            interval=1,
        )
