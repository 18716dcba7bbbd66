"""The way of every run: observe, plan, assess, approve, lock, execute. It is the one gate for check mode."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._call import ModuleCall
from .._errors import MachinistError, Refused
from .._model.naming import some
from .._model.world import ApiState, FoundMachine, World
from .._observe.assess import assessed
from .._observe.session import Clients, ClusterSession
from .._observe.world import observe, observe_awake
from .._operations.handlers import HANDLERS
from .._plan.operation import Kind, Operation
from .._plan.plan import Plan, Step
from .._plan.tables import summary, table
from .._run.context import RunContext
from .._run.executor import Executor
from .._run.handler import Ending
from .failures import report_failures

Goal = Callable[[World], Plan]
Look = Callable[[ClusterSession], World]


@dataclass(frozen=True)
class Report:
    """`world` and `plan` are those of the last stage. `steps` were taken, or in check mode would be.

    machines: as the run last saw them. paused: the pauses that it has come to.
    """

    world: World
    plan: Plan
    steps: Sequence[Step]
    machines: Mapping[str, FoundMachine]
    timings: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    paused: Sequence[Operation] = ()
    woke: bool = False
    warnings: Sequence[str] = ()


class Run:
    """With the option `run_id` the Lease outlives the task, unless that fails."""

    def __init__(self, call: ModuleCall, session: ClusterSession) -> None:
        self.session, self._params = session, call.params
        self.keeps_lease = bool(call.params.get("run_id")) and not call.params.get("end_run")
        self.woken: list[Step] = []
        self._locking = threading.Lock()

    def pursue(self, goal: Goal, look: Look = observe) -> Report:
        """A goal that cannot see far enough runs in two stages, and each has its own approval."""
        world, plan = self.plan(goal, look)
        if plan.partial and not (self.session.check_mode and plan.operations):
            self.woken = list(self._carry_out(world, plan).steps)
            world, plan = self.plan(goal, observe_awake)
        report = self._carry_out(world, plan)
        return Report(**{**vars(report), "steps": [*self.woken, *report.steps], "woke": bool(self.woken)})

    def plan(self, goal: Goal, look: Look = observe, *, begins: bool = False) -> tuple[World, Plan]:
        """Unless in check mode, a plan with operations is approved, and the Lease is ours.

        With `begins` this is the start of the run `run_id`, whatever became of an earlier one of that name.
        """
        session, started = self.session, time.monotonic()
        world, plan = assessed(session, look(session), goal)
        self._check(plan)
        if session.check_mode or world.api is not ApiState.UP or session.lease.held:
            return world, plan
        if plan.operations or (self._params.get("run_id") and session.lease.is_ours(anew=begins)):
            quiet = session.lease.acquire(session.cluster.timeouts.lease, session.progress, anew=begins)
            if quiet <= time.monotonic() - started:  # Another run may have acted while we looked.
                world, plan = assessed(session, look(session), goal)
                self._check(plan)
        return world, plan

    def hold_lease(self) -> None:
        """For a change that needs no plan."""
        with self._locking:
            if self.session.api.is_open and not self.session.lease.held:
                self.session.lease.acquire(self.session.cluster.timeouts.lease, self.session.progress)

    def _check(self, plan: Plan) -> None:
        try:
            plan.require_possible()
            # In check mode, the tasks before this one have not done their part.
            if not self.session.check_mode:
                if plan.unmet:
                    raise Refused(plan.unmet)
                if self._params.get("approved") is None:
                    plan.require_approval(self._params.get("confirm"))
        except MachinistError as error:
            done = "Machines were started, and the rest is a plan of its own." if self.woken else "Nothing has changed."
            error.args = (f"{error} {done}",)
            error.details |= {"digest": plan.digest, "table": table(plan.steps), "summary": summary(plan)}
            raise

    def _carry_out(self, world: World, plan: Plan) -> Report:
        if self.session.check_mode:
            return Report(world, plan, plan.steps, world.machines)
        if not plan.operations:
            return Report(world, plan, [], world.machines)
        self.session.progress.show(summary(plan))
        context = RunContext(self.session, world)
        executor = Executor(context, HANDLERS, self._params.get("passed") or ())
        executor.run(plan.operations)
        report_failures(context, plan, executor)

        def ended(operation: Operation, *endings: Ending) -> bool:
            return operation.id in executor.outcomes and executor.outcomes[operation.id].ending in endings

        def ran(step: Step) -> bool:
            deeds = [operation for operation in step.operations if operation.kind is not Kind.RECHECK]
            return not deeds or any(ended(operation, Ending.DONE, Ending.FAILED) for operation in deeds)

        paused = [operation for operation in plan.operations if ended(operation, Ending.PAUSED)]
        steps = [step for step in plan.steps if ran(step) and (step.operations or not plan.partial)]
        warnings = [f"{some(sorted(set(names)))}: {text}" for text, names in context.warnings.items()]
        return Report(world, plan, steps, context.machines, context.timings, paused, warnings=warnings)


@contextlib.contextmanager
def open_run(call: ModuleCall, clients: Clients) -> Iterator[Run]:
    with ClusterSession(call, clients) as session:
        run, failed = Run(call, session), True
        try:
            yield run
            failed = False
        except MachinistError as error:
            error.details["changed"] = session.changed
            raise
        finally:
            if session.lease.held and (failed or not run.keeps_lease):
                with contextlib.suppress(MachinistError):  # It ends by itself.
                    session.lease.release()
