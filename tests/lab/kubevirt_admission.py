"""What KubeVirt's webhooks refuse in a VirtualMachine beyond its schema, and what they add to it."""

import base64
import binascii
import re
import uuid

from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.layout import dig, quantity

RUN_STRATEGIES = {"Always", "RerunOnFailure", "Once", "Manual", "Halted"}
EVICTION_STRATEGIES = {"None", "LiveMigrate", "LiveMigrateIfPossible", "External"}
BINDINGS = {"bridge", "masquerade", "sriov", "binding"}
RESERVED_LABELS = {
    f"kubevirt.io/{name}"
    for name in (
        "created-by",
        "nodeName",
        "schedulable",
        "migrationJobUID",
        "migrationTargetNodeName",
        "install-strategy",
    )
}
MAX_INLINE = 2048


def add_defaults(vm):
    vm["metadata"].setdefault("annotations", {})["kubevirt.io/latest-observed-api-version"] = "v1"
    guest = dig(vm, "spec", "template", "spec") or {}
    if domain := guest.get("domain"):
        guest.setdefault("architecture", "amd64")
        domain.setdefault("machine", {"type": "q35"})
        domain["firmware"] = {"uuid": str(uuid.uuid4()), "serial": str(uuid.uuid4()), **domain.get("firmware", {})}
        if (size := quantity(dig(domain, "memory", "guest"))) and size % 2**30 == 0:
            domain["memory"]["guest"] = f"{size // 2**30}Gi"


def objections(vm, *, bridge_on_pod_network=True):
    """For a VM that has passed the schema."""
    spec, guest = vm["spec"], vm["spec"]["template"]["spec"]
    if ("running" in spec) == ("runStrategy" in spec):
        yield "exactly one of running and runStrategy must be set"
    if spec.get("runStrategy", "Always") not in RUN_STRATEGIES:
        yield "unknown runStrategy"
    if guest.get("evictionStrategy", "None") not in EVICTION_STRATEGIES:
        yield "unknown evictionStrategy"
    if RESERVED_LABELS & set(dig(spec, "template", "metadata", "labels") or ()):
        yield "a template label is reserved"
    yield from _disks(guest)
    yield from _cloud_init(guest)
    yield from _networks(guest, bridge_on_pod_network)
    yield from _data_volumes(spec, guest)
    yield from _resources(spec, guest["domain"])


def _names(items):
    return [item["name"] for item in items]


def _disks(guest):
    disks, volumes = guest["domain"]["devices"].get("disks", []), guest.get("volumes", [])
    for items in (disks, volumes, guest.get("networks", [])):
        if len(set(_names(items))) < len(items):
            yield "a disk, volume or network name is repeated"
    for name in set(_names(disks)) - set(_names(volumes)):
        yield f"disk {name} has no volume"
    for name in [*_names(disks), guest.get("hostname", "unset")]:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            yield f"{name} is not a DNS label"
    if any(len(volume) != 2 for volume in volumes):
        yield "a volume must have exactly one source"
    if any("hostDisk" in volume for volume in volumes):
        yield "the HostDisk feature gate is not enabled"
    if any(dig(disk, "disk", "bus") == "ide" for disk in disks):
        yield "the ide bus is not supported"
    order = [disk["bootOrder"] for disk in disks if "bootOrder" in disk]
    if len(set(order)) < len(order) or min(order, default=1) < 1:
        yield "a boot order is repeated or below 1"


def _cloud_init(guest):
    for volume in guest.get("volumes", ()):
        source = volume.get("cloudInitNoCloud", volume.get("cloudInitConfigDrive"))
        if source is None:
            continue
        if not source or len({"userData", "userDataBase64", "secretRef"} & source.keys()) > 1:
            yield "cloud-init needs one source of user data"
        for key in ("userData", "networkData"):
            try:
                inline = source.get(key, "").encode() or base64.b64decode(source.get(f"{key}Base64", ""), validate=True)
            except binascii.Error:
                yield f"{key}Base64 is not base64"
            else:
                if len(inline) > MAX_INLINE:
                    yield f"{key} exceeds {MAX_INLINE} bytes"


def _networks(guest, bridge_on_pod_network):
    networks, interfaces = guest.get("networks", []), guest["domain"]["devices"].get("interfaces", [])
    on_pod = _names(network for network in networks if "pod" in network)
    if set(_names(networks)) != set(_names(interfaces)):
        yield "networks and interfaces must be paired by name"
    if len(on_pod) > 1:
        yield "more than one interface is on the pod network"
    if networks and not on_pod and {"httpGet", "tcpSocket"} & set(guest.get("readinessProbe", ())):
        yield "a readinessProbe needs the pod network"
    for interface in interfaces:
        if len(BINDINGS & interface.keys()) != 1:
            yield "an interface must have exactly one binding"
        if "masquerade" in interface and interface["name"] not in on_pod:
            yield "masquerade works only on the pod network"
        if "bridge" in interface and interface["name"] in on_pod and not bridge_on_pod_network:
            yield "bridge on the pod network is not enabled"


def _data_volumes(spec, guest):
    used = {dig(volume, "dataVolume", "name") for volume in guest.get("volumes", ())} - {None}
    for template in spec.get("dataVolumeTemplates", ()):
        body = template["spec"]
        if dig(template, "metadata", "name") not in used:
            yield "a dataVolumeTemplate has no name, or no volume uses it"
        if ("pvc" in body) == ("storage" in body):
            yield "a dataVolumeTemplate needs exactly one of pvc and storage"
        if len(body.get("source", ())) + ("sourceRef" in body) != 1:
            yield "a dataVolumeTemplate needs exactly one source"


def _resources(spec, domain):
    requests, limits = (dig(domain, "resources", key) or {} for key in ("requests", "limits"))
    sized = {"cores", "sockets", "threads"} & set(domain.get("cpu", ())) or dig(domain, "memory", "guest")
    if "instancetype" in spec and (sized or {"cpu", "memory"} & {*requests, *limits}):
        yield "CPU and memory conflict with the instancetype"
    if "memory" in requests:
        asked = quantity(requests["memory"]) or 0
        if asked < 10**6 or asked > (quantity(limits.get("memory")) or asked):
            yield "the memory request is under 1M or above its limit"
