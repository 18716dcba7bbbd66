"""node_upgrade: existing machines get their pool's version, size and image."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import observe_awake
from .._plan.narrowing import updates
from .._plan.plan import Action
from .cluster_kubeconfig import may_outdate_kubeconfig
from .flow import open_run
from .pauses import pause_results
from .results import names_in, result_of


def node_upgrade(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        report = run.pursue(lambda world: updates(run.converge(world), world, run.scope(world)), observe_awake)
        return result_of(
            report,
            upgraded=names_in(report, Action.UPGRADE, Action.RESIZE),
            replaced=names_in(report, Action.REPLACE),
            kubeconfig_may_be_stale=may_outdate_kubeconfig(run.session, report.steps),
            **pause_results(run, report, "node_upgrade"),
        )
