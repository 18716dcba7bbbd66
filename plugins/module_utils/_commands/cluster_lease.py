"""cluster_lease: holding the cluster's Lease across tasks, and letting it go."""

from __future__ import annotations

from .._base.call import ModuleCall, ModuleResult
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import has_api


def cluster_lease(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with ClusterSession(call, clients) as session:
        if not has_api(session):
            return ModuleResult(results={"run_id": session.run_id, "held": False})
        wanted = call.params["state"] == "held"
        changed = session.lease.is_ours(anew=True) != wanted
        if wanted and not call.check_mode:
            session.lease.acquire(session.cluster.timeouts.lease, session.progress, anew=True)
        elif changed and not call.check_mode:
            session.lease.release()
        diff = {"before": {"held": wanted != changed}, "after": {"held": wanted}}
        return ModuleResult(changed, {"run_id": session.run_id, "held": wanted}, diff)
