"""The parts of a declaration that group settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Any

from .addons import CHART_VERSION, Repository, Values
from .extras import PACKAGE
from .fields import Boolean, Choice, Document, Integer, ListOf, MapOf, Text, setting
from .kubeadm_settings import KubeadmDocument
from .kubeadm_shapes import CLUSTER, INIT, JOIN, KUBELET, PROXY
from .values import (
    DNS_NAME,
    URL,
    USER,
    USER_PATTERN,
    AnyText,
    Cidr,
    CountOrPercent,
    Duration,
    FlagName,
    FlagValue,
    IpAddress,
    Kubeconfig,
    LabelValue,
    LocalPath,
    PathOrUrl,
    ScriptText,
    Share,
    Size,
)

_HOP = rf"(?:{USER_PATTERN}@)?(?:[A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{{1,5}})?"
_PATCH_NAME = (
    r"(?:etcd|kube-apiserver|kube-controller-manager|kube-scheduler|kubeletconfiguration|corednsdeployment)"
    r"[A-Za-z0-9_-]*(?:\+(?:strategic|merge|json))?\.(?:yaml|json)"
)
_IMAGE = Text(r"[A-Za-z0-9][A-Za-z0-9._/:@-]*", "a container image reference")


@dataclass(frozen=True, kw_only=True)
class Ssh:
    user: str = setting(USER, "The user to log in as. It must be root or may use sudo.", "")
    port: int | None = setting(Integer(1, 65535), "The SSH port; 22 unless ~/.ssh/config says otherwise.", None)
    private_key_file: str = setting(LocalPath(), "The key to log in with. Without it: the agent, then ~/.ssh.", "")
    proxy_jump: str = setting(
        Text(rf"{_HOP}(?:,{_HOP})*", "a list of [user@]host[:port] with commas"), "Jump hosts, as for ssh -J.", ""
    )
    proxy_key_file: str = setting(LocalPath(), "A key for the jump hosts, beside those for the machines.", "")
    config_file: str = setting(LocalPath(), "OpenSSH client settings; ~/.ssh/config by default.", "")
    known_hosts_file: str = setting(LocalPath(), "Host keys of given hosts; ~/.ssh/known_hosts by default.", "")
    host_key_checking: str = setting(
        Choice("strict", "accept_new"),
        "Whether a given host must already be known; strict, unless config_file says otherwise.",
        "",
    )
    authorized_keys: tuple[str, ...] = setting(
        ListOf(Text()), "Further public keys of that user. A pool's are added to the cluster's.", ()
    )


@dataclass(frozen=True, kw_only=True)
class Network:
    pod_cidr: IPv4Network = setting(Cidr(), "Addresses of pods; 10.244.0.0/16.", IPv4Network("10.244.0.0/16"))
    service_cidr: IPv4Network = setting(
        Cidr(), "Addresses of Services; 10.96.0.0/12, or 172.29.0.0/16 on Multipass.", IPv4Network("10.96.0.0/12")
    )
    dns_domain: str = setting(DNS_NAME, "The cluster's DNS domain.", "cluster.local")
    node_cidr: IPv4Network | None = setting(Cidr(), "Picks the node address of a machine that has several.", None)
    cni: str = setting(
        Choice("builtin", "cilium", "calico", "flannel", "manifests", "none"),
        "Where the pod network comes from.",
        "builtin",
    )
    version: str = setting(CHART_VERSION, "Of its chart. A cluster keeps the one that it began with.", "")
    values: Mapping[str, Any] = setting(Values(), "Laid over the values that we give its chart.", {})
    repository: str = setting(Repository(), "A mirror of its charts, or a folder of NAME-VERSION.tgz.", "")
    manifests: tuple[str, ...] = setting(ListOf(LocalPath()), "YAML files to apply, with cni: manifests.", ())
    tunnel: bool = setting(
        Boolean(), "The built-in network uses VXLAN on one subnet too, for a cloud that filters by address.", False
    )
    policies: str = setting(
        Choice("enforce", "refuse", "ignore"),
        "What the built-in network does with a NetworkPolicy; enforce, or refuse where nodes reach no registry.",
        "",
    )
    kube_proxy: bool = setting(Boolean(), "Whether kube-proxy is installed.", True)


@dataclass(frozen=True, kw_only=True)
class Join:
    kubeconfig: str | Mapping[str, Any] | None = setting(
        Kubeconfig(), "An administrator's kubeconfig of that cluster; or use credentials.join_kubeconfig.", None
    )
    context: str = setting(Text(), "The context to use in it; needed if it has several.", "")


@dataclass(frozen=True, kw_only=True)
class KubeVip:
    address: str = setting(IpAddress(), "A free address on the control planes' subnet.")
    interface: str = setting(
        Text(r"[A-Za-z0-9._-]{1,15}", "an interface name"), "By default the one with the node's address.", ""
    )
    image: str = setting(_IMAGE, "The kube-vip image.", "ghcr.io/kube-vip/kube-vip:v1.2.3")


@dataclass(frozen=True, kw_only=True)
class Packages:
    source: str = setting(
        Choice("auto", "preinstalled", "repository", "download", "files"),
        "Where Kubernetes comes from. auto takes what is installed if its version is right, else the directory, "
        "else the backend's node image, else the repository.",
        "auto",
    )
    repository: str = setting(
        URL, "Holds deb/ and rpm/; {minor} stands for 1.34 and the like.", "https://pkgs.k8s.io/core:/stable:/v{minor}"
    )
    key: str = setting(PathOrUrl(), "A file or URL with the repository's signing key; its own by default.", "")
    download_url: str = setting(URL, "Holds release/, for source: download.", "https://dl.k8s.io")
    containerd: str = setting(
        Choice("auto", "docker"),
        "For a host without it: auto is the distribution's, or Docker's on Red Hat. Only docker is also upgraded.",
        "auto",
    )
    containerd_repository: str = setting(URL, "Docker's repository, or a mirror.", "https://download.docker.com")
    directory: str = setting(
        LocalPath(), "A folder on the controller with bin/ and images/; {version} stands for 1.34.3 and the like.", ""
    )
    extra: tuple[str, ...] = setting(ListOf(PACKAGE), "Further packages. A pool's are added to the cluster's.", ())


@dataclass(frozen=True, kw_only=True)
class NodeKubeadm:
    join_configuration: Mapping[str, Any] = setting(
        KubeadmDocument("JoinConfiguration", JOIN), "Merged into JoinConfiguration.", {}
    )
    kubelet_configuration: Mapping[str, Any] = setting(
        KubeadmDocument("KubeletConfiguration", KUBELET, "kubelet.config.k8s.io/v1beta1"),
        "The KubeletConfiguration. A pool's is laid over the cluster's.",
        {},
    )
    kubelet_args: Mapping[str, str] = setting(MapOf(FlagValue(), FlagName()), "Kubelet flags.", {})
    patches: Mapping[str, Any] = setting(
        MapOf(Document(any_shape=True), Text(_PATCH_NAME, "a kubeadm patch name, as in etcd+merge.yaml")),
        "kubeadm patches: file name to content.",
        {},
    )
    ignore_preflight_errors: tuple[str, ...] = setting(
        ListOf(Text(r"[A-Za-z0-9._/-]+", "the name of a check")), "Checks whose failure is only a warning.", ()
    )


@dataclass(frozen=True, kw_only=True)
class Kubeadm(NodeKubeadm):
    cluster_configuration: Mapping[str, Any] = setting(
        KubeadmDocument("ClusterConfiguration", CLUSTER), "Merged into ClusterConfiguration.", {}
    )
    init_configuration: Mapping[str, Any] = setting(
        KubeadmDocument("InitConfiguration", INIT), "Merged into InitConfiguration.", {}
    )
    kube_proxy_configuration: Mapping[str, Any] = setting(
        KubeadmDocument("KubeProxyConfiguration", PROXY, "kubeproxy.config.k8s.io/v1alpha1"),
        "The KubeProxyConfiguration.",
        {},
    )


@dataclass(frozen=True, kw_only=True)
class Certificates:
    renew_before: int | None = setting(
        Duration(), "provision renews a control plane's this long before their end; 60d, or a third of validity.", None
    )
    validity: int | None = setting(Duration(), "How long those last that are made from now on; 365d.", None)


@dataclass(frozen=True, kw_only=True)
class Encryption:
    enabled: bool | None = setting(Boolean(), "On for a new cluster; one that exists stays as it is.", None)
    resources: tuple[str, ...] = setting(ListOf(Choice("secrets", "configmaps")), "What is encrypted; secrets.", ())


@dataclass(frozen=True, kw_only=True)
class Disk:
    name: str = setting(
        Text(r"[a-z0-9](?:[a-z0-9-]{0,18}[a-z0-9])?", "at most 20 lower-case letters, digits and '-'"),
        "The machine has it as /dev/disk/by-id/virtio-NAME.",
    )
    size: int = setting(Size(), "As in 100GiB.")


@dataclass(frozen=True, kw_only=True)
class Hook:
    before: str = setting(ScriptText(), "A bash script to run as root before the phase.", "")
    after: str = setting(ScriptText(), "A bash script to run as root after the phase.", "")
    rerun: bool = setting(Boolean(), "When they change, both run again on the nodes that exist.", False)


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_delete: int = setting(Integer(), "How many machines a run may remove without confirmation.", 3)
    max_failures: Share = setting(
        CountOrPercent(), "No further machine is started once more than this many have failed; 100%.", Share(100, True)
    )
    max_unhealthy: Share = setting(
        CountOrPercent(),
        "Above this many unhealthy machines none is repaired; 40%, and then at least 1.",
        Share(40, True),
    )
    parallel: int = setting(Integer(1, 1000), "How many machines are worked on at once.", 200)


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """Those left at None take the default, which is longer on a slow backend."""

    boot: int | None = setting(Duration(), "For a machine to be up with SSH and cloud-init done; 10m.", None)
    phase: int | None = setting(Duration(), "For one phase on a machine, kubeadm included; 15m.", None)
    ready: int | None = setting(Duration(), "For a Node to be Ready, or the API to answer; 5m.", None)
    delete: int | None = setting(Duration(), "For a machine to stop or be gone; 5m.", None)
    lease: int = setting(Duration(), "For another run on the cluster to end; 0 fails at once.", 90)
    tasks: int = setting(Duration(), "For your own tasks at a pause of cluster_apply.", 3600)
    evacuation: int = setting(Duration(), "For the drain of a machine that must leave its host.", 600)

    def seconds(self, name: str, slowness: int = 1) -> int:
        given: int | None = getattr(self, name)
        return slowness * {"boot": 600, "phase": 900, "ready": 300, "delete": 300}[name] if given is None else given


@dataclass(frozen=True, kw_only=True)
class Drain:
    timeout: int = setting(Duration(), "How long a drain may take.", 600)
    force: bool = setting(Boolean(), "Evict pods that no controller will bring back.", False)
    delete_emptydir_data: bool = setting(Boolean(), "Evict pods with emptyDir volumes.", False)
    wait_for_volumes: bool = setting(Boolean(), "Wait until volumes have detached.", True)


@dataclass(frozen=True, kw_only=True)
class Health:
    unready_after: int = setting(Duration(), "A Node that is not Ready for this long is unhealthy.", 300)
    startup_timeout: int = setting(Duration(), "A machine with no Node after this long is unhealthy; 0 is never.", 1800)
    conditions: Mapping[str, int] = setting(
        MapOf(Duration(), LabelValue()), "Other Node conditions, each with how long it may be True.", {}
    )


@dataclass(frozen=True, kw_only=True)
class Rollout:
    strategy: str = setting(Choice("in_place", "replace"), "How machines get a new version and settings.", "in_place")
    max_unavailable: Share = setting(CountOrPercent(), "Workers out of service at once; at least 1.", Share(1))
    max_surge: Share = setting(CountOrPercent(), "Extra machines during a replacement; 0 removes first.", Share(1))


@dataclass(frozen=True, kw_only=True)
class Scripts:
    file: str = setting(LocalPath(), "The machine setup file.")
    namespace: str = setting(DNS_NAME, "The value of NAMESPACE in its scripts.", "default")
    variables: Mapping[str, str] = setting(
        MapOf(AnyText(), Text(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")), "Further variables for its scripts.", {}
    )
    roles: tuple[str, ...] = setting(ListOf(Text()), "Roles to pick the item by; from the pool's role by default.", ())


@dataclass(frozen=True, kw_only=True)
class Proxy:
    http: str = setting(URL, "The proxy for http.", "")
    https: str = setting(URL, "The proxy for https; that for http by default.", "")
    login: bool | None = setting(
        Boolean(), "Whether it needs credentials.proxy_login. Only false takes a login off the machines.", None
    )
    no_proxy: tuple[str, ...] = setting(
        ListOf(Text(r"[A-Za-z0-9.:/*_,-]+", "a host, domain or range")), "Added to the cluster's own addresses.", ()
    )


@dataclass(frozen=True, kw_only=True)
class Registry:
    mirrors: tuple[str, ...] = setting(ListOf(URL), "Tried in order before the registry itself.", ())
    username: str = setting(Text(), "Its password is in credentials.registry_passwords.", "")
    insecure: bool = setting(Boolean(), "Do not verify the certificates of this registry and its mirrors.", False)
