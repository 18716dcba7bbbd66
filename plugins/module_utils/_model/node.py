"""A Kubernetes Node, and what we record on it so that a settled machine needs no login."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from .._errors import Refused
from .digest import digest
from .machine import CLUSTER_LABEL, POOL_LABEL, PREFIX, require_known_format
from .phases import Condition, Phase, Reason
from .spec import CONTROL_PLANE_LABEL, PoolSpec
from .values import Version

RECORD_FORMAT = 1
RECORD_ANNOTATION = PREFIX + "record"
ACTIVITY_ANNOTATION = PREFIX + "activity"
EVACUATION_ANNOTATION = PREFIX + "evacuation-deadline"
REGISTERED_PREFIX = PREFIX + "registered-"


class Activity(StrEnum):
    """Written on a Node before the work begins, so that the next run finishes it. Also the purpose of its cordon."""

    REMOVING = "removing"
    UPGRADING = "upgrading"
    EVACUATING = "evacuating"


@dataclass(frozen=True, kw_only=True)
class NodeRecord:
    """host: how to reach a given host after it has left the declaration. labels, taints: those that we set.

    conditions: [reason, digest] by phase. endpoints: the addresses that it maps the stable API name to.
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
    conditions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    endpoints: Sequence[str] = ()
    complete: bool = False

    def condition(self, phase: str) -> Condition:
        reason, digest = self.conditions.get(phase, (Reason.WAITING, ""))
        return Condition(Reason(reason), digest)

    def encode(self) -> str:
        return json.dumps({"format": RECORD_FORMAT, **vars(self)}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str, node: str) -> NodeRecord:
        what = f"The annotation {RECORD_ANNOTATION} of Node {node}"
        try:
            fields = json.loads(text)
            require_known_format(fields.pop("format"), RECORD_FORMAT, what)
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Refused(f"{what} is damaged.", hint="Remove it; provision writes it again.") from error


class NodeCondition(NamedTuple):
    status: str
    since: float
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Node:
    """`cordon` is what we cordoned it for; None if it is not cordoned, or by somebody else."""

    name: str
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Mapping[str, str]] = ()
    conditions: Mapping[str, NodeCondition] = field(default_factory=dict)
    version: Version | None = None
    provider_id: str = ""
    boot_id: str = ""
    address: str = ""
    record: NodeRecord | None = None
    activity: str = ""
    cordon: str | None = None
    evacuation_deadline: float | None = None
    created: float = 0

    @property
    def cluster(self) -> str:
        return self.labels.get(CLUSTER_LABEL, "")

    @property
    def pool(self) -> str:
        return self.labels.get(POOL_LABEL, "")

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


def label_changes(node: Node, pool: PoolSpec) -> dict[str, str | None]:
    """A merge patch. Labels that others set stay."""
    changes: dict[str, str | None] = {key: value for key, value in pool.labels.items() if node.labels.get(key) != value}
    markers = [key for key in node.labels if key.startswith(REGISTERED_PREFIX)]
    ours = [*(node.record.labels if node.record else ()), *markers, *_marked(node, node.labels if markers else ())]
    return changes | {key: None for key in ours if key not in pool.labels and key in node.labels}


def wanted_taints(node: Node, pool: PoolSpec) -> list[Mapping[str, str]] | None:
    """All taints that the Node should have, or None if it has them. Taints that others set stay."""
    declared = [taint.manifest() for taint in pool.node_taints]
    ours = {*map(taint_id, declared), *(node.record.taints if node.record else ())}
    ours.update(_marked(node, map(taint_id, node.taints)))
    present = {taint_id(taint): taint.get("value", "") for taint in node.taints if taint_id(taint) in ours}
    if present == {taint_id(taint): taint.get("value", "") for taint in declared}:
        return None
    return [*(taint for taint in node.taints if taint_id(taint) not in ours), *declared]


def owned(pool: PoolSpec) -> tuple[list[str], list[str]]:
    """The labels and taints that a record lists as ours."""
    return sorted(pool.labels), sorted(taint_id(taint.manifest()) for taint in pool.node_taints)


def registration_markers(pool: PoolSpec) -> dict[str, str]:
    """Labels that tell what is ours until the Node has its record. A kubelet cannot register with an annotation."""
    labels, taints = owned(pool)
    return {_marker(key): "true" for key in (*labels, *taints)}


def _marker(key: str) -> str:
    return REGISTERED_PREFIX + digest(key, 8)


def _marked(node: Node, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if _marker(key) in node.labels]
