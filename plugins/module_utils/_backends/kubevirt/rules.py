"""What a pool on KubeVirt may not declare. It is judged by the VM that it would get, template and all."""

from __future__ import annotations

from collections.abc import Mapping

from ..._base.errors import InvalidInput
from ..._kube.client import Json
from ..._model.machine import PREFIX, Marks
from ..._model.rules import refuse_fields
from ..._model.spec import Bootstrap, ClusterSpec, MachineSpec, PoolSpec
from . import layout
from .layout import CLOUD_INIT_VOLUME, MACHINE_LABEL, ROOT_VOLUME, dig
from .manifest import virtual_machine
from .settings import KubeVirtSettings

MAX_NETWORKS = 16
_BRIDGE_MAY_MIGRATE = "kubevirt.io/allow-pod-bridge-network-live-migration"


def place_of(settings: KubeVirtSettings) -> str:
    """Leaves out the kubeconfig, whose path differs between controllers."""
    return f"{settings.context}/{settings.namespace}" if settings.context else settings.namespace


def wants_service(cluster: ClusterSpec) -> bool:
    pools = cluster.control_plane_pools
    on_kubevirt = any(pool.backend == "kubevirt" and pool.settings.api_service != "none" for pool in pools)
    return on_kubevirt and not cluster.api_endpoint and not cluster.kube_vip


def check_pool(pool: PoolSpec, cluster: ClusterSpec) -> None:
    settings: KubeVirtSettings = pool.settings
    refuse_fields(pool, ["image_checksum"], "Pin a container image by its digest instead.")
    _check_template(pool)
    if len(settings.networks) > MAX_NETWORKS:
        raise _wrong(pool, "networks", f"has over {MAX_NETWORKS} networks.")
    try:
        _check_sample(pool, cluster)
    except (KeyError, TypeError, AttributeError, ValueError):
        if not settings.template:
            raise
        hint = "Compare it with `kubectl explain virtualmachine.spec`."
        raise _wrong(pool, "template", "does not have the shape of a VirtualMachine.", hint) from None
    for other in cluster.pools:
        same_place = other.backend == pool.backend and place_of(other.settings) == place_of(settings)
        if same_place and other.settings.kubeconfig != settings.kubeconfig:
            hint = "Give each hosting cluster a `context` with a name of its own."
            raise _wrong(pool, "kubeconfig", f"differs from that of pool {other.name}.", hint)
    if pool.is_control_plane and settings.api_service != "none" and wants_service(cluster):
        _check_service(pool, cluster)


def _wrong(pool: PoolSpec, key: str, problem: str, hint: str = "") -> InvalidInput:
    return InvalidInput(f"{pool.path}.kubevirt.{key}", problem, hint=hint)


def _check_sample(pool: PoolSpec, cluster: ClusterSpec) -> None:
    spec = MachineSpec(pool.names[0] if pool.names else cluster.machine_name(pool, 0), pool)
    vm = virtual_machine(spec, Marks(cluster.name, pool.name, pool.role), "sample")
    if not all(dig(each, "metadata", "labels", MACHINE_LABEL) for each in (vm, vm["spec"]["template"])):
        raise _wrong(
            pool, "template", "would remove our labels.", "Give metadata and labels as mappings, or not at all."
        )
    _check_size(pool, vm)
    _check_disk(pool, vm)
    _check_networks(pool, cluster, layout.guest_of(vm))
    if pool.is_control_plane:
        _check_survival(pool, layout.guest_of(vm))


def _check_template(pool: PoolSpec) -> None:
    template = pool.settings.template
    for key in template.keys() - {"metadata", "spec"}:
        raise _wrong(pool, f"template.{key}", "is not a known key.", "Use metadata and spec.")
    for place in (template, dig(template, "spec", "template")):
        for key, values in _mapping(dig(place, "metadata")).items():
            if key not in ("labels", "annotations"):
                raise _wrong(pool, "template", f"metadata.{key} is set by us.", "Give labels and annotations only.")
            if any(name.startswith(PREFIX) for name in _mapping(values)):
                raise _wrong(pool, "template", f"{key} under {PREFIX} are ours.", "Use another prefix.")
    if {"running", "runStrategy"} & _mapping(template.get("spec")).keys():
        raise _wrong(pool, "template", "must not say whether the VM runs.", "Use run_strategy.")
    volumes = dig(layout.guest_of(template), "volumes")
    for volume in map(_mapping, volumes if isinstance(volumes, list) else ()):
        if volume.get("name") == CLOUD_INIT_VOLUME or {"cloudInitNoCloud", "cloudInitConfigDrive"} & volume.keys():
            raise _wrong(pool, "template", "the cloud-init volume is ours.", "Use cloud_init and network_data.")


def _mapping(value: object) -> Mapping[str, object]:
    return value if isinstance(value, Mapping) else {}


def _check_size(pool: PoolSpec, vm: Json) -> None:
    if vm["spec"].get("instancetype"):
        for field in (field for field in ("cpus", "memory") if getattr(pool, field)):
            raise InvalidInput(f"{pool.path}.{field}", "is set by the instancetype.", hint="Give one or the other.")
    theirs = layout.guest_of(pool.settings.template)
    if pool.cpus and layout.cpus(theirs):
        raise InvalidInput(f"{pool.path}.cpus", "is also set in kubevirt.template.", hint="Give it once.")
    if pool.memory and dig(theirs, "domain", "memory", "guest"):
        raise InvalidInput(f"{pool.path}.memory", "is also set in kubevirt.template.", hint="Give it once.")


def _check_disk(pool: PoolSpec, vm: Json) -> None:
    guest = layout.guest_of(vm)
    root = layout.volume(guest, ROOT_VOLUME)
    if not root:
        hint = f"Give a container disk or a URL, or a volume named {ROOT_VOLUME} in kubevirt.template."
        raise InvalidInput(f"{pool.path}.image", "is required.", hint=hint)
    if not pool.image:
        refuse_fields(pool, ["disk"], "Without an image, the size belongs in kubevirt.template.")
    if pool.settings.ephemeral and layout.is_persistent(guest):
        raise _wrong(pool, "ephemeral", "needs a container image, and no disk.", "Set it to false for this pool.")
    own_disks = [disk["metadata"]["name"] for disk in vm["spec"].get("dataVolumeTemplates", ())]
    if layout.is_persistent(guest) and dig(root, "dataVolume", "name") not in own_disks:
        hint = "Use image: pvc://NAME to clone it, or an entry of dataVolumeTemplates."
        raise _wrong(pool, "template", "all machines of the pool would boot from one disk.", hint)


def _check_networks(pool: PoolSpec, cluster: ClusterSpec, guest: layout.Spec) -> None:
    if pool.bootstrap is Bootstrap.CLOUD_INIT and len(guest["networks"]) > 1 and not cluster.network.node_cidr:
        raise InvalidInput(
            "network.node_cidr",
            f"is required, as machines of pool {pool.name} have several networks and must pick their own address.",
            hint="Give the range of the first Multus network.",
        )
    allowed = (
        dig(pool.settings.template, "spec", "template", "metadata", "annotations", _BRIDGE_MAY_MIGRATE) is not None
    )
    if pool.settings.eviction_strategy == "LiveMigrate" and layout.is_bridged_to_pod(guest) and not allowed:
        problem = "a guest on a bridged pod network cannot migrate, so a drain of its host would never end."
        raise _wrong(pool, "eviction_strategy", problem, "Use External, or masquerade with a Multus network.")
    if not guest["networks"]:
        raise _wrong(pool, "pod_network", "none leaves the machines without a network.", "List one under networks.")
    if pool.makes_nodes and layout.is_masqueraded(guest) and not layout.multus_networks(guest):
        problem = "with masquerade every guest sees itself as 10.0.2.2, so nodes cannot reach each other."
        raise _wrong(pool, "pod_network", problem, "Use bridge, or list a Multus network under networks.")


def _check_survival(pool: PoolSpec, guest: layout.Spec) -> None:
    allowed = pool.settings.control_plane_may_lose
    if not layout.is_persistent(guest) and "disk" not in allowed:
        raise InvalidInput(
            f"{pool.path}.disk",
            "a control plane on a container disk loses etcd whenever its VM restarts.",
            hint="Give it a persistent disk, or list disk in kubevirt.control_plane_may_lose.",
        )
    if not layout.multus_networks(guest) and "address" not in allowed:
        raise _wrong(
            pool,
            "networks",
            "a control plane gets a new pod address whenever its VM restarts, which breaks etcd and its certificates.",
            "List a Multus network with fixed addresses, or list address in kubevirt.control_plane_may_lose.",
        )


def _check_service(pool: PoolSpec, cluster: ClusterSpec) -> None:
    settings: KubeVirtSettings = pool.settings
    for other in (other for other in cluster.pools if other.makes_nodes):
        beside = other.backend == pool.backend and other.settings.context == settings.context
        on_pod_network = beside and other.settings.pod_network != "none"
        if other.is_control_plane:
            same = on_pod_network and other.settings.namespace == settings.namespace
            if not same or other.settings.api_service != settings.api_service:
                problem = f"one Service cannot lead to pool {other.name}: that takes one namespace and the pod network."
                raise _wrong(pool, "api_service", problem, "Set it to none, or give api_endpoint or kube_vip.")
        elif settings.api_service == "ClusterIP" and not on_pod_network:
            problem = f"pool {other.name} is not on the hosting cluster's pod network, so it cannot reach a ClusterIP."
            raise _wrong(pool, "api_service", problem, "Use LoadBalancer, or give api_endpoint or kube_vip.")
