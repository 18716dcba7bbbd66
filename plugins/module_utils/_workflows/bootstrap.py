"""node_bootstrap: machines become nodes, and nodes get what can change in place."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .._call import ModuleCall, ModuleResult
from .._errors import MachinistError, Refused
from .._model.node import Activity
from .._model.phases import Phase, Reason
from .._model.plan import Action, Plan, columns, some
from .._model.planner import make_plan
from .._model.spec import Bootstrap
from .._model.world import ApiState, World
from .batch import for_each
from .cluster_setup import configure_cluster
from .create import Ensured, ensure_machines
from .draining import lift_cordon
from .invitations import revoke_tokens
from .joining import Timings, join
from .node_records import with_conditions, write_record
from .results import outcome_of
from .session import Clients, ClusterSession, open_session
from .visit import visit


def node_bootstrap(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    names = task.params.get("names")
    with open_session(task, clients, writes=True) as session:
        world, created = _create_first(session, names, task.params.get("create") or ())
        session.check_names(names, world)
        plan = make_plan(session.declared, world)
        missing = plan.names(Action.CREATE, names=names)
        steps = plan.of(Action.INIT, Action.JOIN, Action.CONFIGURE, Action.LABEL, Action.TIDY, names=names)
        if names != []:
            steps += [
                step
                for step in plan.of(Action.CONFIGURE_CLUSTER, Action.TIDY, Action.WAIT)
                if step not in steps and not step.machine
            ]
        if task.check_mode:
            return outcome_of([*created.steps, *steps], warnings=created.warnings, timings={}, table=[])
        by_themselves = {pool.name for pool in session.cluster.pools if pool.bootstrap is Bootstrap.CLOUD_INIT}
        if absent := [s.machine for s in steps if s.machine in missing and (names or s.pool not in by_themselves)]:
            raise Refused(f"{some(absent)} cannot be bootstrapped before they exist.", hint="Run machine_create first.")
        steps = [step for step in steps if step.machine not in missing]
        timings = _act(session, world, Plan(session.cluster, steps)) if steps else {}
        rounded = {
            name: {str(phase): round(seconds, 1) for phase, seconds in timings[name].items()}
            for name in sorted(timings)
        }
        return outcome_of([*created.steps, *steps], warnings=created.warnings, timings=rounded, table=_table(rounded))


def _create_first(session: ClusterSession, names: Sequence[str] | None, create: Sequence[str]) -> tuple[World, Ensured]:
    """Gives the world after it. Reading all of that again is most of what adding a worker to a large cluster costs."""
    look = session.observe if session.check_mode else session.observe_awake
    if not create:
        return look(), Ensured([], [], {})
    world = session.observe()
    session.check_names(names, world)
    created = ensure_machines(session, world, create, wait=False)
    # Starting a machine changes its Node, and user data takes a token.
    nothing_else_changed = all(step.action is Action.CREATE for step in created.steps) and not any(
        found.spec.pool.is_control_plane or found.spec.pool.bootstrap is Bootstrap.CLOUD_INIT
        for found in created.machines.values()
    )
    if session.check_mode or (world.api is ApiState.UP and nothing_else_changed):
        return dataclasses.replace(world, machines={**world.machines, **created.machines}), created
    return look(), created


def _act(session: ClusterSession, world: World, plan: Plan) -> Timings:
    if plan.of(Action.CONFIGURE_CLUSTER):
        configure_cluster(session, world)
    for name in plan.names(Action.TIDY):
        lift_cordon(session, world.nodes[name])
    for name in plan.names(Action.LABEL):
        _relabel(session, world, name)
    timings: Timings = {}
    failure = None
    try:
        if joining := plan.names(Action.INIT, Action.JOIN):
            timings = join(session, world, joining, initialiser=next(iter(plan.names(Action.INIT)), ""))
        elif world.tokens:
            revoke_tokens(session, world)
    except MachinistError as error:
        failure = error
    new_control_planes = any(world.machines[name].spec.pool.is_control_plane for name in plan.names(Action.JOIN))
    if new_control_planes and not failure:
        reconfigure(session, session.observe_awake())
    elif world.api is ApiState.UP and plan.of(Action.CONFIGURE):
        reconfigure(session, world, plan.names(Action.CONFIGURE))
    if failure:
        raise failure
    return timings


def _relabel(session: ClusterSession, world: World, name: str) -> None:
    if record := world.nodes[name].record:
        session.begin(name, "setting labels and taints")
        write_record(session, world.machines[name], record)
        session.report(name, "Updated", "Labels and taints follow the pool.")


def reconfigure(session: ClusterSession, world: World, names: Collection[str] | None = None) -> None:
    """Apply the phases whose inputs have changed, on the named nodes or on all that can be reached."""
    stale = {
        name: phases
        for name, node in world.nodes.items()
        if (name in names if names is not None else node.alive) and node.complete and node.activity != Activity.REMOVING
        if (found := world.machines.get(name)) and found.machine.confirmed and not world.is_stale(node)
        if (names is not None or not found.is_down)
        and (phases := session.declared.stale_phases(node, found.spec.pool, world))
    }

    def apply(name: str) -> None:
        node, facts = world.nodes[name], world.facts
        with visit(session, world.machines[name], node, Reason.FAILED_UPDATE) as host:
            scripts = {
                Phase.TRUST: lambda: host.scripts.trust(facts),
                Phase.RUNTIME: lambda: host.scripts.runtime(facts),
                Phase.ENDPOINT: lambda: host.scripts.endpoint(facts, world.api_addresses),
            }
            endpoints = None
            try:
                for phase in stale[name]:
                    host.run(scripts[phase]())
                endpoints = world.api_addresses if Phase.ENDPOINT in stale[name] else None
            except MachinistError as error:
                session.report(name, "FailedUpdate", str(error))
                raise
            finally:
                if node.record:
                    conditions = {
                        str(phase): host.conditions[phase] for phase in stale[name] if phase in host.conditions
                    }
                    write_record(session, host.found, with_conditions(node.record, conditions, endpoints))
            session.report(name, "Updated", f"Applied again: {', '.join(stale[name])}.")

    for_each(session, list(stale), "configure", apply)
    if not session.cluster.join:
        configure_cluster(
            session, session.observe_awake() if any(Phase.ENDPOINT in phases for phases in stale.values()) else world
        )


def _table(timings: Timings) -> list[str]:
    phases = [
        name for name in ("ssh", *Phase, "waiting", "cluster") if any(name in seconds for seconds in timings.values())
    ]
    rows = [
        [name, *(f"{seconds[p]:.0f}s" if p in seconds else "-" for p in phases), f"{sum(seconds.values()):.0f}s"]
        for name, seconds in timings.items()
    ]
    return columns([["MACHINE", *(phase.upper() for phase in phases), "TOTAL"], *rows]) if rows else []
