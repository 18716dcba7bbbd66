"""From a declared machine to its VirtualMachine and Secret. No I/O."""

from __future__ import annotations

import base64
import copy
import json
import re
from collections.abc import Mapping
from typing import Any

from ..._base.errors import InvalidInput
from ..._kube.client import Json
from ..._model.digest import digest
from ..._model.machine import CLUSTER_LABEL, POOL_LABEL, ROLE_LABEL, Marks
from ..._model.spec import MachineSpec, PoolSpec, Role
from ..._model.values import API_PORT, DNS_LABEL, DNS_NAME, GIB, MIB
from . import layout
from .layout import CLOUD_INIT_VOLUME, MACHINE_LABEL, ROOT_VOLUME, dig
from .settings import KubeVirtSettings

DEFAULT_CPUS = 2
DEFAULT_MEMORY = 4 * GIB
DEFAULT_DISK = 20 * GIB
MAX_SECRET_BYTES = 1000 * 1000

_CLONE = re.compile(rf"(pvc|datasource)://(?:({DNS_LABEL.pattern})/)?({DNS_NAME.pattern})")
_CONTAINER = re.compile(r"(?:docker://)?([a-z0-9][A-Za-z0-9._:-]*(?:/[A-Za-z0-9._-]+)*(?::[\w.-]+)?(?:@sha256:\w+)?)")


def virtual_machine(spec: MachineSpec, marks: Marks, suffix: str) -> Json:
    """`suffix` goes into the names of its Secret and disks, so that it never meets those of an earlier namesake."""
    settings: KubeVirtSettings = spec.settings
    vm = overlay(_ours(spec, marks), copy.deepcopy(settings.template))
    guest = vm["spec"]["template"]["spec"]
    if not vm["spec"].get("instancetype"):
        if layout.cpus(guest) is None:
            guest["domain"].setdefault("cpu", {})["cores"] = DEFAULT_CPUS
        if layout.memory(guest) is None:
            guest["domain"].setdefault("memory", {})["guest"] = _mebibytes(DEFAULT_MEMORY)
    for disk in vm["spec"].get("dataVolumeTemplates", ()):
        short = disk["metadata"]["name"]
        disk["metadata"]["name"] = f"{spec.name}-{short}-{suffix}"
        for volume in guest["volumes"]:
            if dig(volume, "dataVolume", "name") == short:
                volume["dataVolume"]["name"] = disk["metadata"]["name"]
    reference = {"name": f"{spec.name}-{CLOUD_INIT_VOLUME}-{suffix}"}
    source = {"secretRef": reference}
    if settings.network_data or _outgrows_default_networking(guest):
        source["networkDataSecretRef"] = reference
    guest["volumes"].append({"name": CLOUD_INIT_VOLUME, "cloudInitNoCloud": source})
    guest["domain"]["devices"]["disks"].append({"name": CLOUD_INIT_VOLUME, "disk": {"bus": "virtio"}})
    return vm


def secret_data(spec: MachineSpec, user_data: str) -> dict[str, str]:
    data = {
        "userdata": user_data.encode(),
        "networkdata": json.dumps(spec.settings.network_data or _dhcp_everywhere(spec)).encode(),
    }
    if sum(map(len, data.values())) > MAX_SECRET_BYTES:
        raise InvalidInput(spec.pool.path, f"its user data is over {MAX_SECRET_BYTES} bytes, the limit for a Secret.")
    return {key: base64.b64encode(value).decode() for key, value in data.items()}


def secret(vm: Json, data: Mapping[str, str]) -> Json:
    """For a VM that exists: it has its owner from the first moment."""
    metadata = vm["metadata"]
    owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "metadata": {
            "name": layout.secret_name(layout.guest_of(vm)),
            "labels": {CLUSTER_LABEL: metadata["labels"][CLUSTER_LABEL], MACHINE_LABEL: metadata["name"]},
            "ownerReferences": [owner],
        },
        "data": data,
    }


def size(pool: PoolSpec) -> Json:
    """The part of `domain` that says what the pool declares."""
    domain: Json = {"cpu": {"cores": pool.cpus}} if pool.cpus else {}
    return domain | ({"memory": {"guest": _mebibytes(pool.memory)}} if pool.memory else {})


def has_container_disk(pool: PoolSpec) -> bool:
    """A node has one only where that was asked for by name."""
    settings: KubeVirtSettings = pool.settings
    asked = settings.ephemeral or (pool.is_control_plane and "disk" in settings.control_plane_may_lose)
    return bool(_CONTAINER.fullmatch(pool.image)) and not pool.disk and (asked or not pool.makes_nodes)


def control_plane_labels(cluster: str) -> dict[str, str]:
    return {CLUSTER_LABEL: cluster, ROLE_LABEL: str(Role.CONTROL_PLANE)}


def overlay(base: Mapping[str, Any], addition: Mapping[str, Any]) -> Json:
    """Mappings merge and null removes a key. Lists join, but an item takes the place of one with its name."""
    merged = dict(base)
    for key, value in addition.items():
        present = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            merged[key] = overlay(present if isinstance(present, Mapping) else {}, value)
        elif isinstance(present, list) and isinstance(value, list):
            named = {_name(item): item for item in value if _name(item)}
            kept = [named.get(_name(item), item) for item in present]
            merged[key] = kept + [item for item in value if item not in kept]
        else:
            merged[key] = value
    return merged


def _name(item: Any) -> str:
    return str(dig(item, "name") or dig(item, "metadata", "name") or "")


def _ours(spec: MachineSpec, marks: Marks) -> Json:
    pool = spec.pool
    settings: KubeVirtSettings = spec.settings
    networks, interfaces = _networks(spec)
    volumes, data_volumes = _root_disk(pool)
    devices = {"disks": [{"name": ROOT_VOLUME, "disk": {"bus": "virtio"}}], "interfaces": interfaces}
    for disk in pool.disks:
        devices["disks"].append({"name": disk.name, "serial": disk.name, "disk": {"bus": "virtio"}})
        if has_container_disk(pool):
            volumes.append({"name": disk.name, "emptyDisk": {"capacity": _mebibytes(disk.size)}})
        else:
            volumes.append({"name": disk.name, "dataVolume": {"name": disk.name}})
            data_volumes.append(_data_volume(disk.name, {"source": {"blank": {}}}, disk.size, settings))
    guest: Json = {"domain": {**size(pool), "devices": devices}, "networks": networks, "volumes": volumes}
    if settings.eviction_strategy:
        guest["evictionStrategy"] = settings.eviction_strategy
    if pool.role is Role.CONTROL_PLANE and settings.spread != "none":
        guest["affinity"] = {"podAntiAffinity": _apart(marks.cluster, required=settings.spread == "required")}
    if pool.is_control_plane and settings.api_service != "none" and settings.pod_network != "none":
        # Without it the Service would also lead to control planes that have not joined yet, or are down.
        check = {"scheme": "HTTPS", "port": API_PORT, "path": "/readyz"}
        guest["readinessProbe"] = {"httpGet": check, "periodSeconds": 2, "timeoutSeconds": 10, "failureThreshold": 5}
    labels = {**marks.labels(), MACHINE_LABEL: spec.name}
    inherited = {key: labels[key] for key in (CLUSTER_LABEL, POOL_LABEL, ROLE_LABEL, MACHINE_LABEL)}
    body: Json = {"runStrategy": settings.run_strategy, "template": {"metadata": {"labels": inherited}, "spec": guest}}
    if data_volumes:
        body["dataVolumeTemplates"] = data_volumes
    for key in ("instancetype", "preference"):
        if name := getattr(settings, key):
            scope = "" if name.startswith("./") else "Cluster"
            body[key] = {"kind": f"VirtualMachine{scope}{key.title()}", "name": name.removeprefix("./")}
    metadata = {"name": spec.name, "labels": labels}
    return {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata, "spec": body}


def _root_disk(pool: PoolSpec) -> tuple[list[Json], list[Json]]:
    """Volumes and DataVolume templates. There are none without an image: then the user's template has them."""
    if not pool.image:
        return [], []
    origin: Json
    size: int | None = pool.disk or DEFAULT_DISK
    if re.fullmatch(r"https?://[^\s@/]+/\S+", pool.image):
        origin = {"source": {"http": {"url": pool.image}}}
    elif clone := _CLONE.fullmatch(pool.image):
        size = pool.disk  # Without it CDI takes the source's size, and it would refuse a smaller one.
        source = {"namespace": clone[2] or pool.settings.namespace, "name": clone[3]}
        origin = {"source": {"pvc": source}} if clone[1] == "pvc" else {"sourceRef": {"kind": "DataSource", **source}}
    elif not (container := _CONTAINER.fullmatch(pool.image)):
        raise InvalidInput(
            f"{pool.path}.image",
            "is not an image that KubeVirt can fetch.",
            hint="Give a container image, an http(s) URL without a login, pvc://NAME or datasource://NAME.",
        )
    elif not has_container_disk(pool):
        origin = {"source": {"registry": {"url": f"docker://{container[1]}"}}}
    else:
        return [{"name": ROOT_VOLUME, "containerDisk": {"image": container[1]}}], []
    template = _data_volume(ROOT_VOLUME, origin, size, pool.settings)
    return [{"name": ROOT_VOLUME, "dataVolume": {"name": ROOT_VOLUME}}], [template]


def _data_volume(name: str, origin: Json, size: int | None, settings: KubeVirtSettings) -> Json:
    storage = {
        "resources": size and {"requests": {"storage": _mebibytes(size)}},
        "storageClassName": settings.storage_class,
        "accessModes": settings.access_mode and [settings.access_mode],
        "volumeMode": settings.volume_mode,
    }
    given = {key: value for key, value in storage.items() if value}
    return {"metadata": {"name": name}, "spec": {**origin, "storage": given}}


def _networks(spec: MachineSpec) -> tuple[list[Json], list[Json]]:
    settings: KubeVirtSettings = spec.settings
    networks: list[Json] = []
    interfaces: list[Json] = []
    if settings.pod_network != "none":
        networks.append({"name": "default", "pod": {}})
        interfaces.append({"name": "default", settings.pod_network: {}})
    for number, attachment in enumerate(settings.networks, 1):
        # A DHCP lease outlives a restart only if the MAC does. 02 marks it as locally administered.
        mac = ":".join(re.findall("..", "02" + digest([settings.context, settings.namespace, spec.name, number], 10)))
        networks.append({"name": f"net{number}", "multus": {"networkName": attachment}})
        interfaces.append({"name": f"net{number}", "bridge": {}, "macAddress": mac})
    return networks, interfaces


def _dhcp_everywhere(spec: MachineSpec) -> Json:
    """SSH, the probe and the Service arrive by the pod network, so a router of Multus must not take the replies."""
    macs = [interface["macAddress"] for interface in _networks(spec)[1] if "macAddress" in interface]
    # networkd takes the first name in the alphabet that matches. The usual metric is 100.
    ethernets: Json = {
        f"a{number:02}": {
            "match": {"macaddress": mac},
            "dhcp4": True,
            "dhcp4-overrides": {"route-metric": 200 + number},
        }
        for number, mac in enumerate(macs, 1)
    }
    return {"version": 2, "ethernets": {**ethernets, "all": {"match": {"name": "e*"}, "dhcp4": True}}}


def _outgrows_default_networking(guest: Json) -> bool:
    """Left alone, cloud-init sets up one interface, once, by its MAC. A bridged pod's MAC changes at each start."""
    return len(guest["networks"]) > 1 or (layout.is_bridged_to_pod(guest) and layout.is_persistent(guest))


def _apart(cluster: str, *, required: bool) -> Json:
    term = {"labelSelector": {"matchLabels": control_plane_labels(cluster)}, "topologyKey": "kubernetes.io/hostname"}
    if required:
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}


def _mebibytes(size: int) -> str:
    return f"{size // MIB}Mi"
