"""A declaration once it is parsed: every pool has what it inherits from the cluster."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from .addons import Addon
from .backup import Backup
from .extras import MODULE, SYSCTL, File, Files, SysctlValue, Toml
from .fields import Choice, Integer, ListOf, MapOf, Section, Text, setting
from .phases import HOOKABLE, SKIPPABLE, Moment, Phase
from .sections import (
    Certificates,
    Disk,
    Drain,
    Encryption,
    Health,
    Hook,
    Join,
    Kubeadm,
    KubeVip,
    Limits,
    Network,
    NodeKubeadm,
    Packages,
    Proxy,
    Registry,
    Rollout,
    Scripts,
    Ssh,
    Timeouts,
)
from .values import (
    CHECKSUM,
    DNS_LABEL,
    DNS_NAME,
    GIB,
    HOST,
    LABEL_KEY,
    MIB,
    AnyText,
    CloudConfig,
    Duration,
    Endpoint,
    IpAddress,
    KubernetesVersion,
    LabelValue,
    LocalPath,
    ScriptText,
    Size,
    Taint,
    TaintKind,
    Version,
    with_api_port,
)

MAX_MACHINES = 5000
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"


class Role(StrEnum):
    CONTROL_PLANE = "control_plane"
    WORKER = "worker"


class Bootstrap(StrEnum):
    SSH = "ssh"
    CLOUD_INIT = "cloud_init"
    SCRIPTS = "scripts"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str = setting(
        Text(
            rf"(?=.{{1,63}}$){DNS_NAME.pattern}",
            "a lower-case DNS name of at most 63 characters",
            "Give a short name, and put the full one in address.",
        ),
        "The name of the machine and of its Node.",
    )
    address: str = setting(HOST, "Where SSH reaches it, or an alias of ~/.ssh/config; its name by default.", "")
    node_ip: str = setting(IpAddress(), "The address that other nodes reach it at; detected by default.", "")
    inventory_host: str = setting(Text(), "A host of Ansible's inventory, which gives its address and login.", "")
    ssh: Ssh = setting(Section(Ssh), "How to log in to this host.", Ssh())
    settings: Any = None


@dataclass(frozen=True, kw_only=True)
class Inherited:
    """What the cluster sets for all its pools, and a pool for itself."""

    backend: str = setting(Text(), "qemu, ssh, kubevirt, multipass, metal, or namespace.collection.name.", "qemu")
    kubernetes_version: Version | None = setting(KubernetesVersion(), 'In quotes, as in "1.34.3".', None)
    bootstrap: Bootstrap = setting(Choice(*Bootstrap), "How a machine becomes a node.", Bootstrap.SSH)
    ssh: Ssh = setting(Section(Ssh), "How to log in to machines.", Ssh())
    packages: Packages = setting(Section(Packages), "Where Kubernetes comes from.", Packages())
    scripts: Scripts | None = setting(Section(Scripts), "The machine setup file of bootstrap: scripts.", None)
    rollout: Rollout = setting(Section(Rollout), "How upgrades and replacements proceed.", Rollout())
    remediation: str = setting(
        Choice("none", "restart", "replace"), "How far repairs go; restart for metal and ssh, else replace.", ""
    )
    selinux: str = setting(
        Choice("permissive", "keep"), "What becomes of an enforcing SELinux on a new node.", "permissive"
    )
    skip_phases: tuple[Phase, ...] = setting(ListOf(Choice(*SKIPPABLE)), "Phases to leave out.", ())
    hooks: Mapping[Phase | Moment, Hook] = setting(
        MapOf(Section(Hook), Choice(*HOOKABLE, *Moment)), "Scripts around phases, and around upgrade and remove.", {}
    )
    files: tuple[File, ...] = setting(Files(), "Files on each node. A pool's are added, by path.", ())
    containerd: Mapping[str, Any] = setting(Toml(), "Merged into config.toml. A pool's keys are added.", {})
    sysctl: Mapping[str, str] = setting(MapOf(SysctlValue(), SYSCTL), "Kernel settings. A pool's are added.", {})
    kernel_modules: tuple[str, ...] = setting(ListOf(MODULE), "Loaded at each boot. A pool's are added.", ())


@dataclass(frozen=True, kw_only=True)
class PoolSpec(Inherited):
    """`settings` are those of its backend. `path` is where the user wrote it, for error messages.

    takes_hosts: its backend's. counted: the user wrote its count, names or hosts.
    builds: it says what its machines are made of. If not, they are only found, switched and deleted.
    """

    name: str = setting(DNS_LABEL, "Machines are named CLUSTER-POOL-NUMBER.")
    role: Role = setting(Choice(*Role), "What its nodes are.", Role.WORKER)
    count: int = setting(Integer(0, MAX_MACHINES), "The number of machines.", 1)
    names: tuple[str, ...] = setting(ListOf(DNS_LABEL), "Their names, in place of count; with bootstrap: none.", ())
    hosts: tuple[Host, ...] = setting(ListOf(Section(Host)), "The machines of an ssh pool.", ())
    hosts_from: str = setting(Text(), "An inventory group that lists the machines of an ssh pool.", "")
    cpus: int | None = setting(Integer(1, 1024), "Virtual processors of each machine.", None)
    memory: int | None = setting(Size(128 * MIB), "Memory of each machine, as in 4GiB.", None)
    disk: int | None = setting(Size(GIB // 2), "Size of each machine's disk, as in 30GiB.", None)
    disks: tuple[Disk, ...] = setting(ListOf(Section(Disk)), "Further blank disks, which end with the machine.", ())
    image: str = setting(Text(), "What machines boot; see the backend's page.", "")
    image_checksum: str = setting(CHECKSUM, "For an image URL.", "")
    labels: Mapping[str, str] = setting(MapOf(LabelValue(), LABEL_KEY), "Labels of its Nodes.", {})
    annotations: Mapping[str, str] = setting(MapOf(AnyText(), LABEL_KEY), "Annotations of its Nodes.", {})
    taints: tuple[Taint, ...] | None = setting(
        ListOf(TaintKind()), "Taints of its Nodes; [] lets pods run on control planes.", None
    )
    cloud_init: Mapping[str, Any] = setting(CloudConfig(), "Cloud-config that is merged with ours.", {})
    user_data: str = setting(ScriptText(), "User data that is used in place of ours, with bootstrap: none.", "")
    kubeadm: NodeKubeadm = setting(Section(NodeKubeadm), "Added to the cluster's kubeadm settings.", NodeKubeadm())
    settings: Any = None
    path: str = field(default="", compare=False)
    takes_hosts: bool = field(default=False, compare=False)
    counted: bool = field(default=True, compare=False)
    builds: bool = field(default=True, compare=False)

    @property
    def is_control_plane(self) -> bool:
        return self.role is Role.CONTROL_PLANE and self.makes_nodes

    @property
    def makes_nodes(self) -> bool:
        return self.bootstrap is not Bootstrap.NONE

    @property
    def node_taints(self) -> tuple[Taint, ...]:
        if self.taints is None:
            return (Taint(key=CONTROL_PLANE_LABEL),) if self.is_control_plane else ()
        return self.taints

    @property
    def logs_in(self) -> bool:
        return self.bootstrap in (Bootstrap.SSH, Bootstrap.SCRIPTS)

    @property
    def extras(self) -> tuple[Any, ...]:
        """What the phase of that name applies. A machine that we never log in to has its keys from its user data."""
        keys = self.ssh.authorized_keys if self.logs_in else ()
        return self.files, self.sysctl, self.kernel_modules, self.packages.extra, keys

    @property
    def has_extras(self) -> bool:
        return any(self.extras)

    @property
    def keeps_names(self) -> bool:
        """A successor has the name of the machine that it replaces, and so must come after it."""
        return self.takes_hosts or bool(self.names)

    @cached_property
    def fixed_names(self) -> Collection[str]:
        return dict.fromkeys(self.names) or self.hosts_by_name

    @cached_property
    def hosts_by_name(self) -> Mapping[str, Host]:
        return {host.name: host for host in self.hosts}


@dataclass(frozen=True, kw_only=True)
class ClusterSpec(Inherited):
    """`backend_settings` holds the keys that were written for each backend at the cluster's level.

    names_service_cidr: the user wrote that range. If not, a cluster that exists keeps the one that it has.
    """

    name: str = setting(DNS_LABEL, "The cluster's name.")
    pools: tuple[PoolSpec, ...] = setting(ListOf(Section(PoolSpec)), "A list of pools of machines.")
    api_endpoint: str = setting(Endpoint(), "Your load balancer or DNS name in front of the control planes.", "")
    kube_vip: KubeVip | None = setting(Section(KubeVip), "A virtual address that control planes share.", None)
    network: Network = setting(Section(Network), "Address ranges and the pod network.", Network())
    addons: tuple[Addon, ...] = setting(ListOf(Section(Addon)), "Manifests and charts, applied in this order.", ())
    join: Join | None = setting(Section(Join), "Somebody else's cluster, which our workers join.", None)
    kubeconfig: str = setting(LocalPath(), "Where to write the administrator's kubeconfig.", "")
    kubeadm: Kubeadm = setting(Section(Kubeadm), "Your own kubeadm configuration and patches.", Kubeadm())
    certificates: Certificates = setting(Section(Certificates), "Those of the control planes.", Certificates())
    encryption: Encryption = setting(Section(Encryption), "Of Secrets, in etcd.", Encryption())
    backup: Backup | None = setting(Section(Backup), "Where archives of the cluster go.", None)
    cloud_provider: str = setting(Choice("none", "external"), "external, to run beside a cloud controller.", "none")
    proxy: Proxy | None = setting(Section(Proxy), "An HTTP proxy for packages and images.", None)
    registries: Mapping[str, Registry] = setting(
        MapOf(Section(Registry), Text(r"[a-z0-9_][a-z0-9.-]*(?::[0-9]{1,5})?", "a registry's host[:port]")),
        "Mirrors and logins, by the registry's host.",
        {},
    )
    trusted_cas: tuple[str, ...] = setting(ListOf(ScriptText()), "CA certificates: PEM text, or paths of files.", ())
    limits: Limits = setting(Section(Limits), "Bounds on what one run does.", Limits())
    timeouts: Timeouts = setting(Section(Timeouts), "Deadlines, in seconds or as in 10m.", Timeouts())
    drain: Drain = setting(Section(Drain), "How nodes are drained.", Drain())
    health: Health = setting(Section(Health), "When a machine is unhealthy.", Health())
    backend_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    names_service_cidr: bool = field(default=True, compare=False)

    @property
    def has_nodes(self) -> bool:
        return self.join is not None or any(pool.makes_nodes for pool in self.pools)

    @property
    def control_plane_pools(self) -> tuple[PoolSpec, ...]:
        return tuple(pool for pool in self.pools if pool.is_control_plane)

    @property
    def certificate_validity(self) -> int:
        field = "kubeadm.cluster_configuration.certificateValidityPeriod"
        given = self.kubeadm.cluster_configuration.get("certificateValidityPeriod") or "365d"
        return self.certificates.validity or Duration().parse(given, field)

    @property
    def renew_before(self) -> int:
        given = self.certificates.renew_before
        return min(60 * 86400, self.certificate_validity // 3) if given is None else given

    @property
    def approves_serving_requests(self) -> bool:
        return any(map(self.asks_for_serving_certificates, self.pools))

    def asks_for_serving_certificates(self, pool: PoolSpec) -> bool:
        return not self.join and self.kubelet_setting(pool, "serverTLSBootstrap") is True

    def kubelet_setting(self, pool: PoolSpec, key: str) -> Any:
        return pool.kubeadm.kubelet_configuration.get(key, self.kubeadm.kubelet_configuration.get(key))

    @property
    def front_endpoints(self) -> list[str]:
        """Each declared host:port that stands before all control planes. The nodes use the first."""
        return list(filter(None, (self.api_endpoint, with_api_port(self.kube_vip.address) if self.kube_vip else "")))

    @property
    def front(self) -> str:
        return next(iter(self.front_endpoints), "").rpartition(":")[0]

    def pool(self, name: str) -> PoolSpec | None:
        return next((pool for pool in self.pools if pool.name == name), None)

    def machine_name(self, pool: PoolSpec, number: int) -> str:
        return f"{self.name}-{pool.name}-{number}"

    def pool_of(self, name: str) -> PoolSpec | None:
        """The one that lists this name, or would give it to a machine."""
        number = name.rpartition("-")[2]
        for pool in self.pools:
            if name in pool.fixed_names or (number.isdecimal() and name == self.machine_name(pool, int(number))):
                return pool
        return None

    def may_name(self, name: str) -> bool:
        """Whether a stranger of this name could be in our way."""
        return name.startswith(f"{self.name}-") or any(name in pool.fixed_names for pool in self.pools)


@dataclass(frozen=True)
class MachineSpec:
    """One machine as declared. `host` is set for a machine that the user already has."""

    name: str
    pool: PoolSpec
    host: Host | None = None

    @property
    def ssh(self) -> Ssh:
        return (self.host or self.pool).ssh

    @property
    def settings(self) -> Any:
        return (self.host or self.pool).settings
