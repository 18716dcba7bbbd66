"""Reading Nodes, and writing our part of them."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator

from .._base.errors import MachinistError, Refused, Stale, Unreachable
from .._model.machine import CLUSTER_LABEL, POOL_LABEL, PREFIX, Machine
from .._model.node import (
    ACTIVITY_ANNOTATION,
    EVACUATION_ANNOTATION,
    RECORD_ANNOTATION,
    Activity,
    Node,
    NodeCondition,
    NodeRecord,
    annotation_changes,
    label_changes,
    owned,
    wanted_taints,
)
from .._model.spec import CONTROL_PLANE_LABEL, ClusterSpec, PoolSpec
from .._model.stored import Damaged
from .._model.values import Version
from .client import ApiError, Json, KubeClient
from .cordon import CORDON_ANNOTATION, cordon_purpose, is_cordoned, node_path
from .times import seconds_of, timestamp_of

NODES = "/api/v1/nodes"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
_ADDRESS = re.compile(r"[0-9.]{7,15}")
_UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def list_nodes(client: KubeClient, cluster: str, *, control_planes: bool = False) -> Iterator[Node]:
    labels = {CONTROL_PLANE_LABEL: None} if control_planes else None
    return (parse_node(item, cluster) for item in client.list(NODES, labels=labels))


def get_node(client: KubeClient, name: str, cluster: str, pool: str = "") -> Node | None:
    item = client.get(node_path(name))
    return parse_node(item, cluster, pool) if item else None


def parse_node(item: Json, cluster: str, pool: str = "") -> Node:
    """With `pool` it is known to be ours, whatever its labels say. Its kubelet may have written nearly anything."""
    metadata, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
    name, labels, annotations = metadata["name"], metadata.get("labels") or {}, metadata.get("annotations") or {}
    if not pool and labels.get(CLUSTER_LABEL) == cluster:
        pool = labels.get(POOL_LABEL) or "(none)"
    record, damage = _record(annotations.get(RECORD_ANNOTATION) if pool else None, name, cluster)
    internal = [entry["address"] for entry in status.get("addresses") or () if entry["type"] == "InternalIP"]
    taints, system = spec.get("taints") or (), status.get("nodeInfo") or {}
    # A kubelet stamps its conditions by its own clock; the control plane stamps these taints.
    noticed = max((seconds_of(t.get("timeAdded")) for t in taints if t["key"] in _UNREADY_TAINTS), default=0)
    return Node(
        name=name,
        pool=pool,
        uid=metadata.get("uid", ""),
        labels=labels,
        annotations={key: value for key, value in annotations.items() if not key.startswith(PREFIX)},
        taints=taints,
        conditions={
            entry["type"]: NodeCondition(
                entry["status"],
                max(seconds_of(entry.get("lastTransitionTime")), noticed if entry["type"] == "Ready" else 0),
                entry.get("message", "")[:500],
            )
            for entry in status.get("conditions") or ()
            if entry["type"] == "Ready" or entry["status"] == "True"
        },
        version=Version.find(system.get("kubeletVersion", "")),
        containerd=Version.find(system.get("containerRuntimeVersion", "").removeprefix("containerd://")),
        provider_id=spec.get("providerID", ""),
        boot_id=system.get("bootID", ""),
        address=next(filter(_ADDRESS.fullmatch, [*internal, record.address if record else ""]), ""),
        record=record,
        damage=damage,
        activity=annotations.get(ACTIVITY_ANNOTATION, ""),
        unschedulable=is_cordoned(item),
        cordon=cordon_purpose(item) if CORDON_ANNOTATION in annotations else None,
        skips_remediation=SKIP_REMEDIATION in annotations,
        goes_first=DELETE_MACHINE in annotations,
        evacuation_deadline=seconds_of(annotations.get(EVACUATION_ANNOTATION)) or None,
        created=seconds_of(metadata.get("creationTimestamp")),
    )


def _record(text: str | None, name: str, cluster: str) -> tuple[NodeRecord | None, str]:
    try:
        return NodeRecord.decode(text, cluster) if text else None, ""
    except Damaged as error:
        way_out = f"Run `kubectl annotate node {name} {RECORD_ANNOTATION}-`, and provision writes it again"
        return None, f"its Node's record is damaged: {error}. {way_out}"
    except Refused as error:
        return None, f"its Node's record cannot be read. {error}".rstrip(".")


def write_node(
    client: KubeClient,
    machine: Machine,
    cluster: ClusterSpec,
    pool: PoolSpec,
    record: NodeRecord,
    *,
    removable: Collection[str] | None = None,
) -> None:
    """Our record, with the pool's labels, annotations and taints, in one write."""
    name, provider_id = machine.name, machine.provider_id
    item = client.get(node_path(name))
    if item is None:
        raise Unreachable(f"Node {name} has not registered.")
    node = dataclasses.replace(parse_node(item, cluster.name, pool.name), removable=removable)
    (labels, taints, annotations), unknown = owned(pool), (node.record or record).unknown
    record = dataclasses.replace(record, labels=labels, taints=taints, annotations=annotations, unknown=unknown)
    spec: Json = {"providerID": provider_id} if provider_id and not node.provider_id else {}
    if (all_taints := wanted_taints(node, pool)) is not None:
        spec["taints"] = all_taints
    metadata = {
        "labels": label_changes(node, cluster, pool, machine),
        "annotations": {**annotation_changes(node, pool), RECORD_ANNOTATION: record.encode()},
        # Taints are written as a whole list, which must not undo what somebody added since we read it.
        **({"resourceVersion": item["metadata"]["resourceVersion"]} if "taints" in spec else {}),
    }
    client.patch(node_path(name), {"metadata": metadata, "spec": spec})


def unmark_node(client: KubeClient, name: str) -> None:
    """What a pool has declared stays."""
    metadata = (client.get(node_path(name)) or {}).get("metadata", {})
    ours = {
        kind: [key for key in metadata.get(kind) or () if key.startswith(PREFIX)] for kind in ("labels", "annotations")
    }
    if any(ours.values()):
        client.patch(node_path(name), {"metadata": {kind: dict.fromkeys(keys) for kind, keys in ours.items()}})


def check_provider_id(node: Node, provider_id: str) -> None:
    if node.provider_id not in ("", provider_id):
        raise Refused(
            f"Node {node.name} has the provider ID {node.provider_id}, not {provider_id}, which cannot change.",
            hint="Remove the machine with node_remove and provision again.",
        )


def set_provider_id(client: KubeClient, name: str, provider_id: str) -> None:
    client.patch(node_path(name), {"spec": {"providerID": provider_id}})


def set_activity(client: KubeClient, name: str, activity: Activity | None) -> None:
    annotations = {ACTIVITY_ANNOTATION: activity, EVACUATION_ANNOTATION: None}
    try:
        client.patch(node_path(name), {"metadata": {"annotations": annotations}})
    except ApiError as error:
        if error.status != 404:
            raise


def delete_node(client: KubeClient, node: Node) -> None:
    try:
        client.delete(node_path(node.name), uid=node.uid)
    except ApiError as error:
        if error.status != 409:
            raise
        raise Stale(f"Node {node.name} has registered anew.") from None


def report(client: KubeClient, name: str, reason: str, message: str) -> None:
    """An Event on the Node. It only informs, so failing to write it stops nothing."""
    now = timestamp_of(client.now())
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{name[:56].rstrip('.')}-"},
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
