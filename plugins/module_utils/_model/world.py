"""All that a run has observed. The world is the only state."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from .._base.errors import MachinistError, Refused
from .addons import AddonWork
from .certificates import CertificateEnds, ServingRequest
from .journal import ARRIVAL, MACHINE, Entry, Journal, Work
from .machine import Drift, Machine, State
from .node import Activity, Node
from .quorum import Member, MemberStatus, find_member
from .restoration import Restoration
from .spec import MachineSpec
from .values import Version

STABLE_NAME_SUFFIX = ".machinist.internal"

Place = tuple[str, str]  # A backend, and the location that one of its listings covers.


class ApiState(StrEnum):
    UNUSED = "unused"  # The declaration makes no nodes.
    ABSENT = "absent"  # Every machine has said that it holds no cluster.
    UNKNOWN = "unknown"  # There may be a cluster, and it does not answer.
    LOST = "lost"  # Machines have joined a cluster whose control planes are all gone.
    UP = "up"


@dataclass(frozen=True)
class FoundMachine:
    """A machine of ours, or one that may be. For a pool that was dropped, `spec` is made up from what was stored.

    refusal: how it turned us away. joined: whether kubeadm has ended well on it, if it was asked.
    """

    spec: MachineSpec
    machine: Machine
    place: Place
    drift: Sequence[Drift] = ()
    refusal: MachinistError | None = None
    joined: bool | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_down(self) -> bool:
        return self.machine.terminal or self.machine.state in (State.STOPPED, State.STOPPING, State.INCOMPLETE)

    def has_outlived(self, node: Node) -> bool:
        """It has started anew with a blank disk, or is a namesake of the machine that became this Node."""
        return bool(node.record and self.machine.uid and node.record.uid not in ("", self.machine.uid))


@dataclass(frozen=True, kw_only=True)
class ClusterFacts:
    """What the cluster says of itself. `version` is kubeadm's, which a join must use. `record` is our ConfigMap.

    encrypts: its API servers are given our file of keys. problem: why kubeadm's ConfigMaps cannot be read.
    """

    version: Version | None = None
    endpoint: str = ""
    ca: str = field(default="", repr=False)
    pod_cidr: str = ""
    service_cidr: str = ""
    dns_domain: str = ""
    builtin_network: bool = False
    encrypts: bool = False
    record: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def stable_name(self) -> str:
        """The API's name if we map it on each node, else empty."""
        host = self.endpoint.rpartition(":")[0]
        return host if host.endswith(STABLE_NAME_SUFFIX) else ""


@dataclass(frozen=True)
class PodForecast:
    """Of one node. lost: pods that no controller brings back. waits: what its drain has to wait for."""

    lost: Sequence[str] = ()
    waits: str = ""
    refusal: str = ""


@dataclass(frozen=True, kw_only=True)
class World:
    """nodes: ours. other_nodes: the rest. members: None if etcd was not read. tokens: the purpose of each of ours.

    hearsay: given hosts that have left the declaration, and whose address only their own Node tells. None is contacted.
    elsewhere: machines of ours that have joined a cluster with another CA.
    listed: each place that was listed, with how many machines it creates or deletes at once.
    unlisted: why etcd, or a backend that no pool uses, could not be listed; by its name.
    leftovers: what a teardown has to remove besides machines; only a teardown looks.
    initialiser: the machine on which an init did not finish. problem: why the API is unknown or lost.
    may_wake: waiting may end that, as a machine is booting or at work. now: by the cluster's clock, if there is one.
    volumes: the claims whose data is on each node's own disk. These and `pods` are read only where a plan needs them.
    where: the server, project or folder of each place. offline: the pools whose machines reach no registry.
    certificates: of the machines that were asked. unread_certificates: why others could not be.
    certificates_ended: that is why the API is unknown. serving_requests: each kubelet's newest, where we approve them.
    wants_reboot: why each machine that was asked does; empty if it does not.
    changed_files: by machine, those of ours that were changed by hand. Only a deep look has these and `unread_files`.
    fenced: without an API, the UIDs of the machines that a control plane says a restore has left off.
    etcd: by member's ID, where it was asked. restoration: only a restore looks, and for it the cluster is lost.
    addons: what is due for them, where a goal has asked.
    """

    api: ApiState
    machines: Mapping[str, FoundMachine] = field(default_factory=dict)
    hearsay: Mapping[str, FoundMachine] = field(default_factory=dict)
    elsewhere: Sequence[str] = ()
    strangers: Mapping[tuple[str, str, str], Machine] = field(default_factory=dict)
    places: Mapping[str, Place] = field(default_factory=dict)
    listed: Mapping[Place, int] = field(default_factory=dict)
    unlisted: Mapping[str, str] = field(default_factory=dict)
    leftovers: Sequence[str] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    other_nodes: Mapping[str, Node] = field(default_factory=dict)
    members: Sequence[Member] | None = None
    facts: ClusterFacts = field(default_factory=ClusterFacts)
    journal: Journal = field(default_factory=Journal)
    tokens: Mapping[str, str] = field(default_factory=dict)
    volumes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pods: Mapping[str, PodForecast] = field(default_factory=dict)
    where: Mapping[Place, str] = field(default_factory=dict)
    offline: Sequence[str] = ()
    certificates: Mapping[str, CertificateEnds] = field(default_factory=dict)
    unread_certificates: Mapping[str, str] = field(default_factory=dict)
    certificates_ended: bool = False
    serving_requests: Mapping[str, ServingRequest] = field(default_factory=dict)
    wants_reboot: Mapping[str, str] = field(default_factory=dict)
    changed_files: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unread_files: Mapping[str, str] = field(default_factory=dict)
    fenced: Collection[str] = ()
    etcd: Mapping[str, MemberStatus] = field(default_factory=dict)
    restoration: Restoration | None = None
    addons: Sequence[AddonWork] = ()
    initialiser: str = ""
    problem: str = ""
    may_wake: bool = False
    emulated: bool = False
    now: float = 0

    @cached_property
    def control_plane_nodes(self) -> Sequence[Node]:
        return [node for node in (*self.nodes.values(), *self.other_nodes.values()) if node.is_control_plane]

    @cached_property
    def api_addresses(self) -> Sequence[str]:
        """Where workers should map the stable name to."""
        if front := self.facts.record.get("front"):
            return [front]
        return sorted({node.address for node in self.control_plane_nodes if node.address and self._serves_api(node)})

    def _serves_api(self, node: Node) -> bool:
        if node.activity == Activity.REMOVING:
            return False
        # A run that was killed right after kubeadm has left no record.
        member = self.member_of(node.name)
        return node.joined or node.name not in self.nodes or bool(member and member.serves)

    def require_cluster(self, name: str) -> None:
        if self.api is not ApiState.UP:
            raise Refused(self.problem or f"There is no cluster {name} yet.", hint="Run provision.")

    def is_control_plane(self, name: str) -> bool:
        found, node = self.machines.get(name), self.nodes.get(name) or self.other_nodes.get(name)
        return found.spec.pool.is_control_plane if found else bool(node and node.is_control_plane)

    def member_of(self, name: str) -> Member | None:
        if not self.members or not self.is_control_plane(name):
            return None
        others = [node.address for node in self.control_plane_nodes if node.name != name and node.alive]
        return find_member(self.members, name, self.addresses_of(name), others)

    def addresses_of(self, name: str) -> list[str]:
        found, node = self.machines.get(name), self.nodes.get(name) or self.other_nodes.get(name)
        return list(filter(None, (node.address if node else "", found.machine.internal_ip if found else "")))

    def is_stale(self, node: Node) -> bool:
        return node.name in self.machines and self.machines[node.name].has_outlived(node)

    def work_on(self, name: str) -> Entry | None:
        """The journal's entry, if it is about the machine that has this name now, or else about its Node."""
        entry, found, node = self.journal.machines.get(name), self.machines.get(name), self.nodes.get(name)
        if entry is None or entry.work not in (Work.REMOVE, Work.REPLACE):
            return entry  # Such work may give a machine a blank disk, and so a new UID.
        if found and found.machine.confirmed:
            return entry if found.machine.uid == entry.uid else None
        return entry if node is None or node.uid == entry.node_uid else None

    def is_fenced(self, name: str) -> bool:
        entry, found = self.journal.machines.get(name), self.machines.get(name)
        if not (entry and found and entry.work is Work.FENCED):
            return found is not None and found.machine.uid in self.fenced
        return not (entry.uid and found.machine.uid) or entry.uid == found.machine.uid

    def unapproved_volumes(self, name: str) -> list[str]:
        """Those that have come since its removal was approved."""
        entry = self.work_on(name)
        return [claim for claim in self.volumes.get(name, ()) if not (entry and claim in entry.volumes)]

    def forgets(self, name: str) -> bool:
        """It runs, and would start again with a blank disk."""
        found = self.machines.get(name)
        return found is not None and found.machine.ephemeral and not found.is_down

    def has_yet_to_leave(self, name: str) -> bool:
        """It is a given host that is to arrive in its own place, and still has its old claim."""
        entry, found = self.journal.arrivals.get(name), self.machines.get(name)
        return bool(entry and found and entry.partner == name and found.machine.uid == entry.uid)

    def damage(self, name: str) -> str:
        """What is stored of this machine and cannot be read, with the way out."""
        for key in (MACHINE + name, ARRIVAL + name):
            if key in self.journal.damaged:
                cause = self.journal.damaged[key]
                return f"the key {key} of our journal in kube-system is damaged: {cause}. Remove that key"
        return self.nodes[name].damage if name in self.nodes else ""
