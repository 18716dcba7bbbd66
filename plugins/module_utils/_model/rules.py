"""Rules that span several fields of a declaration."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .._base.errors import InvalidInput, each, refuse_all
from .addons import addon_problems
from .backup import S3
from .encryption import FLAG, can_encrypt
from .kubeadm_rules import kubeadm_problems
from .machine import PREFIX
from .phases import Moment
from .pod_networks import CHARTS
from .sections import Certificates, Encryption, Kubeadm, Network, Packages
from .setup_file import SCRIPT_VARIABLES
from .spec import MAX_MACHINES, Bootstrap, ClusterSpec, PoolSpec
from .unused import CLUSTER_DOCUMENTS
from .values import MIB, Version

OLDEST_KUBEADM = Version(1, 31, 0)
MAX_KUBELET_LAG = 3
MAX_ANNOTATION_BYTES = 128 << 10
MAX_DISKS = 12
MIN_VALIDITY = 300

_OWN_SYSCTLS = {"net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"}
_OWN_DISKS = ("root", "cloud-init")

_OWN_KUBEADM_KEYS = {
    "kubernetesVersion": "kubernetes_version",
    "controlPlaneEndpoint": "api_endpoint",
    "networking": "network",
    "clusterName": "name",
    "certificatesDir": "the default folder",
}


def check_cluster(cluster: ClusterSpec) -> None:
    total = sum(pool.count for pool in cluster.pools)
    if total > MAX_MACHINES:
        raise InvalidInput("pools", f"their count adds up to {total} machines; the limit is {MAX_MACHINES}.")
    checks = [_check_names, _check_network, _check_proxy, _check_pools, _check_kubeadm, _check_certificates]
    checks += [_check_encryption, _check_backup, _check_addons]
    checks += [_check_join] if cluster.join else [_check_own_cluster] if cluster.has_nodes else []
    each(lambda check: check(cluster), checks)


def _check_kubeadm(cluster: ClusterSpec) -> None:
    refuse_all(kubeadm_problems(cluster))


def _check_addons(cluster: ClusterSpec) -> None:
    refuse_all(addon_problems(cluster.addons))
    cni = cluster.network.cni
    for index, addon in enumerate(cluster.addons):
        if cni in CHARTS and addon.name in (cni, f"{cni}-crds"):
            raise InvalidInput(f"addons[{index}].name", "is that of the pod network.", hint="Use network.values.")


def _check_certificates(cluster: ClusterSpec) -> None:
    validity = cluster.certificates.validity
    if validity is not None and "certificateValidityPeriod" in cluster.kubeadm.cluster_configuration:
        raise InvalidInput("certificates.validity", "is also given as certificateValidityPeriod.", hint="Keep one.")
    if validity is not None and validity < MIN_VALIDITY:
        raise InvalidInput("certificates.validity", f"is under {MIN_VALIDITY} s.", hint="Give a unit, as in 365d.")
    if cluster.renew_before >= cluster.certificate_validity:
        problem = "is not shorter than their validity, so every run would renew them."
        raise InvalidInput("certificates.renew_before", problem, hint="Lower it.")


def _check_encryption(cluster: ClusterSpec) -> None:
    told = cluster.encryption
    if told.enabled is False and told.resources:
        raise InvalidInput("encryption.resources", "has no effect with enabled: false.", hint="Remove one.")
    if (told.enabled or told.resources) and cluster.control_plane_pools and not can_encrypt(cluster):
        problem = f"needs control planes with bootstrap: ssh, and no {FLAG} of your own."
        raise InvalidInput("encryption", problem, hint="Remove it.")


def _check_backup(cluster: ClusterSpec) -> None:
    backup = cluster.backup
    if backup and backup.plain and backup.recipients:
        raise InvalidInput("backup.recipients", "have no effect with plain: true.", hint="Remove one.")
    if backup and backup.endpoint and not backup.to.startswith(S3):
        raise InvalidInput(
            "backup.endpoint", f"is for {S3}BUCKET/PREFIX, and backup.to is a folder.", hint="Remove it."
        )


def _check_pools(cluster: ClusterSpec) -> None:
    each(lambda pool: _check_pool(pool, cluster), cluster.pools)


def _check_proxy(cluster: ClusterSpec) -> None:
    if cluster.proxy and not (cluster.proxy.http or cluster.proxy.https):
        field = "proxy.no_proxy" if cluster.proxy.no_proxy else "proxy.login"
        raise InvalidInput(field, "needs a proxy.", hint="Give proxy.http or proxy.https.")


def refuse_fields(pool: PoolSpec, fields: Iterable[str], hint: str = "Remove it.") -> None:
    """For a backend's `validate`: nothing declared is silently ignored."""
    for name in fields:
        if getattr(pool, name):
            raise InvalidInput(f"{pool.path}.{name}", f"has no meaning on the {pool.backend} backend.", hint=hint)


def _check_names(cluster: ClusterSpec) -> None:
    pools: dict[Any, str] = {}
    hosts: dict[Any, str] = {}
    numbered = {f"{cluster.name}-{pool.name}": pool for pool in cluster.pools if not pool.fixed_names}
    for pool in cluster.pools:
        _claim(pools, pool.name, f"{pool.path}.name", f"two pools are named {pool.name}")
        longest = cluster.machine_name(pool, max(2 * pool.count - 1, 0))
        if not pool.fixed_names and len(longest) > 63:
            raise InvalidInput(
                f"{pool.path}.name", f"{longest} is over 63 characters.", hint="Shorten the cluster's or pool's name."
            )
        field = f"{pool.path}.{'names' if pool.names else 'hosts'}"
        for name in (*pool.names, *(host.name for host in pool.hosts)):
            _claim(hosts, name, field, f"two machines are named {name}")
            match = re.fullmatch(r"(.+)-[0-9]+", name)
            if match and match[1] in numbered:
                raise InvalidInput(
                    field, f"{name} is also a name of pool {numbered[match[1]].name}.", hint="Rename it."
                )
        for host in pool.hosts:
            place = (host.address.lower(), host.ssh.port or 22, host.ssh.proxy_jump)
            _claim(hosts, place, field, f"two machines have the address {host.address}")


def _claim(taken: dict[Any, str], key: Any, field: str, problem: str) -> None:
    if key in taken:
        raise InvalidInput(field, f"{problem} (see {taken[key]}).", hint="Give each its own.")
    taken[key] = field


def _check_network(cluster: ClusterSpec) -> None:
    network = cluster.network
    for first, second in (("pod_cidr", "service_cidr"), ("pod_cidr", "node_cidr"), ("service_cidr", "node_cidr")):
        one, other = getattr(network, first), getattr(network, second)
        if other and one.overlaps(other):
            raise InvalidInput(
                f"network.{first}", f"{one} overlaps network.{second}, {other}.", hint="Use separate ranges."
            )
    for key in ("policies", "tunnel"):
        if getattr(network, key) and network.cni != "builtin":
            raise InvalidInput(f"network.{key}", "is for cni: builtin.", hint="Remove it.")
    for key in ("version", "values", "repository"):
        if getattr(network, key) and network.cni not in CHARTS:
            raise InvalidInput(f"network.{key}", f"is for cni: {', '.join(CHARTS)}.", hint="Remove it.")
    if not network.kube_proxy and network.cni == "flannel":
        raise InvalidInput("network.kube_proxy", "is needed by flannel.", hint="Remove it, or use cilium or calico.")
    if not network.kube_proxy and network.cni == "calico" and not cluster.front:
        problem = "needs api_endpoint or kube_vip with calico, whose pods cannot look up our name for the API."
        raise InvalidInput("network.kube_proxy", problem, hint="Give one.")
    if (network.cni == "manifests") != bool(network.manifests):
        raise InvalidInput("network.manifests", "goes with cni: manifests.", hint="Give both or neither.")


def _check_pool(pool: PoolSpec, cluster: ClusterSpec) -> None:
    def refuse(field: str, problem: str, hint: str = "") -> InvalidInput:
        return InvalidInput(f"{pool.path}.{field}", problem, hint=hint)

    if pool.user_data and (pool.cloud_init or pool.makes_nodes):
        raise refuse("user_data", "replaces our user data.", "Use it with bootstrap: none, or use cloud_init alone.")
    for kind in ("labels", "annotations"):
        if any(key.startswith(PREFIX) for key in getattr(pool, kind)):
            raise refuse(kind, f"keys under {PREFIX} are ours.", "Use another prefix.")
    if sum(len(f"{key}{value}".encode()) for key, value in pool.annotations.items()) > MAX_ANNOTATION_BYTES:
        raise refuse("annotations", f"are larger than {MAX_ANNOTATION_BYTES >> 10} KiB together.")
    names = [disk.name for disk in pool.disks]
    if len(names) > MAX_DISKS or len({*names, *_OWN_DISKS}) < len(names) + len(_OWN_DISKS):
        raise refuse("disks", f"may be {MAX_DISKS}, with different names other than {' and '.join(_OWN_DISKS)}.")
    for name in SCRIPT_VARIABLES & pool.scripts.variables.keys() if pool.scripts else ():
        raise refuse(f"scripts.variables.{name}", "is set by us.", "Use another name.")
    if len({(taint.key, taint.effect) for taint in pool.taints or ()}) < len(pool.taints or ()):
        raise refuse("taints", "two have the same key and effect.")
    for moment in (moment for moment in Moment if moment in pool.hooks and pool.hooks[moment].rerun):
        raise InvalidInput(f"hooks.{moment}.rerun", f"has no meaning: they run at every {moment}.", hint="Remove it.")
    if pool.user_data and pool.ssh.authorized_keys:
        raise refuse("user_data", "replaces ours, which has ssh.authorized_keys.", "Put those keys in yours.")
    if not pool.makes_nodes:
        if pool.takes_hosts and pool.ssh.authorized_keys:
            raise refuse(
                "ssh.authorized_keys", "would not reach hosts that are no nodes.", "Use the playbook ssh_keys."
            )
        return
    for name in _OWN_SYSCTLS & {key.replace("/", ".") for key, value in pool.sysctl.items() if value != "1"}:
        raise refuse(f"sysctl.{name}", "must be 1 on a node.", "Remove it.")
    version = pool.kubernetes_version
    if version is None:
        raise InvalidInput("kubernetes_version", "is required.", hint='Give one as in "1.34.3", or bootstrap: none.')
    field = "kubernetes_version" if version == cluster.kubernetes_version else f"{pool.path}.kubernetes_version"
    if pool.bootstrap is Bootstrap.SCRIPTS:
        if pool.scripts is None:
            raise refuse("scripts.file", "is required with bootstrap: scripts.")
    elif version < OLDEST_KUBEADM:
        raise InvalidInput(field, f"{version} is too old.", hint=f"Use {OLDEST_KUBEADM} or later.")
    if pool.packages.source == "files" and not pool.packages.directory:
        raise refuse("packages.directory", "is required with source: files.")
    if pool.packages.source != "download" and pool.packages.download_url != Packages().download_url:
        raise refuse("packages.download_url", "is for source: download.", "Set that, or remove it.")
    if pool.bootstrap is Bootstrap.CLOUD_INIT:
        if pool.is_control_plane:
            raise refuse("bootstrap", "cloud_init is for workers: CA keys never enter user data.", "Use ssh.")
        if pool.packages.directory:
            raise refuse("packages.directory", "needs SSH, which bootstrap: cloud_init does not use.")
    newest = cluster.kubernetes_version or version
    if version != newest and pool.is_control_plane:
        raise InvalidInput(field, f"a control plane must have the cluster's version, {newest}.")
    if version > newest or newest.minor - version.minor > MAX_KUBELET_LAG:
        raise InvalidInput(field, f"must be at most the cluster's {newest}, and within {MAX_KUBELET_LAG} minors of it.")
    if pool.is_control_plane and not {"all", "NumCPU", "Mem"} & set(pool.kubeadm.ignore_preflight_errors):
        hint = "Raise it, or list the check in kubeadm.ignore_preflight_errors."
        if pool.cpus == 1:
            raise refuse("cpus", "kubeadm wants 2 on a control plane (check NumCPU).", hint)
        if pool.memory and pool.memory < 1700 * MIB:
            raise refuse("memory", "kubeadm wants 1700MiB on a control plane (check Mem).", hint)


def _check_join(cluster: ClusterSpec) -> None:
    for pool in cluster.control_plane_pools:
        raise InvalidInput(f"{pool.path}.role", "with join, only workers can be declared.", hint="Remove this pool.")
    theirs: dict[str, object] = {
        "kube_vip": cluster.kube_vip,
        "kubeconfig": cluster.kubeconfig,
        "backup": cluster.backup,
        "addons": cluster.addons,
        "network.cni": cluster.network.cni in CHARTS,
    }
    theirs |= {"certificates": cluster.certificates != Certificates(), "encryption": cluster.encryption != Encryption()}
    for name in CLUSTER_DOCUMENTS:
        theirs[f"kubeadm.{name}"] = getattr(cluster.kubeadm, name) != getattr(Kubeadm(), name)
    for name in ("pod_cidr", "service_cidr", "dns_domain", "manifests", "policies", "kube_proxy"):
        theirs[f"network.{name}"] = getattr(cluster.network, name) != getattr(Network(), name)
    for field in (field for field, given in theirs.items() if given):
        raise InvalidInput(field, "belongs to the owner of the cluster that we join.", hint="Remove it.")


def _check_own_cluster(cluster: ClusterSpec) -> None:
    pools = cluster.control_plane_pools
    if not sum(pool.count for pool in pools):
        raise InvalidInput(
            f"{pools[0].path}.count" if pools else "pools",
            "a cluster needs a machine with role: control_plane.",
            hint="Declare one, or use join, or bootstrap: none. To destroy the cluster, run teardown.",
        )
    if cluster.kubernetes_version is None:
        raise InvalidInput("kubernetes_version", "is required.", hint="Give the cluster's version beside its name.")
    if any(pool.bootstrap is Bootstrap.SCRIPTS for pool in pools) and sum(pool.count for pool in pools) > 1:
        raise InvalidInput(f"{pools[0].path}.bootstrap", "setup scripts cannot join a second control plane.")
    for key, ours in _OWN_KUBEADM_KEYS.items():
        if key in cluster.kubeadm.cluster_configuration:
            raise InvalidInput(f"kubeadm.cluster_configuration.{key}", "is set by us.", hint=f"Use {ours}.")
    if "external" in (cluster.kubeadm.cluster_configuration.get("etcd") or {}):
        raise InvalidInput("kubeadm.cluster_configuration.etcd.external", "only stacked etcd is supported.")
    if not 8 <= cluster.network.pod_cidr.prefixlen <= 24:
        raise InvalidInput("network.pod_cidr", "must be from /8 to /24, as each node takes a /24 of it.")
    if not 12 <= cluster.network.service_cidr.prefixlen <= 28:
        raise InvalidInput("network.service_cidr", "must be from /12 to /28.")
