"""Which VMs there are and whose they are, found without starting or changing any.

The evidence, from strongest to weakest: the mark, a mount that Multipass lists in every state and that ends with the
VM; the record in a running guest; our note of a VM that has no mark, if the disk has the odd size that we gave it.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._base.errors import Unreachable
from ..._base.waiting import side_by_side
from ..._model.machine import Address, Machine, Marks, State
from ..._model.spec import ClusterSpec
from .client import Client, Failed, Guest, Instance, Missing, Overdue
from .notes import Note, Notes, Stage
from .record import Record, is_mark
from .sizes import in_tenths

PREPARING = "Preparing"  # Our word: Multipass lists no such instance.

_STATES = {
    "Running": State.RUNNING,
    "Delayed Shutdown": State.RUNNING,
    "Starting": State.STARTING,
    "Restarting": State.STARTING,
    "Suspending": State.STOPPING,
    "Stopped": State.STOPPED,
    "Suspended": State.STOPPED,
    "Deleted": State.STOPPED,
}
_DOCKER_BRIDGE = "172.17.0.1"
_ATTEMPTS = 3


@dataclass(frozen=True)
class Vm:
    """With `certain` and no `marks` it is a stranger's. `note` is set only if it is about this very VM."""

    instance: Instance
    info: Mapping[str, Any] = field(default_factory=dict)
    record: Record | None = None
    marks: Marks | None = None
    certain: bool = True
    note: Note | None = None
    address: str = ""
    reason: str = ""

    @property
    def mounts(self) -> dict[str, str]:
        return {target: mount["source_path"] for target, mount in self.info.get("mounts", {}).items()}

    @property
    def user_mounts(self) -> dict[str, str]:
        return {target: source for target, source in self.mounts.items() if not is_mark(target)}

    @property
    def mark_source(self) -> str:
        return self.mounts.get(self.record.mark_target, "") if self.record else ""

    @property
    def finished(self) -> bool:
        """The mark is the last step of a creation."""
        return bool(self.mark_source) or (self.note is not None and self.note.stage is Stage.UNMARKED)

    def machine(self) -> Machine:
        instance = self.instance
        state, provider_id = _STATES.get(instance.state, State.UNKNOWN), f"multipass://{instance.name}"
        if not (self.marks and self.record):
            return Machine(
                name=instance.name,
                marks=None,
                state=state,
                confirmed=self.certain,
                reason=self.reason,
                provider_id=provider_id,
            )
        addresses = (Address("InternalIP", self.address), Address("Hostname", instance.name))
        return Machine(
            name=instance.name,
            marks=self.marks,
            state=state if self.finished else State.INCOMPLETE,
            uid=self.record.uid,
            reason=self.reason,
            addresses=addresses if self.address else (),
            provider_id=provider_id,
            zone=instance.zone,
            created=self.record.created,
            host_key=self.note.host_key if self.note else "",
            details={
                "multipass_state": instance.state,
                "image_release": self.info.get("image_release", ""),
                "image_hash": self.info.get("image_hash", ""),
                "ipv4": [address for address in instance.ipv4 if _parse_address(address)],
                "mounts": self.user_mounts,
                "marked": bool(self.mark_source),
            },
        )


class Survey:
    def __init__(self, client: Client, notes: Notes, cluster: ClusterSpec) -> None:
        self._client = client
        self._notes = notes
        self._cluster = cluster
        self._names = re.compile(rf"{re.escape(cluster.name)}-[a-z0-9-]+-[0-9]+")

    def one(self, name: str) -> Vm | None:
        return next(iter(self.all(only=name)), None)

    def all(self, only: str = "") -> list[Vm]:
        for _ in range(_ATTEMPTS):
            try:
                return self._look(only)
            except Missing:
                continue  # One that was listed has been purged since.
        raise Unreachable("Multipass instances vanished each time they were read.", hint="Try again.")

    def range_holding(self, instance: Instance) -> str:
        """The key of the cluster's range in which its first address lies, if there is one."""
        address = _parse_address(instance.ipv4[0]) if instance.ipv4 and self._cluster.has_nodes else None
        keys = ("pod_cidr", "service_cidr") if address else ()
        return next((f"network.{key}" for key in keys if address in getattr(self._cluster.network, key)), "")

    def _look(self, only: str) -> list[Vm]:
        listed = self._client.instances()
        notes = self._notes.of_cluster(self._cluster.name)
        # A name that has left a pool's `names` has no pattern to be known by.
        named = {*(note.record.name for note in notes), *(name for pool in self._cluster.pools for name in pool.names)}
        names = sorted(name for name in listed if (name in named or self._names.fullmatch(name)) and only in ("", name))
        info = self._client.info(names)
        vms = side_by_side(lambda name: self._examine(listed[name], info[name], listed), names, limit=8)
        for note in notes:
            name = note.record.name
            unlisted = note.stage is Stage.LAUNCHING and name not in listed and only in ("", name)
            if unlisted and self._client.holds_name(name):
                marks = note.record.marks(self._cluster.name)
                reason = "its image is being prepared"
                vms.append(Vm(Instance(name, PREPARING), record=note.record, marks=marks, note=note, reason=reason))
        return vms

    def _examine(self, instance: Instance, info: Mapping[str, Any], listed: Mapping[str, Instance]) -> Vm:
        if info.get("state") != instance.state:
            instance = replace(instance, state=str(info.get("state")), ipv4=())
        vm = self._identify(Vm(instance, info))
        if vm.record is None:
            return vm
        marks = vm.record.marks(self._cluster.name)
        if marks is None:
            return replace(vm, reason=f"it belongs to the cluster {vm.record.cluster}")
        address, reason = self._address(instance, listed)
        return replace(vm, marks=marks, note=self._notes.about(vm.record), address=address, reason=reason)

    def _identify(self, vm: Vm) -> Vm:
        name = vm.instance.name
        if record := Record.among(vm.mounts, name):
            return replace(vm, record=record)
        if guest := self._guest(vm.instance):
            if record := Record.parse(guest.record, name):
                return replace(vm, record=record)
            if guest.booted:
                return replace(vm, reason="its guest has no record of ours")
        note = self._notes.read(name)
        if note and note.stage is not Stage.MARKED and in_tenths(self._client.disk(name)) in note.disks:
            return replace(vm, record=note.record)
        reason = f"it has no mark of ours, and its guest cannot be read (Multipass says {vm.instance.state})"
        off = _STATES.get(vm.instance.state) is State.STOPPED
        if off:
            reason += "; if it is this cluster's, start it with multipass and run again"
        # A stranger's VM may stay off for ever, and must not hold up a cluster that marks its own.
        pool = self._cluster.pool_of(name)
        in_doubt = pool is not None and pool.backend == "multipass" and not (off and pool.settings.mark)
        return replace(vm, certain=not in_doubt, reason=reason)

    def _guest(self, instance: Instance) -> Guest | None:
        try:
            return self._client.read_guest(instance.name) if instance.running else None
        except Missing:
            raise
        except (Failed, Overdue):
            return None

    def _address(self, instance: Instance, listed: Mapping[str, Instance]) -> tuple[str, str]:
        """The address, or why there is none. Until Multipass knows the lease, it lists any other address first."""
        if instance.state == "Deleted":
            return "", "it was deleted in Multipass but not purged; starting it recovers it"
        if not instance.running:
            return "", f"Multipass says {instance.state}"
        address = _parse_address(instance.ipv4[0]) if instance.ipv4 else None
        if address is None or str(address) == _DOCKER_BRIDGE:
            return "", "Multipass does not know its address"
        if key := self.range_holding(instance):
            return "", f"its first address, {address}, lies in {key}, which must not overlap Multipass's"
        for other in listed.values():
            if other.name != instance.name and other.ipv4[:1] == (str(address),):
                return "", f"Multipass gave its address, {address}, to {other.name} too; restart one of them"
        return str(address), ""


def _parse_address(text: str) -> ipaddress.IPv4Address | None:
    try:
        return ipaddress.IPv4Address(text)
    except ValueError:
        return None
