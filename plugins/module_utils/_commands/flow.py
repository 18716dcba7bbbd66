"""The way of every run: observe, plan, assess, approve, lock, execute. It is the one gate for check mode."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._base.call import ModuleCall
from .._base.errors import MachinistError, Refused
from .._model.naming import number_of, some
from .._model.scope import Scope
from .._model.world import ApiState, FoundMachine, World
from .._observe.addons import with_addons
from .._observe.assess import assessed
from .._observe.certificates import with_certificates
from .._observe.changed_files import with_changed_files
from .._observe.session import Clients, ClusterSession
from .._observe.world import check_scope, observe, observe_awake
from .._plan.converge import converge
from .._plan.operation import Kind, Lock, Operation, Pause, machines_in
from .._plan.plan import Plan, Step
from .._plan.select import within
from .._plan.tables import summary
from .._run.context import RunContext
from .._run.executor import Executor
from .._run.handler import Ending
from .failures import report_failures

Goal = Callable[[World], Plan]
Look = Callable[[ClusterSession], World]


@dataclass(frozen=True)
class Report:
    """`world` and `plan` are those of the last stage. `steps` were taken, or in check mode would be.

    machines: as the run last saw them. paused: the pauses that it has come to. announced: its plan was printed.
    archives: the one that it has made, and those that it has pruned.
    """

    world: World
    plan: Plan
    steps: Sequence[Step]
    machines: Mapping[str, FoundMachine]
    timings: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    paused: Sequence[Operation] = ()
    woke: bool = False
    announced: bool = False
    warnings: Sequence[str] = ()
    archives: Sequence[str] = ()


class Run:
    """With the option `run_id` the Lease outlives the task, unless that fails.

    approved: after a pause, the IDs of the operations that may run. made: the machines that those create.
    """

    def __init__(self, call: ModuleCall, session: ClusterSession) -> None:
        self.session, self.options = session, call.params
        self.pauses = [Pause(point) for point in call.params.get("pauses") or ()]
        self.approved: Sequence[str] | None = call.params.get("approved")
        self.made = sorted(machines_in(self.approved or (), Kind.CREATE), key=number_of)
        self.is_paused = False
        self.keeps_lease = bool(call.params.get("run_id")) and not call.params.get("end_run") and self.approved is None
        self.woken: list[Step] = []
        self._locking = threading.Lock()

    def look(self, session: ClusterSession, *, awake: bool = False, addons: bool = True) -> World:
        """All that provision goes by."""
        world = with_certificates(session, observe_awake(session) if awake else observe(session))
        deep = bool(self.options.get("deep"))
        world = with_addons(session, world, deep=deep) if addons else world
        return with_changed_files(session, world, Scope.of(self.options)) if deep else world

    def look_awake(self, session: ClusterSession) -> World:
        return self.look(session, awake=True)

    def converge(self, world: World, forget: Collection[str] = ()) -> Plan:
        """That goal, which after a pause chooses its machines as it did before."""
        approved = self.approved or ()
        doomed = machines_in(approved, Kind.DESTROY) - machines_in(approved, Kind.BEGIN)
        return converge(
            self.session.declared, world, forget=forget, prefer=self.made, doomed=doomed, pauses=self.pauses
        )

    def scope(self, world: World) -> Scope:
        """After a pause it may name what this run has removed."""
        scope = Scope.of(self.options)
        return check_scope(self.session, scope, world) if self.approved is None else scope

    def pursue(self, goal: Goal, look: Look = observe, *later: Look) -> Report:
        """A goal that cannot see far enough runs in stages, one for each `later` look, each with its approval."""

        def bounded(world: World) -> Plan:
            return goal(world) if self.approved is None else within(goal(world), set(self.approved))

        world, plan = self.plan(bounded, look)
        for again in later or (observe_awake,):
            if plan.partial and not (self.session.check_mode and plan.operations):
                self.woken += self._carry_out(world, plan).steps
                world, plan = self.plan(bounded, again)
        report = self._carry_out(world, plan)
        self.is_paused = bool(report.paused)
        if plan.unapproved and not self.is_paused:
            raise Refused(f"Things changed during a pause, and these steps need a new plan: {plan.unapproved}.")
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
        locks = any(operation.lock is not Lock.MACHINE for operation in plan.operations)
        if locks or (self.options.get("run_id") and session.lease.is_ours(anew=begins)):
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
                if self.approved is None:
                    plan.require_approval(self.options.get("confirm"))
        except MachinistError as error:
            done = "Machines were started, and the rest is a plan of its own." if self.woken else "Nothing has changed."
            error.args = (f"{error} {done}",)
            error.details["digest"], error.shown = plan.digest, summary(plan)
            raise

    def _carry_out(self, world: World, plan: Plan) -> Report:
        if self.session.check_mode:
            return Report(world, plan, plan.steps, world.machines)
        if not plan.operations:
            return Report(world, plan, [], world.machines)
        if self.approved is None:
            self.session.progress.show(summary(plan))
        from .._operations.handlers import HANDLERS  # A run with nothing to do is spared their loading.

        context = RunContext(self.session, world)
        executor = Executor(context, HANDLERS, self.options.get("passed") or ())
        executor.run(plan.operations)
        report_failures(context, plan, executor)

        def ended(operation: Operation, *endings: Ending) -> bool:
            return operation.id in executor.outcomes and executor.outcomes[operation.id].ending in endings

        paused = [operation for operation in plan.operations if ended(operation, Ending.PAUSED)]

        def ran(step: Step) -> bool:
            """Or will, once the run goes on."""
            deeds = [operation for operation in step.operations if operation.kind is not Kind.RECHECK]
            ahead = bool(paused) and not all(ended(operation, Ending.NEEDLESS) for operation in deeds)
            return ahead or not deeds or any(ended(operation, Ending.DONE, Ending.FAILED) for operation in deeds)

        steps = [step for step in plan.steps if ran(step) and (step.operations or not plan.partial)]
        warnings = [f"{some(sorted(set(names)))}: {text}" for text, names in context.warnings.items()]
        return Report(
            world,
            plan,
            steps,
            context.machines,
            context.timings,
            paused,
            warnings=warnings,
            announced=True,
            archives=context.archives,
        )


@contextlib.contextmanager
def open_run(call: ModuleCall, clients: Clients) -> Iterator[Run]:
    with ClusterSession(call, clients) as session:
        run, failed = Run(call, session), True
        try:
            yield run
            if run.is_paused:
                session.lease.leave(session.cluster.timeouts.tasks)
            failed = False
        except MachinistError as error:
            error.details["changed"] = session.changed
            raise
        finally:
            if session.lease.held and (failed or not (run.keeps_lease or run.is_paused)):
                with contextlib.suppress(MachinistError):  # It ends by itself.
                    session.lease.release()
