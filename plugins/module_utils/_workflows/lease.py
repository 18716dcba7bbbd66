"""cluster_lease: holding the cluster's Lease across tasks, and letting it go."""

from __future__ import annotations

from .._call import ModuleCall, ModuleResult
from .session import Clients, open_session


def cluster_lease(task: ModuleCall, clients: Clients | None = None) -> ModuleResult:
    with open_session(task, clients, writes=False) as session:
        if not session.find_api():
            return ModuleResult(results={"run_id": session.run_id, "held": False})
        wanted = task.params["state"] == "held"
        changed = session.access.ask("the Lease", lambda _: session.lease.is_ours()) != wanted
        if wanted and not task.check_mode:
            session.keeps_lease = True
            session.take_lease()
        elif changed and not task.check_mode:
            session.access.ask("the Lease", lambda _: session.lease.release())
        diff = {"before": {"held": wanted != changed}, "after": {"held": wanted}}
        return ModuleResult(changed, {"run_id": session.run_id, "held": wanted}, diff)
