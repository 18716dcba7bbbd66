"""kured restarts nodes too, and knows nothing of our Lease."""

from __future__ import annotations

from .._base.errors import Refused
from .client import ApiError, KubeClient

DAEMON_SET = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured"
LOCK_ANNOTATION = "weave.works/kured-node-lock"


def require_kured_idle(client: KubeClient) -> None:
    """In somebody else's cluster we may have no right to look."""
    try:
        annotations = (client.get(DAEMON_SET) or {}).get("metadata", {}).get("annotations") or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return
    if '"nodeID"' in annotations.get(LOCK_ANNOTATION, ""):
        hint = f"Wait for it, or remove the annotation {LOCK_ANNOTATION} of the DaemonSet kube-system/kured."
        raise Refused("kured holds its lock, so another node may be restarting.", hint=hint)
