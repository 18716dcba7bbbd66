"""machine_create: the declared machines exist and are on."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from .._backends.base import NewMachine
from .._call import ModuleCall, ModuleResult
from .._errors import MachinistError, Refused
from .._host.kubeadm import unattended_join_script
from .._host.kubeadm_config import NodeInputs
from .._host.packages import packages_script
from .._host.script import Script
from .._model.machine import Marks, Power, State
from .._model.naming import refuse_clash
from .._model.phases import Phase
from .._model.plan import Action, Step, some
from .._model.planner import make_plan
from .._model.spec import Bootstrap, MachineSpec, PoolSpec
from .._model.unchangeable import too_new
from .._model.world import ApiState, FoundMachine, World
from .batch import for_each
from .invitations import Invitations
from .phase_scripts import PhaseScripts
from .power import await_state, switch
from .results import describe, outcome_of
from .session import Clients, ClusterSession, open_session
from .user_data import login_keys, user_data


@dataclass(frozen=True)
class Ensured:
    """`machines` are the chosen ones, as they are after the steps."""

    steps: list[Step]
    warnings: list[str]
    machines: dict[str, FoundMachine]


def machine_create(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    with open_session(task, clients, writes=True) as session:
        world = session.observe()
        ensured = ensure_machines(session, world, task.params.get("names"), wait=task.params.get("wait", True))
        described = [describe(found, world.nodes.get(name)) for name, found in sorted(ensured.machines.items())]
        return outcome_of(ensured.steps, warnings=ensured.warnings, machines=described)


def ensure_machines(session: ClusterSession, world: World, names: Sequence[str] | None, *, wait: bool) -> Ensured:
    session.check_names(names, world)
    steps, warnings = _due(session, world, names)
    pools = {pool.name: pool for pool in session.cluster.pools}
    chosen = None if names is None else set(names)
    machines = {
        name: found
        for name, found in world.machines.items()
        if found.spec.pool.name in pools and (chosen is None or name in chosen)
    }
    if session.check_mode:
        return Ensured(steps, warnings, machines)
    create(session, world, [spec_of(pools[s.pool], s.machine) for s in steps if s.action is Action.CREATE])
    resized = [step.machine for step in steps if step.action is Action.RESIZE]
    for_each(session, resized, "resize", lambda name: resize(session, world.machines[name]))
    off = [world.machines[s.machine] for s in steps if s.action is Action.START and s.machine not in resized]
    switch(session, off, Power.ON)
    unread = {name: found for name, found in machines.items() if not found.machine.confirmed}
    warnings += [f"{name} cannot be read: {f.machine.reason}" for name, f in unread.items() if not f.spec.host]
    wanted = {*(machines.keys() - unread.keys()), *(step.machine for step in steps)}
    if wait and (steps or not all(found.machine.ready for found in machines.values())):
        machines = await_state(session, wanted, State.RUNNING, known=machines)
    elif steps:
        machines = session.fleet.current(wanted, known=machines)
    return Ensured(steps, warnings, machines)


def _due(session: ClusterSession, world: World, names: Sequence[str] | None) -> tuple[list[Step], list[str]]:
    """The steps to take now, and a warning for those that are left for later."""
    plan = make_plan(session.declared, world, prefer=names or ())
    pools = {pool.name: pool for pool in session.cluster.pools}
    steps, waiting, later = [], [], []
    for step in plan.of(Action.CREATE, Action.START, Action.RESIZE, Action.REPLACE, names=names):
        found, pool = world.machines.get(step.machine), pools[step.pool]
        if step.action is Action.REPLACE or (step.action is Action.RESIZE and pool.makes_nodes):
            later.append(f"{step.machine} differs from its pool ({step.reason}); provision or upgrade applies that.")
        elif step.action is Action.CREATE and pool.bootstrap is Bootstrap.CLOUD_INIT and world.api is not ApiState.UP:
            waiting.append(step.machine)
        elif step.action is not Action.CREATE or found is None or not found.machine.ready:
            steps.append(step)
    if waiting:
        later.append(f"{some(waiting)} join from their user data, so they are created once the cluster is up.")
    return steps, later


def spec_of(pool: PoolSpec, name: str) -> MachineSpec:
    return MachineSpec(name, pool, pool.hosts_by_name.get(name))


def resize(session: ClusterSession, found: FoundMachine) -> None:
    if confirmed := session.fleet.confirm(found):
        session.begin(found.name, f"changing {', '.join(map(str, found.drift))}")
        session.fleet.backend(found.spec.pool).update(found.spec, confirmed.machine)


def create(session: ClusterSession, world: World, specs: Sequence[MachineSpec]) -> None:
    fleet, by_name = session.fleet, {spec.name: spec for spec in specs}
    for spec in specs:
        refuse_clash(world, spec.pool, spec.name)
    samples = {spec.pool.name: spec for spec in specs}
    for spec in samples.values():
        fleet.backend(spec.pool).preflight(spec)
    keys = {name: login_keys(session, spec.pool) for name, spec in samples.items()}
    turns = {fleet.place(s.pool): threading.Semaphore(fleet.backend(s.pool).parallel) for s in samples.values()}
    invitations = Invitations(session)

    def create_one(name: str) -> None:
        spec = by_name[name]
        pool, backend = spec.pool, fleet.backend(spec.pool)
        with turns[fleet.place(pool)]:
            session.begin(name, "claiming" if spec.host else "creating")
            phases = _own_phases(session, world, spec, invitations) if pool.bootstrap is Bootstrap.CLOUD_INIT else ()
            data = user_data(spec, spec.ssh.user or backend.default_user, keys[pool.name], phases)
            marks = Marks(session.cluster.name, pool.name, pool.role, fleet.built(spec), session.run_id)
            try:
                backend.create(NewMachine(spec, marks, data, keys[pool.name]))
            except MachinistError as error:
                session.report(name, "FailedCreate", str(error))
                raise

    for_each(
        session, list(by_name), "create", create_one, limit=sum(fleet.backends[place].parallel for place in turns) or 1
    )


def _own_phases(session: ClusterSession, world: World, spec: MachineSpec, invitations: Invitations) -> list[Script]:
    """The phases of a machine that joins from its user data."""
    pool, facts, cluster = spec.pool, world.facts, session.cluster
    scripts, backend = PhaseScripts(session, spec), session.fleet.backend(pool)
    kubeadm = scripts.kubeadm_version(facts)
    if problem := too_new(pool, world):
        raise Refused(problem)
    inputs = NodeInputs(cluster=cluster, spec=spec, slow=backend.slowness() > 1)
    subnet = str(cluster.network.node_cidr or backend.node_subnet(spec))
    packages = packages_script(
        pool.packages, kubeadm=kubeadm, kubelet=pool.kubernetes_version, source=pool.packages.source
    )
    every = {
        Phase.TRUST: scripts.trust(facts),
        Phase.HOST: scripts.host(),
        Phase.PACKAGES: scripts.job(packages),
        Phase.RUNTIME: scripts.runtime(facts),
        Phase.ENDPOINT: scripts.endpoint(facts, world.api_addresses),
        Phase.KUBEADM: scripts.job(
            unattended_join_script(inputs, invitations.for_user_data(facts, pool, spec.name), subnet)
        ),
        Phase.NETWORK: scripts.network(facts),
    }
    return [
        every[phase]
        for phase in session.declared.phases(pool, facts)
        if phase in every and phase not in pool.skip_phases
    ]
