"""What a plan would cost. It is read only for a plan with work, and the goal plans again with what was learnt."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from .._base.errors import InvalidInput, Refused
from .._base.waiting import answers_by_name
from .._host.ssh.host_keys import fingerprint
from .._kube.client import KubeClient
from .._kube.drain.loop import list_pods
from .._kube.drain.model import DrainOptions, describe
from .._kube.drain.node import preview
from .._model.journal import Work
from .._model.phases import Phase
from .._model.spec import Bootstrap, PoolSpec
from .._model.update import stale_settings
from .._model.world import ApiState, PodForecast, World
from .._plan.costs import with_costs
from .._plan.operation import Kind
from .._plan.plan import Plan
from . import fresh
from .session import ClusterSession

PARALLEL_FORECASTS = 10
MACHINES_ASKED = 3
_BUILDS = (Kind.CREATE, Kind.PREPARE)


def assessed(session: ClusterSession, world: World, goal: Callable[[World], Plan]) -> tuple[World, Plan]:
    plan = goal(world)
    if (
        world.api is ApiState.UP
        and _concerns_disks(world, plan.whole or plan)
        and (volumes := fresh.volumes(session, world.nodes))
    ):
        plan = goal(world := dataclasses.replace(world, volumes=volumes))
    while learnt := _forecasts(session, world, plan):
        world = dataclasses.replace(world, pods={**world.pods, **learnt})
        if any(forecast.refusal for forecast in learnt.values()):
            plan = goal(world)
    _require_proxy_login(session, world, plan)
    return world, _with_notes(session, world, with_costs(plan, world))


def _concerns_disks(world: World, plan: Plan) -> bool:
    return any(
        op.kind in (Kind.CREATE, Kind.DESTROY) or (op.kind in (Kind.POWER, Kind.EVACUATE) and world.forgets(op.machine))
        for op in plan.operations
    )


def _forecasts(session: ClusterSession, world: World, plan: Plan) -> dict[str, PodForecast]:
    """Of the nodes that the plan drains or destroys, and that have none yet. An evacuation waits for nobody's leave."""
    drains = {op.machine for op in plan.operations if op.kind is Kind.DRAIN and op.arguments["work"] != Work.EVACUATE}
    destroyed = {op.machine for op in plan.operations if op.kind is Kind.DESTROY}
    names = sorted((drains | destroyed) & world.nodes.keys() - world.pods.keys())
    options = DrainOptions(**{**vars(session.cluster.drain), "timeout": 1})

    def forecast(name: str) -> PodForecast:
        return session.api.ask("its pods", lambda c: _forecast(c, name, options, drains=name in drains), subject=name)

    return answers_by_name(forecast, names, limit=PARALLEL_FORECASTS)


def _forecast(client: KubeClient, name: str, options: DrainOptions, *, drains: bool) -> PodForecast:
    listing = list_pods(client, name)
    lost = [
        pod.key for pod in listing.pods if not (pod.controller_kind or pod.mirror or pod.finished or pod.terminating)
    ]
    try:
        waits = describe(preview(client, name, options, listing).blocked) if drains and listing.pods else ""
    except Refused as error:
        return PodForecast(lost, refusal=str(error))
    return PodForecast(lost, waits)


def _require_proxy_login(session: ClusterSession, world: World, plan: Plan) -> None:
    """A run that merely lacks the credential would take it off every node, and make new ones without it."""
    proxy, declared = session.cluster.proxy, session.declared
    applies = any(op.kind in _BUILDS or Phase.TRUST in op.arguments.get("phases", ()) for op in plan.operations)
    if not (proxy and proxy.login is None and applies) or session.credentials.proxy_login:
        return
    differing = [
        (found, node)
        for name, found in world.machines.items()
        if (node := world.nodes.get(name)) and node.alive and node.complete
        if node.record and Phase.TRUST in stale_settings(declared, node.record, found.spec.pool)
    ]
    for found, node in differing[:MACHINES_ASKED]:
        if (seen := session.logins.glance(found, node)) and seen.proxy_login:
            hint = "Give it. To take it off the machines, set proxy.login to false."
            raise InvalidInput("credentials.proxy_login", f"is missing, and {found.name} has one.", hint=hint)


def _with_notes(session: ClusterSession, world: World, plan: Plan) -> Plan:
    """Where it acts, and what it does to new machines that no step says."""
    cluster, fleet = session.cluster, session.fleet
    built = {op.pool for op in plan.operations if op.kind in _BUILDS}
    created = {op.pool for op in plan.operations if op.kind is Kind.CREATE}
    places = [f"On {place[0]}: {where}".strip(": ") for place, where in world.where.items()]
    places += [f"In the cluster at {session.api.client.endpoint.url}"] if cluster.join and session.api.is_open else []
    notes, refusals = dict[str, list[str]](), {}
    for pool in (pool for pool in cluster.pools if pool.name in built):
        lines = [fleet.backend(pool).caveat(pool), _selinux(session, pool)]
        try:
            keys = session.logins.keys_to_admit(pool) if pool.name in created else []
            lines += [f"root is given to the key {fingerprint(key)}" for key in keys]
        except InvalidInput as error:
            refusals[pool.name] = str(error)
        for line in filter(None, lines):
            notes.setdefault(line, []).append(pool.name)
    said = [f"New machines of {', '.join(pools)}: {line}" for line, pools in notes.items()]
    steps = [
        dataclasses.replace(step, refusal=step.refusal or refusals[step.pool])
        if step.pool in refusals and any(op.kind is Kind.CREATE for op in step.operations)
        else step
        for step in plan.steps
    ]
    return dataclasses.replace(plan, steps=steps, places=places, notes=[*plan.notes, *said])


def _selinux(session: ClusterSession, pool: PoolSpec) -> str:
    prepares = pool.bootstrap in (Bootstrap.SSH, Bootstrap.CLOUD_INIT) and Phase.HOST not in pool.skip_phases
    known_without = session.fleet.backend(pool).local and not pool.image
    changes = prepares and pool.selinux == "permissive" and not known_without
    return "SELinux, if it enforces, becomes permissive (selinux: keep declines that)" * changes
