"""Which part of a node reads which setting, so that a change restarts only that part."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

from .digest import digest
from .phases import Phase
from .spec import ClusterSpec, PoolSpec


class Part(StrEnum):
    """Those that run are in the order in which they restart."""

    CONTAINERD = "containerd"
    KUBELET = "kubelet"
    ETCD = "etcd"
    API_SERVER = "kube-apiserver"
    CONTROLLER_MANAGER = "kube-controller-manager"
    SCHEDULER = "kube-scheduler"
    KUBE_VIP = "kube-vip"

    API_NAMES = "apiserver.crt"
    ETCD_NAMES = "etcd.crt"

    CONTAINERS = "containers"  # What running containers were made with, so that it takes a drain.
    MACHINE = "machine"  # What only a new machine can have.
    SYSTEM = "system"  # What rollout.strategy: replace makes a new machine for.
    ISSUER = "issuer"


RUNNING = tuple(Part)[:7]
FILE = "file:"

_SECTIONS = {Part.API_SERVER: "apiServer", Part.CONTROLLER_MANAGER: "controllerManager", Part.SCHEDULER: "scheduler"}
_ETCD_NAMES = ("serverCertSANs", "peerCertSANs")
_OF_CONTAINERS = re.compile(r"cpu-?manager-?policy.*|memory-?manager-?policy|reserved-?(systemcpus|cpus|memory)", re.I)
_OF_KUBELETS_MACHINE = re.compile(r"cgroup-?(driver|root)|(root|cert)-dir|cloud-provider|criSocket", re.I)
_OF_CONTAINERDS_MACHINE = re.compile(r"root|state|snapshotter|SystemdCgroup")
_ISSUER = re.compile(r"service-account-(issuer|key-file|signing-key-file)")
_PATH = re.compile(r"(?<![\w/])/[^\s,=\"':\\]+")


def parts_of(cluster: ClusterSpec, pool: PoolSpec, phase: Phase) -> dict[str, str]:
    """Digests of what each part has of this phase. One that has nothing declared is left out."""
    if phase is Phase.EXTRAS:
        files = {FILE + file.path: " ".join([digest(file), *file.restart]) for file in pool.files}
        return files | _digests({Part.SYSTEM: [pool.files, pool.sysctl, pool.kernel_modules, pool.packages.extra]})
    if phase is Phase.RUNTIME:
        # Another runtime beside runc has keys of the same names, and no container of it is running yet.
        fixed = _picked(pool.containerd, _OF_CONTAINERDS_MACHINE, r"(?!.*runtimes/(?!runc/))")
        return _digests({Part.MACHINE: [fixed], Part.SYSTEM: [pool.containerd]})
    if phase is not Phase.KUBEADM:
        return {}
    inputs, shared = _read_by(cluster, pool), _shared(cluster, pool)
    etcd, kubelet = _etcd(shared), inputs[Part.KUBELET]
    inputs[Part.CONTAINERS] = [_picked(kubelet, _OF_CONTAINERS)]
    inputs[Part.MACHINE] = [
        cluster.cloud_provider != "none",
        etcd.get("dataDir"),
        _picked(etcd, re.compile("data-dir|wal-dir")),
        _picked([kubelet, pool.kubeadm.join_configuration], _OF_KUBELETS_MACHINE),
    ]
    inputs[Part.API_NAMES] = [(shared.get("apiServer") or {}).get("certSANs"), inputs.get(Part.KUBE_VIP)]
    inputs[Part.ETCD_NAMES] = [etcd.get(key) for key in _ETCD_NAMES]
    inputs[Part.ISSUER] = [_picked(shared.get("apiServer"), _ISSUER)]
    return _digests(inputs)


def readers_of(cluster: ClusterSpec, pool: PoolSpec, path: str) -> list[Part]:
    """The parts whose settings name this file, or a folder that holds it."""
    inputs = {Part.CONTAINERD: [pool.containerd], **_read_by(cluster, pool)}
    return [
        part
        for part, settings in inputs.items()
        if any(
            f"{path}/".startswith(f"{named.rstrip('/')}/") for named in _PATH.findall(json.dumps(settings, default=str))
        )
    ]


def _read_by(cluster: ClusterSpec, pool: PoolSpec) -> dict[Part, list[Any]]:
    own, shared = pool.kubeadm, _shared(cluster, pool)

    def patches(target: str) -> dict[str, Any]:
        return {name: patch for name, patch in own.patches.items() if name.startswith(target)}

    flags = (own.join_configuration.get("nodeRegistration") or {}).get("kubeletExtraArgs")
    configurations = [cluster.kubeadm.kubelet_configuration, own.kubelet_configuration]
    inputs = {Part.KUBELET: [*configurations, own.kubelet_args, flags, patches("kubeletconfiguration")]}
    if not pool.is_control_plane:
        return inputs
    common = [shared.get("imageRepository"), shared.get("featureGates")]
    inputs[Part.ETCD] = [_without(_etcd(shared), *_ETCD_NAMES), patches(Part.ETCD), *common]
    for part, section in _SECTIONS.items():
        inputs[part] = [_without(shared.get(section), "certSANs"), patches(part), *common]
    return inputs | ({Part.KUBE_VIP: [cluster.kube_vip]} if cluster.kube_vip else {})


def _shared(cluster: ClusterSpec, pool: PoolSpec) -> Mapping[str, Any]:
    return cluster.kubeadm.cluster_configuration if pool.is_control_plane else {}


def _etcd(shared: Mapping[str, Any]) -> Mapping[str, Any]:
    return (shared.get("etcd") or {}).get("local") or {}


def _without(section: Mapping[str, Any] | None, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in (section or {}).items() if key not in keys}


def _digests(inputs: Mapping[Part, list[Any]]) -> dict[str, str]:
    said = {str(part): [_pruned(each) or None for each in values] for part, values in inputs.items()}
    return {part: digest(values) for part, values in said.items() if any(values)}


def _pruned(value: Any) -> Any:
    """Of a section, what says nothing at its top, as does `extraArgs: []`."""
    return {k: v for k, v in value.items() if v not in (None, [], {})} if isinstance(value, Mapping) else value


def _picked(settings: Any, keys: re.Pattern[str], below: str = "") -> list[str]:
    """The values of the keys and flags of such names, however deep, where the way to them matches `below`."""

    def walk(value: Any, way: str) -> Iterator[str]:
        if isinstance(value, Mapping):
            for key, item in [(value["name"], value["value"])] if value.keys() == {"name", "value"} else value.items():
                if keys.fullmatch(str(key)) and re.match(below, way):
                    yield f"{key}={digest(item)}"
                else:
                    yield from walk(item, f"{way}{key}/")
        elif isinstance(value, list):
            for item in value:
                yield from walk(item, way)

    return sorted(set(walk(settings, "")))
