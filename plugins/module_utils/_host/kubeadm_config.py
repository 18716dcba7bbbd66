"""kubeadm's configuration documents, as data."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._model.encryption import FLAGS, has_own_provider
from .._model.kubeadm_shapes import KUBEADM_API
from .._model.machine import CLUSTER_LABEL, POOL_LABEL
from .._model.merge import merge
from .._model.node import registration_markers
from .._model.sections import KubeVip
from .._model.spec import ClusterSpec, MachineSpec
from .._model.survey import PATCHES
from .._model.values import API_PORT, Version
from .script import STATE

Document = dict[str, Any]

PATCH_LIST = f"{STATE}/patches"
CRI_SOCKET = "unix:///run/containerd/containerd.sock"
# A kubelet may give its Node any other label, so those are there before the first pod is placed.
_RESTRICTED_LABEL_DOMAINS = ("kubernetes.io", "k8s.io")
# kubeadm gives a request 10 s, so on a busy machine those that answer requests come before those that make them.
_SLOW_PROCESSOR_SHARES = {
    "etcd": "250m",
    "kube-apiserver": "400m",
    "kube-controller-manager": "75m",
    "kube-scheduler": "50m",
}


@dataclass(frozen=True, kw_only=True)
class NodeInputs:
    """`image` is what the machine's image says of itself. An empty `address` leaves the choice to the kubelet.

    labels: the standard ones of its machine, which a kubelet may set although their domain is restricted.
    encrypts: the API server is to be given our file of keys.
    """

    cluster: ClusterSpec
    spec: MachineSpec
    address: str = ""
    provider_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    slow: bool = False
    encrypts: bool = False
    image: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Invitation:
    endpoint: str
    token: str
    ca_hash: str
    certificate_key: str = ""


MADE_UP = Invitation("192.0.2.2:6443", "abcdef.0123456789abcdef", f"sha256:{'0' * 64}", "0" * 64)


def render(documents: Sequence[Document]) -> str:
    """JSON is YAML, and never reads a user's text as another type."""
    return "\n---\n".join(json.dumps(document, indent=1, ensure_ascii=False) for document in documents) + "\n"


def init_documents(node: NodeInputs, version: Version, endpoint: str) -> list[Document]:
    cluster, kubeadm = node.cluster, node.cluster.kubeadm
    init = {
        **_node_document("InitConfiguration", node),
        "localAPIEndpoint": {"advertiseAddress": node.address},
        # kubeadm insists on making a token. Ours are made when they are needed.
        "bootstrapTokens": [{"ttl": "1s"}],
        "skipPhases": ["show-join-command", *([] if cluster.network.kube_proxy else ["addon/kube-proxy"])],
    }
    shared_with_joins = {key: value for key, value in node.spec.pool.kubeadm.join_configuration.items() if key in init}
    shared_with_joins.pop("skipPhases", None)
    kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd"}
    proxy = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
    return [
        merge(merge(init, shared_with_joins), kubeadm.init_configuration),
        _cluster_document(node, version, endpoint),
        merge(kubelet, kubeadm.kubelet_configuration),
        *([merge(proxy, kubeadm.kube_proxy_configuration)] if kubeadm.kube_proxy_configuration else []),
    ]


def join_document(node: NodeInputs, invitation: Invitation) -> Document:
    discovery = {
        "apiServerEndpoint": invitation.endpoint,
        "token": invitation.token,
        "caCertHashes": [invitation.ca_hash],
    }
    join = {**_node_document("JoinConfiguration", node), "discovery": {"bootstrapToken": discovery}}
    if node.spec.pool.is_control_plane:
        local = {"advertiseAddress": node.address}
        join["controlPlane"] = {"certificateKey": invitation.certificate_key, "localAPIEndpoint": local}
    return merge(join, node.spec.pool.kubeadm.join_configuration)


def upgrade_document(node: NodeInputs, version: Version) -> Document:
    ignored = [*node.image.get("ignore_preflight_errors", ()), *node.spec.pool.kubeadm.ignore_preflight_errors]
    both: Document = {"patches": {"directory": PATCHES}, "ignorePreflightErrors": ignored}
    if node.image:
        both["imagePullPolicy"] = "IfNotPresent"
    if node.slow:
        both["ignorePreflightErrors"] = [*ignored, "CreateJob"]
    apply = {**both, "kubernetesVersion": f"v{version}", "forceUpgrade": True}
    document = {"apiVersion": KUBEADM_API, "kind": "UpgradeConfiguration", "apply": apply, "node": both}
    timeouts = node.spec.pool.kubeadm.join_configuration.get("timeouts")
    return merge({**document, **_timeouts(node)}, {"timeouts": timeouts} if timeouts else {})


def patch_files(node: NodeInputs) -> dict[str, str]:
    patches: dict[str, Any] = {}
    if node.slow and node.spec.pool.is_control_plane:
        # Under emulation a start outlasts the stock probes, and each restart makes the next one slower.
        for name, share in _SLOW_PROCESSOR_SHARES.items():
            patient = {"periodSeconds": 30, "timeoutSeconds": 60, "failureThreshold": 40}
            startup = {**patient, "periodSeconds": 10}
            container: Document = {"name": name, "livenessProbe": patient, "startupProbe": startup}
            container["resources"] = {"requests": {"cpu": share}}
            container["env"] = [{"name": "GOGC", "value": "300"}]  # Memory is cheaper there than collecting it.
            if name in ("etcd", "kube-apiserver"):
                container["readinessProbe"] = {"periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 12}
            patches[f"{name}0-slow+strategic.json"] = {"spec": {"containers": [container]}}
    if own := node.spec.pool.kubeadm.kubelet_configuration:
        # As a patch it outlives an upgrade, which takes the rest from the cluster's ConfigMap.
        patches["kubeletconfiguration0-pool+merge.json"] = own
    patches.update(node.spec.pool.kubeadm.patches)
    return {f"{PATCHES}/{name}": text if isinstance(text, str) else json.dumps(text) for name, text in patches.items()}


def kube_vip_manifest(vip: KubeVip, interface: str, kubeconfig: str) -> str:
    # Before 0.9 the prefix has another name, and the newer one is appended to the address as it is.
    prefix = "vip_cidr" if re.search(r":v?0\.[0-8]\.", vip.image) else "vip_subnet"
    settings = {
        "address": vip.address,
        "vip_interface": vip.interface or interface,
        prefix: "32",
        "port": str(API_PORT),
        "vip_arp": "true",
        "cp_enable": "true",
        "cp_namespace": "kube-system",
        "vip_leaderelection": "true",
        "vip_leaseduration": "15",
        "vip_renewdeadline": "10",
        "vip_retryperiod": "2",
    }
    node_name = {"name": "vip_nodename", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container = {
        "name": "kube-vip",
        "image": vip.image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["manager"],
        "env": [*_arguments(settings), node_name],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf"}],
    }
    pod = {
        "containers": [container],
        "hostNetwork": True,
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["kubernetes"]}],
        "volumes": [{"name": "kubeconfig", "hostPath": {"path": kubeconfig, "type": "File"}}],
    }
    return render(
        [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-vip", "namespace": "kube-system"}, "spec": pod}]
    )


def _node_document(kind: str, node: NodeInputs) -> Document:
    pool = node.spec.pool
    labels = {key: pool.labels.get(key, value) for key, value in node.labels.items()}
    labels |= {key: value for key, value in pool.labels.items() if not _is_restricted(key)}
    labels |= {CLUSTER_LABEL: node.cluster.name, POOL_LABEL: pool.name, **registration_markers(pool)}
    flags = {
        "node-ip": node.address,
        "provider-id": node.provider_id,
        "cloud-provider": "external" if node.cluster.cloud_provider == "external" else "",
        "housekeeping-interval": "1m" if node.slow else "",
    }
    flags = {name: value for name, value in flags.items() if value} | dict(pool.kubeadm.kubelet_args)
    pairs = [f"{key}={value}" for key, value in sorted(labels.items())]
    flags["node-labels"] = ",".join(filter(None, [*pairs, flags.get("node-labels")]))
    registration = {
        "name": node.spec.name,
        "criSocket": CRI_SOCKET,
        "kubeletExtraArgs": _arguments(flags),
        "taints": [taint.manifest() for taint in pool.node_taints],
        "ignorePreflightErrors": list(pool.kubeadm.ignore_preflight_errors),
    }
    document = {"apiVersion": KUBEADM_API, "kind": kind, "nodeRegistration": registration}
    return {**document, "patches": {"directory": PATCHES}, **_timeouts(node)}


def _cluster_document(node: NodeInputs, version: Version, endpoint: str) -> Document:
    cluster, network = node.cluster, node.cluster.network
    later = cluster.api_endpoint.rpartition(":")[0] if cluster.api_endpoint != endpoint else ""
    fronts = [cluster.kube_vip.address if cluster.kube_vip else "", later]
    document: Document = {
        "apiVersion": KUBEADM_API,
        "kind": "ClusterConfiguration",
        "clusterName": cluster.name,
        "kubernetesVersion": f"v{version}",
        "controlPlaneEndpoint": endpoint,
        "networking": {
            "podSubnet": str(network.pod_cidr),
            "serviceSubnet": str(network.service_cidr),
            "dnsDomain": network.dns_domain,
        },
        "apiServer": {"certSANs": ["127.0.0.1", "localhost", *filter(None, fronts)]},
        **({} if network.kube_proxy else {"proxy": {"disabled": True}}),
    }
    if node.encrypts and not has_own_provider(cluster):
        document["apiServer"]["extraArgs"] = _arguments(FLAGS)
    if cluster.certificates.validity:
        document["certificateValidityPeriod"] = f"{cluster.certificates.validity}s"
    if node.slow:
        election = {
            "leader-elect-lease-duration": "90s",
            "leader-elect-renew-deadline": "80s",
            "leader-elect-retry-period": "10s",
        }
        document |= {
            "encryptionAlgorithm": "ECDSA-P256",
            "etcd": {"local": {"extraArgs": _arguments({"heartbeat-interval": "1000", "election-timeout": "10000"})}},
            "controllerManager": {"extraArgs": _arguments({**election, "node-monitor-grace-period": "120s"})},
            "scheduler": {"extraArgs": _arguments(election)},
        }
    return merge(merge(document, node.image.get("cluster_configuration", {})), cluster.kubeadm.cluster_configuration)


def _timeouts(node: NodeInputs) -> Document:
    waits = ("controlPlaneComponentHealthCheck", "kubeletHealthCheck", "etcdAPICall", "tlsBootstrap", "discovery")
    timeouts = dict.fromkeys((*waits, "kubernetesAPICall", "upgradeManifests"), "15m")
    return {"timeouts": timeouts} if node.slow else {}


def _arguments(flags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in flags.items()]


def _is_restricted(key: str) -> bool:
    domain = key.rpartition("/")[0]
    return any(domain == restricted or domain.endswith(f".{restricted}") for restricted in _RESTRICTED_LABEL_DOMAINS)
