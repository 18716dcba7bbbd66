"""Keys that were written but would have no effect. Nothing declared is silently ignored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from .._base.errors import InvalidInput
from .fields import join_path
from .phases import Moment, Phase
from .pod_networks import CHARTS
from .sections import Network
from .spec import Bootstrap, ClusterSpec, PoolSpec

CLUSTER_DOCUMENTS = ("cluster_configuration", "init_configuration", "kubelet_configuration", "kube_proxy_configuration")

_Need = tuple[Callable[[PoolSpec], bool], str]


def _runs(phase: Phase, pool: PoolSpec) -> bool:
    left_out = {
        Bootstrap.NONE: tuple(Phase),
        Bootstrap.SCRIPTS: (Phase.HOST, Phase.PACKAGES, Phase.RUNTIME),
        Bootstrap.CLOUD_INIT: (Phase.CLOUD_INIT,),
    }
    return phase not in (*left_out.get(pool.bootstrap, ()), *pool.skip_phases)


def _phase(phase: Phase) -> _Need:
    return (lambda pool: _runs(phase, pool)), f"the phase {phase}, which bootstrap or skip_phases leaves out"


_NODES: _Need = (lambda pool: pool.makes_nodes, "nodes, and bootstrap: none makes none")
_KUBEADM: _Need = (lambda pool: pool.bootstrap in (Bootstrap.SSH, Bootstrap.CLOUD_INIT), "bootstrap: ssh or cloud_init")
_NEEDS: Mapping[str, _Need] = {
    **dict.fromkeys(("labels", "annotations", "taints", "kubeconfig", "api_endpoint", "kube_vip", "drain"), _NODES),
    **dict.fromkeys(("certificates", "encryption", "backup", "addons", "files", "sysctl", "kernel_modules"), _NODES),
    **dict.fromkeys(("kubeadm", "packages"), _KUBEADM),
    **dict.fromkeys(("proxy", "trusted_cas"), _phase(Phase.TRUST)),
    "selinux": _phase(Phase.HOST),
    **dict.fromkeys(("registries", "containerd"), _phase(Phase.RUNTIME)),
    "scripts": (lambda pool: pool.bootstrap is Bootstrap.SCRIPTS, "bootstrap: scripts"),
}


def check_unused(cluster: ClusterSpec, written: Mapping[str, Collection[str]]) -> None:
    """`written` has the keys that were given a value, by the path of their pool; "" is the cluster's."""
    for pool in cluster.pools:
        needs = {key: _NEEDS[key] for key in _NEEDS if key in written[pool.path]}
        own_hooks = [phase for phase, hook in pool.hooks.items() if hook != cluster.hooks.get(phase)]
        _require(needs | {f"hooks.{phase}": _hook(phase, cluster) for phase in own_hooks}, pool.path, [pool])
    # A declaration without pools only removes the last ones, and may keep what they needed.
    if cluster.pools:
        _require(_cluster_needs(cluster, written[""]), "", cluster.pools)
    _check_scripts(cluster)


def _cluster_needs(cluster: ClusterSpec, written: Collection[str]) -> dict[str, _Need]:
    needs = {key: _NEEDS[key] for key in _NEEDS if key in written}
    needs |= {f"hooks.{phase}": _hook(phase, cluster) for phase in cluster.hooks}
    for key in ("manifests", "dns_domain", "policies", "kube_proxy", "tunnel"):
        if getattr(cluster.network, key) != getattr(Network(), key):
            needs[f"network.{key}"] = _NODES
    needs |= {"network.cni": _NODES} if cluster.network.cni in CHARTS else {}
    return needs | ({"cloud_provider": _KUBEADM} if cluster.cloud_provider != "none" else {})


def _hook(phase: Phase | Moment, cluster: ClusterSpec) -> _Need:
    if isinstance(phase, Moment):
        return (lambda pool: pool.logs_in), "bootstrap: ssh or scripts"
    if phase is Phase.NETWORK and cluster.network.cni != "builtin":
        return (lambda _: False), "network.cni: builtin"
    if phase is Phase.ENDPOINT and (cluster.api_endpoint or cluster.kube_vip):
        return (lambda _: False), "the phase endpoint, which api_endpoint and kube_vip replace"
    return _phase(phase)


def _require(needs: Mapping[str, _Need], path: str, pools: Collection[PoolSpec]) -> None:
    for key, (is_met, what) in needs.items():
        if not any(map(is_met, pools)):
            raise InvalidInput(join_path(path, key), f"would have no effect: it needs {what}.", hint="Remove it.")


def _check_scripts(cluster: ClusterSpec) -> None:
    """These are meant for every node, so one pool that cannot take them is too many."""
    for pool in cluster.pools:
        if pool.bootstrap is not Bootstrap.SCRIPTS:
            continue
        given: dict[str, object] = {"registries": cluster.registries, "containerd": cluster.containerd}
        if pool.is_control_plane:
            given |= {"kube_vip": cluster.kube_vip, "certificates.validity": cluster.certificates.validity}
            given |= {f"kubeadm.{name}": getattr(cluster.kubeadm, name) for name in CLUSTER_DOCUMENTS}
        for field in (field for field, value in given.items() if value):
            problem = f"would not reach pool {pool.name}, which has bootstrap: scripts."
            raise InvalidInput(field, problem, hint="Do it in the scripts, or use bootstrap: ssh.")
