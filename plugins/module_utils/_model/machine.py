"""A machine as a backend sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from .spec import Role
from .stored import require_known_format

PREFIX = "machinist.k8s/"
CLUSTER_LABEL = PREFIX + "cluster"
POOL_LABEL = PREFIX + "pool"
ROLE_LABEL = PREFIX + "role"
MARKS_FORMAT = 1
_BUILT, _ADOPTED = PREFIX + "built-", PREFIX + "adopted"


class Grade(StrEnum):
    """Of an adopted machine: we can do all with it, or its runtime or its layout is none that we know."""

    WHOLE = "whole"
    RUNTIME = "runtime"
    LAYOUT = "layout"


@dataclass(frozen=True)
class Marks:
    """What makes a machine ours. `built` has a digest of each declared value that only a new machine can change.

    authority: with `join`, a digest of that cluster's CA. damage: why the marks are ours and yet of no use.
    adopted: somebody else made it a node, so its provider ID is not ours to give.
    """

    cluster: str
    pool: str
    role: Role = Role.WORKER
    built: Mapping[str, str] = field(default_factory=dict)
    run: str = ""
    authority: str = ""
    damage: str = ""
    adopted: Grade | None = None

    def labels(self) -> dict[str, str]:
        """The stored form. Keys and values are valid Kubernetes labels."""
        return {
            PREFIX + "format": str(MARKS_FORMAT),
            CLUSTER_LABEL: self.cluster,
            POOL_LABEL: self.pool,
            ROLE_LABEL: str(self.role),
            PREFIX + "run": self.run,
            **({PREFIX + "authority": self.authority} if self.authority else {}),
            **({_ADOPTED: str(self.adopted)} if self.adopted else {}),
            **{_BUILT + name: value for name, value in self.built.items()},
        }

    @classmethod
    def read(cls, labels: Mapping[str, str], cluster: str) -> Marks | None:
        """None unless the labels are those of `cluster`."""
        if labels.get(CLUSTER_LABEL) != cluster or POOL_LABEL not in labels:
            return None
        require_known_format(labels.get(PREFIX + "format", 1), MARKS_FORMAT, f"A machine of cluster {cluster}")
        role = labels.get(ROLE_LABEL, Role.WORKER)
        known, grade = role in set(Role), labels.get(_ADOPTED)
        return cls(
            cluster=cluster,
            pool=labels[POOL_LABEL],
            role=Role(role) if known else Role.WORKER,
            built={key.removeprefix(_BUILT): value for key, value in labels.items() if key.startswith(_BUILT)},
            run=labels.get(PREFIX + "run", ""),
            authority=labels.get(PREFIX + "authority", ""),
            damage="" if known else f"its mark {ROLE_LABEL} is neither {' nor '.join(Role)}; mend that",
            adopted=Grade(grade) if grade in set(Grade) else Grade.LAYOUT if grade else None,
        )


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    DELETING = "deleting"
    INCOMPLETE = "incomplete"  # Its creation was cut off; Backend.create finishes it.
    UNKNOWN = "unknown"


class Power(StrEnum):
    ON = "on"
    OFF = "off"
    RESTART = "restart"


@dataclass(frozen=True)
class Address:
    type: str  # InternalIP, ExternalIP or Hostname, as on a Node
    address: str


@dataclass(frozen=True, kw_only=True)
class Machine:
    """With `confirmed`, no `marks` means a stranger's. Without it, Backend.inspect must tell whose it is.

    uid: differs for a namesake, and after a start with a blank disk; empty when unknown.
    terminal: it will never run again. reason: why it is terminal, stuck or unknown, or whose it is.
    created: seconds since 1970. host_key: the pinned SSH key, as "TYPE BASE64".
    evacuating: its host asks it to leave. ephemeral: each start is with a blank disk.
    details: plain data for machine_info.
    """

    name: str
    marks: Marks | None
    state: State
    confirmed: bool = True
    uid: str = ""
    terminal: bool = False
    reason: str = ""
    addresses: tuple[Address, ...] = ()
    provider_id: str = ""
    instance_type: str = ""
    zone: str = ""
    region: str = ""
    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    created: float | None = None
    host_key: str = ""
    evacuating: bool = False
    ephemeral: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)

    def with_marks(self, marks: Marks) -> Machine:
        return replace(self, marks=marks, confirmed=True, provider_id="" if marks.adopted else self.provider_id)

    @property
    def internal_ip(self) -> str:
        return next((entry.address for entry in self.addresses if entry.type == "InternalIP"), "")

    @property
    def ready(self) -> bool:
        return self.state is State.RUNNING and not self.terminal


@dataclass(frozen=True)
class Drift:
    """A declared value that a machine does not have."""

    field: str
    in_place: bool
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.field} {self.before} -> {self.after}" if self.before else f"{self.field} changed"
