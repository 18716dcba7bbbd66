"""What a drain is asked, what it makes of each pod, and what it answers. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from ..._base.errors import InvalidInput
from .selector import Selector, parse_selector

MAX_SECONDS = 7 * 24 * 3600
MAX_PODS_IN_MESSAGE = 20
DRAIN_LABEL = "cluster.x-k8s.io/drain"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


@dataclass(frozen=True)
class DrainOptions:
    """`timeout` covers the whole drain, volumes included. Without `grace_period` each pod has its own.

    With `patient`, a pod that may not be evicted is waited for, and does not refuse the drain.
    """

    timeout: float = 300
    force: bool = False
    delete_emptydir_data: bool = False
    pod_selector: str | Mapping[str, str] | None = None
    grace_period: int | None = None
    wait_for_volumes: bool = False
    uncordon_on_failure: bool = False
    disable_eviction: bool = False
    patient: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= MAX_SECONDS:
            raise InvalidInput("timeout", f"must be more than 0 and at most {MAX_SECONDS} seconds.")
        if self.grace_period is not None and not 0 <= self.grace_period <= MAX_SECONDS:
            raise InvalidInput(
                "grace_period", f"must be 0 to {MAX_SECONDS} seconds.", hint="Leave it out to give each pod its own."
            )
        parse_selector(self.pod_selector, "pod_selector")

    @cached_property
    def selector(self) -> Selector:
        return parse_selector(self.pod_selector, "pod_selector")


@dataclass(frozen=True)
class Pod:
    """The little of a pod that a drain needs."""

    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    controller_kind: str | None = None
    mirror: bool = False
    has_emptydir: bool = False
    claims: tuple[str, ...] = ()
    finalizers: tuple[str, ...] = ()
    terminating: bool = False
    finished: bool = False
    ready: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_pod(pod: Mapping[str, Any]) -> Pod:
    metadata, status = pod["metadata"], pod.get("status") or {}
    volumes = pod["spec"].get("volumes") or ()
    claims = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    claims += [f"{metadata['name']}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
    owners = metadata.get("ownerReferences") or ()
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        labels=metadata.get("labels") or {},
        controller_kind=next((owner["kind"] for owner in owners if owner.get("controller")), None),
        mirror=MIRROR_ANNOTATION in (metadata.get("annotations") or {}),
        has_emptydir=any("emptyDir" in volume for volume in volumes),
        claims=tuple(claims),
        finalizers=tuple(metadata.get("finalizers") or ()),
        terminating=bool(metadata.get("deletionTimestamp")),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        ready=_readiness(pod) == "True",
    )


def is_dead(node: Mapping[str, Any]) -> bool:
    """Its kubelet has stopped reporting. One that reports NotReady can still stop pods."""
    return _readiness(node) == "Unknown"


def _readiness(resource: Mapping[str, Any]) -> str | None:
    conditions = (resource.get("status") or {}).get("conditions") or ()
    return next((condition["status"] for condition in conditions if condition["type"] == "Ready"), None)


class Fate(Enum):
    STAYS = auto()
    COMPLETES = auto()
    TERMINATES = auto()
    REFUSED = auto()
    EVICT = auto()


def judge(pod: Pod, options: DrainOptions, *, node_dead: bool) -> tuple[Fate, str]:
    """What becomes of a pod, and why."""
    if not options.selector.matches(pod.labels):
        return Fate.STAYS, "not selected"
    if pod.mirror:
        return Fate.STAYS, "mirror pod"
    if pod.controller_kind == "DaemonSet":
        return Fate.STAYS, "DaemonSet pod"
    rule = pod.labels.get(DRAIN_LABEL)
    if rule == "skip" or (rule == "wait-completed" and (pod.finished or node_dead)):
        return Fate.STAYS, f"labelled {DRAIN_LABEL}={rule}"
    if pod.terminating:
        held = f", held by the finalizer {', '.join(pod.finalizers)}" if pod.finalizers else ""
        return Fate.TERMINATES, f"is still terminating{held}"
    if rule == "wait-completed":
        return Fate.COMPLETES, f"has not completed, and is labelled {DRAIN_LABEL}={rule}"
    objections = []
    if pod.controller_kind is None and not options.force:
        objections.append("has no controller to replace it (allow with force)")
    if pod.has_emptydir and not options.delete_emptydir_data:
        objections.append("would lose its emptyDir data (allow with delete_emptydir_data)")
    if objections and not pod.finished:
        return Fate.COMPLETES if options.patient else Fate.REFUSED, " and ".join(objections)
    return Fate.EVICT, "has not been evicted yet"


@dataclass(frozen=True)
class Blocker:
    """A pod that keeps the drain from finishing. `reason` continues a sentence that starts with the pod."""

    pod: str
    reason: str
    budgets: Sequence[str] = ()
    finalizers: Sequence[str] = ()

    def as_result(self) -> dict[str, Any]:
        return {**vars(self), "budgets": list(self.budgets), "finalizers": list(self.finalizers)}


def describe(blockers: Sequence[Blocker]) -> str:
    named = [f"{blocker.pod} {blocker.reason}" for blocker in blockers[:MAX_PODS_IN_MESSAGE]]
    if len(blockers) > len(named):
        named.append(f"and {len(blockers) - len(named)} more, listed in 'blocked'")
    return "; ".join(named)


@dataclass(frozen=True)
class DrainResult:
    """Pods are `namespace/name`. From `preview` it is a forecast."""

    changed: bool = False
    was_cordoned: bool = False
    cordoned: bool = True
    node_dead: bool = False
    evicted: Sequence[str] = ()
    terminating: Sequence[str] = ()
    ignored: Mapping[str, str] = field(default_factory=dict)
    blocked: Sequence[Blocker] = ()

    @classmethod
    def together(cls, results: Sequence[DrainResult]) -> DrainResult:
        """Of several nodes: whether all are cordoned, and any is dead."""
        return cls(
            changed=any(result.changed for result in results),
            cordoned=bool(results) and all(result.cordoned for result in results),
            node_dead=any(result.node_dead for result in results),
            evicted=sorted(pod for result in results for pod in result.evicted),
            terminating=sorted(pod for result in results for pod in result.terminating),
            ignored={pod: reason for result in results for pod, reason in result.ignored.items()},
            blocked=[blocker for result in results for blocker in result.blocked],
        )

    def as_results(self) -> dict[str, Any]:
        return {
            "cordoned": self.cordoned,
            "node_dead": self.node_dead,
            "evicted": list(self.evicted),
            "terminating": list(self.terminating),
            "ignored": [{"pod": pod, "reason": reason} for pod, reason in sorted(self.ignored.items())],
            "blocked": [blocker.as_result() for blocker in self.blocked],
        }
