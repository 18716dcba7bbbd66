"""Reading Nodes, and writing our part of them."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from .._errors import MachinistError, Refused, Unreachable
from .._model.machine import CLUSTER_LABEL, POOL_LABEL
from .._model.node import (
    ACTIVITY_ANNOTATION,
    EVACUATION_ANNOTATION,
    RECORD_ANNOTATION,
    Activity,
    Node,
    NodeCondition,
    NodeRecord,
    label_changes,
    owned,
    wanted_taints,
)
from .._model.spec import PoolSpec
from .._model.values import Version
from .client import ApiError, Json, KubeClient
from .cordon import CORDON_ANNOTATION, cordon_purpose, node_path
from .times import seconds_of, timestamp_of


def list_nodes(client: KubeClient, cluster: str) -> Iterator[Node]:
    return (parse_node(item, cluster) for item in client.list("/api/v1/nodes"))


def get_node(client: KubeClient, name: str, cluster: str) -> Node | None:
    item = client.get(node_path(name))
    return parse_node(item, cluster) if item else None


def parse_node(item: Json, cluster: str) -> Node:
    metadata, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    text = annotations.get(RECORD_ANNOTATION) if labels.get(CLUSTER_LABEL) == cluster else None
    record = NodeRecord.decode(text, metadata["name"]) if text else None
    internal = (entry["address"] for entry in status.get("addresses") or () if entry["type"] == "InternalIP")
    return Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        labels=labels,
        taints=spec.get("taints") or (),
        conditions={
            entry["type"]: NodeCondition(
                entry["status"], seconds_of(entry.get("lastTransitionTime")), entry.get("message", "")
            )
            for entry in status.get("conditions") or ()
            if entry["type"] == "Ready" or entry["status"] == "True"
        },
        version=Version.find((status.get("nodeInfo") or {}).get("kubeletVersion", "")),
        provider_id=spec.get("providerID", ""),
        boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
        address=next(internal, record.address if record else ""),
        record=record,
        activity=annotations.get(ACTIVITY_ANNOTATION, ""),
        cordon=cordon_purpose(item) if CORDON_ANNOTATION in annotations else None,
        evacuation_deadline=seconds_of(annotations.get(EVACUATION_ANNOTATION)) or None,
        created=seconds_of(metadata.get("creationTimestamp")),
    )


def write_node(
    client: KubeClient, name: str, cluster: str, pool: PoolSpec, record: NodeRecord, provider_id: str = ""
) -> None:
    """Our record, with the pool's labels and taints, in one write."""
    item = client.get(node_path(name))
    if item is None:
        raise Unreachable(f"Node {name} has not registered.")
    node = parse_node(item, cluster)
    labels, taints = owned(pool)
    record = dataclasses.replace(record, labels=labels, taints=taints)
    spec: Json = {"providerID": provider_id} if provider_id and not node.provider_id else {}
    if (all_taints := wanted_taints(node, pool)) is not None:
        spec["taints"] = all_taints
    metadata = {
        "labels": {**label_changes(node, pool), CLUSTER_LABEL: cluster, POOL_LABEL: pool.name},
        "annotations": {RECORD_ANNOTATION: record.encode()},
        # Taints are written as a whole list, which must not undo what somebody added since we read it.
        **({"resourceVersion": item["metadata"]["resourceVersion"]} if "taints" in spec else {}),
    }
    client.patch(node_path(name), {"metadata": metadata, "spec": spec})


def check_provider_id(node: Node, provider_id: str) -> None:
    if node.provider_id not in ("", provider_id):
        raise Refused(
            f"Node {node.name} has the provider ID {node.provider_id}, not {provider_id}, which cannot change.",
            hint="Remove the machine with node_remove and provision again.",
        )


def set_provider_id(client: KubeClient, name: str, provider_id: str) -> None:
    client.patch(node_path(name), {"spec": {"providerID": provider_id}})


def set_activity(client: KubeClient, name: str, activity: Activity | None, *, deadline: float | None = None) -> None:
    annotations = {ACTIVITY_ANNOTATION: activity, EVACUATION_ANNOTATION: timestamp_of(deadline) if deadline else None}
    try:
        client.patch(node_path(name), {"metadata": {"annotations": annotations}})
    except ApiError as error:
        if error.status != 404:
            raise


def delete_node(client: KubeClient, name: str) -> None:
    client.delete(node_path(name))


def report(client: KubeClient, name: str, reason: str, message: str) -> None:
    """An Event on the Node. It only informs, so failing to write it stops nothing."""
    now = timestamp_of(time.time())
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{name[:56]}-"},
        # As for the kubelet's Events, the name stands for the UID, which is how kubectl describe finds them.
        "involvedObject": {"kind": "Node", "name": name, "uid": name},
        "type": "Warning" if reason.startswith("Failed") else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "machinist.k8s"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(MachinistError):
        client.create("/api/v1/namespaces/default/events", event)
