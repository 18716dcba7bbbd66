"""Where a cluster's DNS runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .client import Json, KubeClient

SYSTEM = "/api/v1/namespaces/kube-system"
POLICIES = "/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies"
_ADDRESS = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")


@dataclass(frozen=True)
class ClusterDns:
    """service: ADDRESS:PORT. servers: the node of each pod that is Ready, by ADDRESS:PORT. trouble: why none is."""

    service: str
    servers: Mapping[str, str]
    trouble: str


def read_dns(client: KubeClient) -> ClusterDns | None:
    """None if the cluster has no Service kube-dns that leads to pods."""
    spec = (client.get(f"{SYSTEM}/services/kube-dns") or {}).get("spec") or {}
    port = next((each for each in spec.get("ports") or () if each.get("protocol") == "UDP"), None)
    if not (port and spec.get("selector") and _ADDRESS.fullmatch(spec.get("clusterIP", ""))):
        return None
    target = port["targetPort"] if isinstance(port.get("targetPort"), int) else port["port"]
    listed = client.list(f"{SYSTEM}/pods", labels=spec["selector"])
    pods = [pod for pod in listed if "deletionTimestamp" not in pod["metadata"]]
    servers = {
        f"{address}:{target}": pod["spec"]["nodeName"]
        for pod in pods
        if _ADDRESS.fullmatch(address := pod["status"].get("podIP", ""))
        if any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions") or ())
    }
    return ClusterDns(f"{spec['clusterIP']}:{port['port']}", servers, _trouble(pods[0]) if pods else "it has no pod")


def is_guarded(client: KubeClient) -> bool:
    """Whether a NetworkPolicy may turn away what is no pod."""
    return any(client.list(POLICIES))


def _trouble(pod: Json) -> str:
    status = pod["status"]
    causes = [each["state"].get("waiting") for each in status.get("containerStatuses") or ()]
    causes += [each for each in status.get("conditions") or () if each["status"] == "False"]
    cause: Json = next(filter(None, causes), {})
    words = ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))[:500]
    crash = ". Its log tells why; a node without a name server makes it stop at a loop" * ("CrashLoop" in words)
    return f"{words or 'not Ready'} (pod {pod['metadata']['name']}){crash}"
