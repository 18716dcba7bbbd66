"""Waits until a drained node has let go of its volumes, so that their pods can start elsewhere."""

from __future__ import annotations

from collections.abc import Iterable

from ..._base.progress import Progress
from ..._base.waiting import NotYet, wait_for
from ..client import Json, KubeClient, segment
from ..cordon import node_path
from .model import Pod, is_dead

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def wait_for_detach(
    client: KubeClient, node_name: str, staying: Iterable[Pod], *, timeout: float, progress: Progress
) -> None:
    """Volumes of the pods that stay are not waited for."""
    kept = _volumes_of(client, staying)

    def detached() -> bool | NotYet:
        node = client.get(node_path(node_name))
        attached = _attached(client, node, kept) if node and not is_dead(node) else []
        return NotYet(f"still attached: {', '.join(attached)}") if attached else True

    wait_for(detached, subject=node_name, what="the detaching of the volumes", timeout=timeout, progress=progress)


def _volumes_of(client: KubeClient, pods: Iterable[Pod]) -> list[Json]:
    volumes = []
    for namespace, name in {(pod.namespace, claim) for pod in pods for claim in pod.claims}:
        claim = client.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{segment(name)}")
        bound_to = claim and claim["spec"].get("volumeName")
        if bound_to and (volume := client.get(f"/api/v1/persistentvolumes/{segment(bound_to)}")):
            volumes.append(volume)
    return volumes


def _attached(client: KubeClient, node: Json, kept: list[Json]) -> list[str]:
    kept_names = {volume["metadata"]["name"] for volume in kept}
    attached = {
        attachment["spec"]["source"].get("persistentVolumeName") or attachment["metadata"]["name"]
        for attachment in client.list(ATTACHMENTS)
        if attachment["spec"]["nodeName"] == node["metadata"]["name"] and attachment["status"].get("attached")
    } - kept_names
    sources = [volume["spec"].get("csi") for volume in kept]
    # The node's status names volumes by driver and handle, which only a CSI volume reveals.
    if all(sources):
        handles = {f"kubernetes.io/csi/{source['driver']}^{source['volumeHandle']}" for source in sources}
        attached |= {volume["name"] for volume in node.get("status", {}).get("volumesAttached") or ()} - handles
    return sorted(attached)
