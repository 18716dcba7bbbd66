"""What a cluster says of itself, and the few objects that we keep in one of our own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from .._errors import Unreachable
from .._model.machine import PREFIX, require_known_format
from .._model.values import Version
from .._model.world import ClusterFacts
from .._yaml import load_trusted
from .client import Json, KubeClient, segment

RECORD_FORMAT = 1
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
RECORD = f"{CONFIG_MAPS}/machinist"
KUBEADM_CONFIG = f"{CONFIG_MAPS}/kubeadm-config"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
NETWORK_ROLE = "machinist:builtin-network"
KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"


def read_facts(client: KubeClient, *, own: bool) -> ClusterFacts:
    configuration = _document(client.get(KUBEADM_CONFIG), "ClusterConfiguration")
    networking = configuration.get("networking") or {}
    public = (_document(client.get(CLUSTER_INFO), "kubeconfig").get("clusters") or [{}])[0].get("cluster") or {}
    record = ((client.get(RECORD) or {}).get("data") or {}) if own else {}
    require_known_format(record.get("format", RECORD_FORMAT), RECORD_FORMAT, "The ConfigMap kube-system/machinist")
    return ClusterFacts(
        version=Version.find(str(configuration.get("kubernetesVersion", ""))),
        endpoint=public.get("server", "").removeprefix("https://"),
        ca=public.get("certificate-authority-data", ""),
        pod_cidr=networking.get("podSubnet", ""),
        service_cidr=networking.get("serviceSubnet", ""),
        dns_domain=networking.get("dnsDomain", ""),
        builtin_network=own or client.get(f"{RBAC}/clusterrolebindings/{NETWORK_ROLE}") is not None,
        record=record,
    )


def write_record(client: KubeClient, record: Mapping[str, str]) -> None:
    data = {**record, "format": str(RECORD_FORMAT)}
    client.apply(RECORD, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "machinist"}, "data": data})


def announce_version(client: KubeClient, version: Version) -> None:
    """Make control planes that join from now on run `version`."""
    configuration = _document(client.get(KUBEADM_CONFIG), "ClusterConfiguration")
    text = yaml.safe_dump({**configuration, "kubernetesVersion": f"v{version}"})
    client.patch(KUBEADM_CONFIG, {"data": {"ClusterConfiguration": text}})


def allow_builtin_network(client: KubeClient) -> None:
    """Each node follows the list of Nodes, as the agent of any pod network does."""
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": NETWORK_ROLE}}
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}
    client.apply(f"{RBAC}/clusterroles/{NETWORK_ROLE}", {**common, "kind": "ClusterRole", "rules": [rule]})
    group = {"apiGroup": "rbac.authorization.k8s.io"}
    binding = {
        "roleRef": {**group, "kind": "ClusterRole", "name": NETWORK_ROLE},
        "subjects": [{**group, "kind": "Group", "name": "system:nodes"}],
    }
    client.apply(f"{RBAC}/clusterrolebindings/{NETWORK_ROLE}", {**common, "kind": "ClusterRoleBinding", **binding})


def refresh_kube_proxy(client: KubeClient, state: str) -> None:
    """Its pods restart when `state` changes. They read their settings, and copy /etc/hosts, only at the start."""
    if client.get(KUBE_PROXY):
        client.patch(KUBE_PROXY, {"spec": {"template": {"metadata": {"annotations": {PREFIX + "settings": state}}}}})


def apply_manifests(client: KubeClient, manifests: Sequence[Mapping[str, Any]]) -> None:
    """In order. A kind whose definition is not served yet raises Unreachable, so that the caller tries again."""
    groups: dict[str, list[Json]] = {}
    for manifest in manifests:
        version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if root not in groups:
            groups[root] = (client.get(root) or {}).get("resources") or []
        resource = next((entry for entry in groups[root] if entry["kind"] == kind and "/" not in entry["name"]), None)
        if resource is None:
            raise Unreachable(f"The cluster does not serve the kind {kind} of {version}.")
        scope = f"/namespaces/{segment(metadata.get('namespace', 'default'))}" if resource["namespaced"] else ""
        client.apply(f"{root}{scope}/{resource['name']}/{segment(metadata['name'])}", manifest)


def _document(config_map: Json | None, key: str) -> Json:
    return load_trusted(((config_map or {}).get("data") or {}).get(key) or "")
