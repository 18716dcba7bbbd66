"""All that a run has observed. The world is the only state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from .machine import Drift, Machine, State
from .node import Activity, Node
from .quorum import Member, find_member
from .spec import MachineSpec
from .values import Version

STABLE_NAME_SUFFIX = ".machinist.internal"


class ApiState(StrEnum):
    UNUSED = "unused"  # The declaration makes no nodes.
    ABSENT = "absent"  # Every machine has said that it holds no cluster.
    UNKNOWN = "unknown"  # There may be a cluster, and it does not answer.
    LOST = "lost"  # Machines have joined a cluster whose control planes are all gone.
    UP = "up"


@dataclass(frozen=True)
class FoundMachine:
    """A machine of ours, or one that may be. For a pool that was dropped, `spec` is made up from what was stored."""

    spec: MachineSpec
    machine: Machine
    drift: Sequence[Drift] = ()

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_down(self) -> bool:
        return self.machine.terminal or self.machine.state in (State.STOPPED, State.STOPPING, State.INCOMPLETE)


@dataclass(frozen=True, kw_only=True)
class ClusterFacts:
    """What the cluster says of itself. `version` is kubeadm's, which a join must use. `record` is our ConfigMap."""

    version: Version | None = None
    endpoint: str = ""
    ca: str = field(default="", repr=False)
    pod_cidr: str = ""
    service_cidr: str = ""
    dns_domain: str = ""
    builtin_network: bool = False
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def stable_name(self) -> str:
        """The API's name if we map it on each node, else empty."""
        host = self.endpoint.rpartition(":")[0]
        return host if host.endswith(STABLE_NAME_SUFFIX) else ""


@dataclass(frozen=True, kw_only=True)
class World:
    """nodes: ours. other_nodes: the rest. members: None if etcd was not read. tokens: the purpose of each of ours.

    initialiser: the machine on which an init did not finish. problem: why the API is unknown or lost.
    may_wake: waiting may end that, as a machine is booting or at work.
    unlisted: why a backend that only Nodes or unused settings name could not be listed.
    """

    api: ApiState
    machines: Mapping[str, FoundMachine] = field(default_factory=dict)
    strangers: Mapping[tuple[str, str, str], Machine] = field(default_factory=dict)
    locations: Mapping[str, str] = field(default_factory=dict)
    listed: frozenset[tuple[str, str]] = frozenset()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    other_nodes: Mapping[str, Node] = field(default_factory=dict)
    members: Sequence[Member] | None = None
    facts: ClusterFacts = field(default_factory=ClusterFacts)
    tokens: Mapping[str, str] = field(default_factory=dict)
    initialiser: str = ""
    problem: str = ""
    may_wake: bool = False
    unlisted: Sequence[str] = ()

    @cached_property
    def control_plane_nodes(self) -> Sequence[Node]:
        return [node for node in (*self.nodes.values(), *self.other_nodes.values()) if node.is_control_plane]

    @cached_property
    def api_addresses(self) -> Sequence[str]:
        """Where workers should map the stable name to."""
        return sorted({node.address for node in self.control_plane_nodes if node.address and self._serves_api(node)})

    def _serves_api(self, node: Node) -> bool:
        if node.activity == Activity.REMOVING:
            return False
        # A run that was killed right after kubeadm has left no record.
        member = self.member_of(node.name)
        return node.joined or node.name not in self.nodes or bool(member and member.serves)

    def member_of(self, name: str) -> Member | None:
        found, node = self.machines.get(name), self.nodes.get(name)
        addresses = (found.machine.internal_ip if found else "", node.address if node else "")
        return find_member(self.members or (), name, *addresses)

    def is_stale(self, node: Node) -> bool:
        """Its machine has started anew with a blank disk, or is a namesake of the one that joined."""
        found = self.machines.get(node.name)
        return bool(found and node.record and found.machine.uid and node.record.uid not in ("", found.machine.uid))
