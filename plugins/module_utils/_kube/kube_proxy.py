"""Restarting kube-proxy, and seeing whether its settings work."""

from __future__ import annotations

from .._base.errors import Unreachable
from .._model.machine import PREFIX
from .client import ApiError, Json, KubeClient, segment
from .times import seconds_of

KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"
SETTINGS = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
PODS = "/api/v1/namespaces/kube-system/pods"
# It has no probe. Without this, a pod that fails counts as available for a moment, and the rollout goes on.
PROOF_SECONDS = 15
_STATE = PREFIX + "settings"


def refresh_kube_proxy(client: KubeClient, state: str, *, warily: bool = False) -> None:
    """Its pods restart when `state` changes. They read their settings, and copy /etc/hosts, only at the start."""
    if client.get(KUBE_PROXY):
        spec = {"template": {"metadata": {"annotations": {_STATE: state}}}}
        client.patch(KUBE_PROXY, {"spec": {**spec, **({"minReadySeconds": PROOF_SECONDS} if warily else {})}})


def refresh_cilium(client: KubeClient, state: str) -> None:
    """Where it takes kube-proxy's place, and so calls the API by its name."""
    for path in ("daemonsets/cilium", "deployments/cilium-operator"):
        if client.get(path := f"/apis/apps/v1/namespaces/kube-system/{path}"):
            client.patch(path, {"spec": {"template": {"metadata": {"annotations": {_STATE: state}}}}})


def verdict_on(client: KubeClient, state: str) -> tuple[bool, str] | None:
    """Whether its first pods of that state work, or else their last words. None while that is not known."""
    if not ((client.get(KUBE_PROXY) or {}).get("status") or {}).get("desiredNumberScheduled"):
        return True, ""
    for pod in client.list(PODS, labels={"k8s-app": "kube-proxy"}):
        statuses = (pod.get("status") or {}).get("containerStatuses") or ()
        for status in statuses if (pod["metadata"].get("annotations") or {}).get(_STATE) == state else ():
            if status.get("restartCount") or "terminated" in status.get("state", {}):
                return False, _last_words(client, pod)
            started = (status.get("state", {}).get("running") or {}).get("startedAt")
            if started and client.now() - seconds_of(started) >= PROOF_SECONDS:
                return True, ""
    return None


def _last_words(client: KubeClient, pod: Json) -> str:
    try:
        return str(
            client.request("GET", f"{PODS}/{segment(pod['metadata']['name'])}/log", query={"tailLines": 10}).get(
                "text", ""
            )
        )
    except (ApiError, Unreachable):
        return ""
