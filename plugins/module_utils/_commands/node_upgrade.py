"""node_upgrade: existing machines get their pool's version, size and image."""

from __future__ import annotations

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput
from .._model.fields import nearest
from .._model.spec import ClusterSpec
from .._model.world import World
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names, observe_awake
from .._plan.converge import converge
from .._plan.plan import Action, Plan, Step
from .._plan.select import select
from .cluster_kubeconfig import may_outdate_kubeconfig
from .flow import open_run
from .results import names_in, result_of

_UPDATES = (Action.UPGRADE, Action.RESIZE, Action.REPLACE)


def node_upgrade(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, pools = call.params["names"], call.params["pools"]
    with open_run(call, clients) as run:
        session = run.session
        declared = [pool.name for pool in session.cluster.pools]
        for name in pools or ():
            if name not in declared:
                raise InvalidInput("pools", f"{name!r} is not a pool.", hint=nearest(name, declared))

        def goal(world: World) -> Plan:
            check_names(session, names, world)
            plan = converge(session.declared, world)
            servers = {step.machine for step in plan.steps if _is_server(session.cluster, world, step)}
            # The machine that takes a named one's place belongs to it.
            named = {
                *(names or ()),
                *(name for name, entry in world.journal.arrivals.items() if entry.partner in (names or ())),
            }

            def is_update(step: Step) -> bool:
                # No worker may get ahead of the control plane, so that always comes along with a canary.
                in_pools = not pools or step.pool in pools or step.machine in servers
                chosen = in_pools and (names is None or step.machine in named) if step.machine else names != []
                return chosen and (step.action in _UPDATES or step.rollout)

            def clears_the_way(step: Step) -> bool:
                starts = step.action is Action.START and step.machine in servers
                return starts or step.action in (Action.REMOVE_MEMBER, Action.CONFIGURE_CLUSTER)

            def may_bring(step: Step) -> bool:
                return step.rollout or step.action in (*_UPDATES, Action.START, Action.CONFIGURE)

            busy = any(is_update(step) and step.action is not Action.TIDY for step in plan.steps)
            return select(plan, lambda step: is_update(step) or (busy and clears_the_way(step)), may_bring=may_bring)

        report = run.pursue(goal, observe_awake)
        return result_of(
            report,
            upgraded=names_in(report, Action.UPGRADE, Action.RESIZE),
            replaced=names_in(report, Action.REPLACE),
            kubeconfig_may_be_stale=may_outdate_kubeconfig(session, report.steps),
        )


def _is_server(cluster: ClusterSpec, world: World, step: Step) -> bool:
    pool = cluster.pool(step.pool)
    return pool.is_control_plane if pool else world.is_control_plane(step.machine)
