"""The phases that make a machine a node, and the conditions that say how each went."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    """In the order in which they run."""

    CLOUD_INIT = "cloud_init"
    TRUST = "trust"
    HOST = "host"
    PACKAGES = "packages"
    EXTRAS = "extras"
    RUNTIME = "runtime"
    ENDPOINT = "endpoint"
    KUBEADM = "kubeadm"
    NETWORK = "network"
    READY = "ready"


SKIPPABLE = tuple(phase for phase in Phase if phase not in (Phase.EXTRAS, Phase.KUBEADM))
HOOKABLE = tuple(phase for phase in Phase if phase not in (Phase.EXTRAS, Phase.READY))


class Moment(StrEnum):
    """What else in a node's life has hooks."""

    UPGRADE = "upgrade"
    REMOVE = "remove"


class Reason(StrEnum):
    DONE = ""
    WAITING = "Waiting"
    SKIP = "Skip"
    FAILED_INIT = "FailedInit"
    FAILED_UPDATE = "FailedUpdate"
    FAILED_DELETE = "FailedDelete"
    FAILED_HEALTH_CHECK = "FailedHealthCheck"


@dataclass(frozen=True)
class Condition:
    """`digest` stands for the inputs that the phase ran with: when they change, it is no longer done."""

    reason: Reason = Reason.DONE
    digest: str = ""
    message: str = ""

    def is_done(self, digest: str) -> bool:
        return self.reason is Reason.DONE and self.digest == digest

    def result(self, name: str) -> dict[str, str]:
        status = {Reason.DONE: "True", Reason.SKIP: "True", Reason.WAITING: "Unknown"}.get(self.reason, "False")
        return {"type": str(name), "status": status, "reason": str(self.reason), "message": self.message}
