"""From a VirtualMachine and its instance to a Machine. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ..._kube.client import Json
from ..._model.machine import CLUSTER_LABEL, PREFIX, Address, Machine, Marks, State
from . import layout
from .layout import HOST_KEY_ANNOTATION, MACHINE_LABEL, ROOT_VOLUME, dig

TERMINAL_LABELS = (PREFIX + "terminal", "capk.cluster.x-k8s.io/vm-is-terminal")
FINAL_PHASES = ("Succeeded", "Failed")
# The first of these that is false says best why a guest does not run.
TELLING_CONDITIONS = ("PodScheduled", "DataVolumesReady", "Synchronized", "Ready")
MAX_REASON = 500
WAITING_FOR_DISK = ("Provisioning", "DataVolumeError", "ErrorPvcNotFound", "WaitingForVolumeBinding")


@dataclass(frozen=True, slots=True)
class Instance:
    """The little that is kept of a VMI, as thousands are held at once. `addresses` are by network."""

    uid: str
    owner: str
    phase: str
    deleting: bool
    ready: bool
    paused: bool
    complaint: str
    terminal_label: str
    host: str
    must_leave: bool
    external_eviction: bool
    addresses: Mapping[str, str]
    cpus: int | None
    memory: int | None

    @classmethod
    def read(cls, vmi: Json) -> Instance:
        metadata, guest, status = vmi["metadata"], vmi["spec"], vmi.get("status") or {}
        holds = {each["type"] for each in status.get("conditions") or () if each.get("status") == "True"}
        external = guest.get("evictionStrategy") == "External"
        owners = (each["uid"] for each in metadata.get("ownerReferences") or () if each["kind"] == "VirtualMachine")
        return cls(
            uid=metadata["uid"],
            owner=next(owners, ""),
            phase=status.get("phase", ""),
            deleting="deletionTimestamp" in metadata,
            # With our probe, Ready tells of the Kubernetes API, which comes only after we have logged in.
            ready="Ready" in holds or layout.probes_api(guest),
            paused="Paused" in holds,
            complaint=_complaint(status),
            terminal_label=_terminal_label(metadata),
            host=status.get("nodeName", ""),
            must_leave=bool(status.get("evacuationNodeName")) and (external or "LiveMigratable" not in holds),
            external_eviction=external,
            addresses={each["name"]: _address(each) for each in status.get("interfaces") or () if each.get("name")},
            cpus=layout.cpus(guest),
            memory=layout.memory(guest),
        )

    @property
    def alive(self) -> bool:
        return not self.deleting and self.phase not in FINAL_PHASES


def stranger(name: str, reason: str) -> Machine:
    return Machine(name=name, marks=None, state=State.UNKNOWN, reason=reason, provider_id=f"kubevirt://{name}")


def read_machine(vm: Json, instance: Instance | None, cluster: str) -> Machine:
    metadata, guest = vm["metadata"], layout.guest_of(vm)
    name, labels = metadata["name"], metadata.get("labels") or {}
    marks = Marks.read(labels, cluster)
    if marks is None:
        owner = f"belongs to cluster {labels[CLUSTER_LABEL]}" if CLUSTER_LABEL in labels else "lacks our labels"
        return stranger(name, f"the VM in namespace {metadata['namespace']} {owner}")
    if labels.get(MACHINE_LABEL, name) != name:
        return stranger(name, f"the VM is somebody's copy of {labels[MACHINE_LABEL]}, with its labels")
    if instance and instance.owner != metadata["uid"]:
        instance = None
    live = instance if instance and instance.alive else None
    persistent = layout.is_persistent(guest)
    uid = metadata["uid"] if persistent else instance.uid if instance else ""
    state = _state(vm, instance)
    end = _why_terminal(vm, instance, persistent)
    pinned_for, _, host_key = (dig(metadata, "annotations", HOST_KEY_ANNOTATION) or "").partition(" ")
    return Machine(
        name=name,
        marks=marks,
        state=state,
        uid=uid,
        terminal=bool(end),
        reason=end or ("" if state in (State.RUNNING, State.STOPPED) else _why_not_running(vm, instance)),
        addresses=_addresses(name, guest, live),
        provider_id=f"kubevirt://{name}",
        instance_type=dig(vm, "spec", "instancetype", "name") or "",
        # A change to the template counts only once the guest has it.
        cpus=live.cpus if live else layout.cpus(guest),
        memory=live.memory if live else layout.memory(guest),
        disk=_disk_size(vm),
        created=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
        host_key=host_key if uid and pinned_for == uid else "",
        evacuating=bool(live and live.must_leave and state is not State.DELETING),
        ephemeral=not persistent,
        details={
            "namespace": metadata["namespace"],
            "status": dig(vm, "status", "printableStatus") or "",
            "host": live.host if live else "",
            "pod_address": live.addresses.get(layout.pod_network(guest), "") if live else "",
            "persistent": persistent,
            "secret": layout.secret_name(guest),
            "vm_uid": metadata["uid"],
            "vmi_uid": instance.uid if instance else "",
        },
    )


def _state(vm: Json, instance: Instance | None) -> State:
    """Not from printableStatus, which lags behind a change and says Stopped for a VM that cannot start."""
    strategy = _strategy(vm)
    if "deletionTimestamp" in vm["metadata"]:
        return State.DELETING
    if instance is None:
        return State.STARTING if strategy in ("Always", "Once") else State.STOPPED
    if strategy == "Halted":
        return State.STOPPED if instance.phase in FINAL_PHASES else State.STOPPING
    if not instance.alive:
        returns = strategy == "Always" or (strategy == "Once" and instance.deleting)
        returns = returns or (strategy == "RerunOnFailure" and instance.phase == "Failed")
        return State.STARTING if returns else State.STOPPED if instance.phase in FINAL_PHASES else State.STOPPING
    if instance.paused or instance.phase == "Unknown":
        return State.UNKNOWN
    return State.RUNNING if instance.phase == "Running" and instance.ready else State.STARTING


def _strategy(vm: Json) -> str:
    return str(vm["spec"].get("runStrategy") or ("Always" if vm["spec"].get("running") else "Halted"))


def _why_terminal(vm: Json, instance: Instance | None, persistent: bool) -> str:
    if label := _terminal_label(vm["metadata"]) or (instance.terminal_label if instance else ""):
        return f"it has the label {label}"
    if instance is None or instance.deleting:
        return ""
    strategy = _strategy(vm)
    if instance.phase in {"Once": FINAL_PHASES, "RerunOnFailure": ("Succeeded",)}.get(strategy, ()):
        return f"its instance ended as {instance.phase}, and the run strategy {strategy} does not start another"
    if instance.alive and instance.must_leave and not instance.external_eviction and not persistent:
        return f"it must leave host {instance.host}, cannot migrate, and loses its container disk when it restarts"
    return ""


def _why_not_running(vm: Json, instance: Instance | None) -> str:
    status = vm.get("status") or {}
    if not status:
        return "KubeVirt has not looked at it yet"
    parts = [status.get("printableStatus", "")]
    parts += [_words(each) for each in status.get("conditions") or () if each["type"] == "Failure"]
    if failures := dig(status, "startFailure", "consecutiveFailCount"):
        parts.append(f"{failures} starts in a row have failed")
    if instance is None:
        parts.append(_complaint(status))
    elif instance.deleting:
        parts.append("its instance is shutting down")
    elif instance.paused:
        parts.append("its instance is paused")
    else:
        parts.append(instance.complaint or f"its instance is {instance.phase or 'new'}")
    return "; ".join(filter(None, parts))


def disk_trouble(volume: Json) -> str:
    """What a DataVolume that is not ready says of itself."""
    status = volume.get("status") or {}
    unmet = [each for each in status.get("conditions") or () if each.get("status") != "True" and each.get("message")]
    if status.get("phase") == "Succeeded" or not unmet:
        return ""
    lacks_modes = any(each.get("reason") == "ErrClaimNotValid" for each in unmet)
    way_out = " (see kubevirt.access_mode and volume_mode)" * lacks_modes
    return f"its disk {volume['metadata']['name']}: {'; '.join(dict.fromkeys(map(_words, unmet)))}{way_out}"


def _complaint(status: Json) -> str:
    false = {each["type"]: each for each in status.get("conditions") or () if each.get("status") == "False"}
    return next((_words(false[kind]) for kind in TELLING_CONDITIONS if kind in false), "")


def _words(condition: Json) -> str:
    return ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))[:MAX_REASON]


def _terminal_label(metadata: Json) -> str:
    return next((label for label in TERMINAL_LABELS if label in (metadata.get("labels") or ())), "")


def _address(interface: Json) -> str:
    """Its IPv4 address. A guest agent may report a link-local IPv6 address before DHCP has answered."""
    candidates = [interface.get("ipAddress") or "", *(interface.get("ipAddresses") or ())]
    return next((each.partition("/")[0] for each in candidates if each and ":" not in each), "")


def _addresses(name: str, guest: layout.Spec, live: Instance | None) -> tuple[Address, ...]:
    """The node's address comes first, and no other stands in while that one is unknown."""
    networks = layout.multus_networks(guest)
    if not networks or not layout.is_masqueraded(guest):
        networks.append(layout.pod_network(guest))
    if live is None or not live.addresses.get(networks[0]):
        return ()
    known = filter(None, map(live.addresses.get, networks))
    return (*(Address("InternalIP", address) for address in known), Address("Hostname", name))


def _disk_size(vm: Json) -> int | None:
    name = dig(layout.volume(layout.guest_of(vm), ROOT_VOLUME), "dataVolume", "name")
    for disk in vm["spec"].get("dataVolumeTemplates") or ():
        if dig(disk, "metadata", "name") == name:
            claim = disk["spec"].get("storage") or disk["spec"].get("pvc")
            return layout.quantity(dig(claim, "resources", "requests", "storage"))
    return None
