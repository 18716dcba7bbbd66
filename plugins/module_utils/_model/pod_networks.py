"""The pod networks that we install by their charts, and the one move between networks: away from the built-in."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any, NamedTuple

from .addons import Addon
from .machine import PREFIX
from .merge import merge
from .node import Node
from .phases import Phase
from .spec import ClusterSpec
from .values import Version
from .world import ClusterFacts, World

# A key of the cluster's record, from the beginning of a move to its end.
MOVING = "leaving_builtin"
# Meanwhile the new network's DaemonSets run only on Nodes with this label.
GATE = {PREFIX + "moved": "true"}
# In place of the digest of a Node's phase network, once its pods are on the new one.
LEFT = "left"


class Chart(NamedTuple):
    name: str
    repository: str
    version: str
    namespace: str
    ports: tuple[str, ...]


CHARTS = {
    "cilium": Chart("cilium", "https://helm.cilium.io", "1.19.6", "kube-system", ("8472/udp", "4240/tcp")),
    "calico": Chart(
        "tigera-operator",
        "https://docs.tigera.io/calico/charts",
        "v3.32.1",
        "tigera-operator",
        ("4789/udp", "5473/tcp"),
    ),
    "flannel": Chart("flannel", "https://flannel-io.github.io/flannel", "v0.28.9", "kube-flannel", ("8472/udp",)),
}
_CALICO_CRDS = "crd.projectcalico.org.v1"


def network_addons(cluster: ClusterSpec, endpoint: str, subnet: str, *, installed: str, gated: bool) -> list[Addon]:
    """`subnet` holds the nodes' addresses, if that is known. A cluster keeps the version that it has `installed`."""
    network = cluster.network
    if not (chart := CHARTS.get(network.cni)):
        return []
    host, _, port = endpoint.rpartition(":")
    api, gate = None if network.kube_proxy else (host, port), GATE if gated else {}
    if network.cni == "cilium":
        values = _cilium(api, gate)
    else:
        values = _calico(cluster, api, gate) if network.cni == "calico" else _flannel(cluster, subnet, gate)
    version = network.version or installed or chart.version
    addon = Addon(
        name=network.cni,
        chart=chart.name,
        repository=network.repository or chart.repository,
        version="v" * chart.version.startswith("v") + version.removeprefix("v"),
        namespace=chart.namespace,
        values=merge(values, network.values, joins_lists=False),
        before_nodes=True,
        pod_network=True,
    )
    if network.cni != "calico" or (Version.find(version) or ()) < Version(3, 32, 0):
        return [addon]
    # They outgrow the Secret of a release.
    return [dataclasses.replace(addon, name="calico-crds", chart=_CALICO_CRDS, values={}, rendered=True), addon]


def _cilium(api: tuple[str, str] | None, gate: Mapping[str, str]) -> dict[str, Any]:
    """Left alone it takes 10.0.0.0/8 for pods, and wants two nodes for its operator."""
    values = {"ipam": {"mode": "kubernetes"}, "operator": {"replicas": 1}, **({"nodeSelector": gate} if gate else {})}
    return values | ({"kubeProxyReplacement": True, "k8sServiceHost": api[0], "k8sServicePort": api[1]} if api else {})


def _calico(cluster: ClusterSpec, api: tuple[str, str] | None, gate: Mapping[str, str]) -> dict[str, Any]:
    network = {
        "bgp": "Disabled",
        "ipPools": [{"cidr": str(cluster.network.pod_cidr), "encapsulation": "VXLAN"}],
        "nodeAddressAutodetectionV4": {"kubernetes": "NodeInternalIP"},
        **({"linuxDataplane": "BPF"} if api else {}),
    }
    agents = {"calicoNodeDaemonSet": {"spec": {"template": {"spec": {"nodeSelector": gate}}}}} if gate else {}
    service = {"kubernetesServiceEndpoint": {"host": api[0], "port": api[1]}} if api else {}
    return {"installation": {"calicoNetwork": network, **agents}, **service}


def _flannel(cluster: ClusterSpec, subnet: str, gate: Mapping[str, str]) -> dict[str, Any]:
    """It tries each --iface, then the interface that leads to the other address; that is the default route's if any."""
    interfaces = sorted(f"--iface={host.node_ip}" for pool in cluster.pools for host in pool.hosts if host.node_ip)
    if subnet or interfaces:
        interfaces.append(f"--iface-can-reach={IPv4Network(subnet or '198.51.100.0/24').network_address}")
    flannel = {"args": ["--ip-masq", "--kube-subnet-mgr", *interfaces], **({"nodeSelector": gate} if gate else {})}
    return {"podCidr": str(cluster.network.pod_cidr), "flannel": flannel}


def behind_gate(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
    gate = {"spec": {"template": {"spec": {"nodeSelector": GATE}}}}
    return merge(manifest, gate) if manifest["kind"] == "DaemonSet" else manifest


def cni_to_record(cluster: ClusterSpec, facts: ClusterFacts) -> str:
    """With `none`, a network of ours stays as it is, and so does the refusal of another."""
    has = facts.record.get("cni", "")
    return has if cluster.network.cni == "none" and has in CHARTS else cluster.network.cni


def is_moving(cluster: ClusterSpec, facts: ClusterFacts) -> bool:
    return cluster.network.cni != "builtin" and (facts.record.get("cni") == "builtin" or MOVING in facts.record)


def is_on_builtin(node: Node) -> bool:
    record = node.record
    return bool(record and Phase.NETWORK in record.conditions and record.condition(Phase.NETWORK).digest != LEFT)


def has_begun_to_move(node: Node) -> bool:
    return GATE.items() <= node.labels.items()


def is_gated(cluster: ClusterSpec, world: World) -> bool:
    return is_moving(cluster, world.facts) and any(map(is_on_builtin, world.nodes.values()))
