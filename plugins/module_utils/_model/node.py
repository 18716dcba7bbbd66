"""A Kubernetes Node, and what we record on it so that a settled machine needs no login."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from .digest import digest
from .machine import CLUSTER_LABEL, POOL_LABEL, PREFIX, Machine, Marks
from .phases import Condition, Phase, Reason
from .spec import CONTROL_PLANE_LABEL, ClusterSpec, PoolSpec
from .stored import Damaged, dump_json, fields_of, load_json, read_fields, require_known_format
from .values import LABEL_VALUE, Version

RECORD_FORMAT = 1
RECORD_ANNOTATION = PREFIX + "record"
ACTIVITY_ANNOTATION = PREFIX + "activity"
EVACUATION_ANNOTATION = PREFIX + "evacuation-deadline"
REGISTERED_PREFIX = PREFIX + "registered-"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"

_ANNOTATION = "annotation:"  # Before its key, in a list that also has labels and taints.
_REASONS = set(Reason)
_HOST_KEY = re.compile(r"(?:[A-Za-z0-9@.-]+ [A-Za-z0-9+/=]+)?")


class Activity(StrEnum):
    """A hint on a Node at what is being done to it, and the purpose of our cordon. Only the journal approves work."""

    REMOVING = "removing"
    UPGRADING = "upgrading"
    EVACUATING = "evacuating"
    REBOOTING = "rebooting"


@dataclass(frozen=True, kw_only=True)
class NodeRecord:
    """Its kubelet can write it, so it approves nothing. host: how a given host was reached.

    labels, taints, annotations: those that we set. conditions: [reason, digest] by phase.
    endpoints: the addresses that it maps the stable API name to.
    """

    backend: str
    location: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    uid: str = ""
    address: str = ""
    host: Mapping[str, Any] = field(default_factory=dict)
    host_key: str = ""
    labels: Sequence[str] = ()
    taints: Sequence[str] = ()
    annotations: Sequence[str] = ()
    conditions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    endpoints: Sequence[str] = ()
    complete: bool = False
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def condition(self, phase: str) -> Condition:
        reason, digest = self.conditions.get(phase, (Reason.WAITING, ""))
        return Condition(Reason(reason), digest)

    def encode(self) -> str:
        # The first release takes a key that it does not know for damage.
        fields = {key: value for key, value in fields_of(self).items() if value or key != "annotations"}
        return dump_json({"format": RECORD_FORMAT, **fields})

    @classmethod
    def decode(cls, text: str, cluster: str) -> NodeRecord:
        """Raises Damaged, or Refused for a newer format."""
        fields = load_json(text)
        if not isinstance(fields, dict) or type(fields.get("format")) is not int:
            raise Damaged("it names no format")
        require_known_format(fields.pop("format"), RECORD_FORMAT, "It")
        record = read_fields(cls, fields)
        if not all(len(pair) == 2 and pair[0] in _REASONS for pair in record.conditions.values()):
            raise Damaged("it has a condition that is not known")
        if not _HOST_KEY.fullmatch(record.host_key):
            raise Damaged("its host key is none")
        if (marks := Marks.read(record.marks, cluster)) and marks.damage:
            raise Damaged("its role is not known")
        return record


class NodeCondition(NamedTuple):
    status: str
    since: float
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Node:
    """`pool` is empty unless it is ours. `cordon` is what we cordoned it for; None if we did not.

    damage: why its record cannot be read, with the way out. removable: what `claimed` may give.
    """

    name: str
    pool: str = ""
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Mapping[str, str]] = ()
    conditions: Mapping[str, NodeCondition] = field(default_factory=dict)
    version: Version | None = None
    containerd: Version | None = None
    provider_id: str = ""
    boot_id: str = ""
    address: str = ""
    record: NodeRecord | None = None
    activity: str = ""
    damage: str = ""
    removable: Collection[str] | None = None
    unschedulable: bool = False
    cordon: str | None = None
    skips_remediation: bool = False
    goes_first: bool = False
    evacuation_deadline: float | None = None
    created: float = 0

    @property
    def is_control_plane(self) -> bool:
        return CONTROL_PLANE_LABEL in self.labels

    @property
    def readiness(self) -> NodeCondition:
        return self.conditions.get("Ready") or NodeCondition("Unknown", self.created, "it has not reported yet")

    @property
    def ready(self) -> bool:
        return self.readiness.status == "True"

    @property
    def lacks_only_network(self) -> bool:
        return self.readiness.status == "False" and "NetworkPluginNotReady" in self.readiness.message

    @property
    def alive(self) -> bool:
        return self.ready or self.lacks_only_network

    @property
    def joined(self) -> bool:
        return self.record is not None and self.record.condition(Phase.KUBEADM).reason is Reason.DONE

    @property
    def complete(self) -> bool:
        return self.record is not None and self.record.complete


def taint_id(taint: Mapping[str, str]) -> str:
    return f"{taint['key']}:{taint['effect']}"


def standard_labels(machine: Machine, cluster: ClusterSpec) -> dict[str, str]:
    """What a cloud controller would set, and where there is one does."""
    facts = {
        "topology.kubernetes.io/zone": machine.zone,
        "topology.kubernetes.io/region": machine.region,
        INSTANCE_TYPE_LABEL: machine.instance_type,
    }
    ours = cluster.cloud_provider != "external"
    return {key: value for key, value in facts.items() if ours and value and re.fullmatch(LABEL_VALUE, value)}


def label_changes(node: Node, cluster: ClusterSpec, pool: PoolSpec, machine: Machine) -> dict[str, str | None]:
    """A merge patch. Labels that others set stay, a zone and a region too, as volumes may be bound to them."""
    ours = [*claimed(node), *(key for key in node.labels if key.startswith(REGISTERED_PREFIX))]
    wanted = {
        key: value
        for key, value in standard_labels(machine, cluster).items()
        if key not in node.labels or key in (INSTANCE_TYPE_LABEL, *ours)
    }
    wanted |= {**pool.labels, CLUSTER_LABEL: cluster.name, POOL_LABEL: pool.name}
    changes: dict[str, str | None] = {key: value for key, value in wanted.items() if node.labels.get(key) != value}
    return changes | {key: None for key in ours if key not in wanted and key in node.labels}


def annotation_changes(node: Node, pool: PoolSpec) -> dict[str, str | None]:
    """A merge patch. Annotations that others set stay."""
    has = node.annotations
    ours = claimed(node) if node.record and node.record.annotations else ()
    changes: dict[str, str | None] = {key: value for key, value in pool.annotations.items() if has.get(key) != value}
    return changes | {key: None for key in has if key not in pool.annotations and _ANNOTATION + key in ours}


def wanted_taints(node: Node, pool: PoolSpec) -> list[Mapping[str, str]] | None:
    """All taints that the Node should have, or None if it has them. Taints that others set stay."""
    if not (node.taints or pool.node_taints):
        return None
    declared = [taint.manifest() for taint in pool.node_taints]
    ours = {*map(taint_id, declared), *claimed(node)}
    present = {taint_id(taint): taint.get("value", "") for taint in node.taints if taint_id(taint) in ours}
    if present == {taint_id(taint): taint.get("value", "") for taint in declared}:
        return None
    return [*(taint for taint in node.taints if taint_id(taint) not in ours), *declared]


def claimed(node: Node) -> list[str]:
    """The labels, taints and annotations that the Node says are ours, as far as that can be true."""
    said = [key for kind in recorded(node.record) for key in kind] if node.record else []
    if any(key.startswith(REGISTERED_PREFIX) for key in node.labels):
        said += [key for key in (*node.labels, *map(taint_id, node.taints)) if _marker(key) in node.labels]
    return [key for key in said if node.removable is None or key in node.removable]


def owned(pool: PoolSpec) -> tuple[list[str], list[str], list[str]]:
    """The labels, taints and annotations that a record lists as ours."""
    taints = sorted(taint_id(taint.manifest()) for taint in pool.node_taints)
    return sorted(pool.labels), taints, sorted(_ANNOTATION + key for key in pool.annotations)


def recorded(record: NodeRecord) -> tuple[list[str], list[str], list[str]]:
    return list(record.labels), list(record.taints), list(record.annotations)


def registration_markers(pool: PoolSpec) -> dict[str, str]:
    """Labels that tell what is ours until the Node has its record. A kubelet cannot register with an annotation."""
    labels, taints, _ = owned(pool)
    return {_marker(key): "true" for key in (*labels, *taints)}


def _marker(key: str) -> str:
    return REGISTERED_PREFIX + digest(key, 8)
