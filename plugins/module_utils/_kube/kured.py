"""kured restarts nodes too, and knows nothing of our Lease."""

from __future__ import annotations

import contextlib

from .._errors import Denied, Refused
from .client import KubeClient

DAEMON_SET = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured"
LOCK_ANNOTATION = "weave.works/kured-node-lock"


def require_kured_idle(client: KubeClient) -> None:
    """In somebody else's cluster we may have no right to look."""
    with contextlib.suppress(Denied):
        annotations = (client.get(DAEMON_SET) or {}).get("metadata", {}).get("annotations") or {}
        if '"nodeID"' in annotations.get(LOCK_ANNOTATION, ""):
            hint = f"Wait for it, or remove the annotation {LOCK_ANNOTATION} of the DaemonSet kube-system/kured."
            raise Refused("kured holds its lock, so another node may be restarting.", hint=hint)
