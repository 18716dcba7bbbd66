"""What a cluster says of itself, and the few objects that we keep in one of our own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import yaml

from .._base.errors import Refused
from .._model.encryption import FLAGS, KEY_FILE
from .._model.stored import require_known_format
from .._model.values import Version
from .._model.world import ClusterFacts
from .client import Json, KubeClient

RECORD_FORMAT = 1
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
RECORD = f"{CONFIG_MAPS}/machinist"
KUBEADM_CONFIG = f"{CONFIG_MAPS}/kubeadm-config"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
NETWORK_ROLE = "machinist:builtin-network"


def read_facts(client: KubeClient, *, own: bool) -> ClusterFacts:
    record = ((client.get(RECORD) or {}).get("data") or {}) if own else {}
    require_known_format(record.get("format", RECORD_FORMAT), RECORD_FORMAT, "The ConfigMap kube-system/machinist")
    builtin = own or client.get(f"{RBAC}/clusterrolebindings/{NETWORK_ROLE}") is not None
    try:
        configuration = read_configuration(client)
        public = read_document(client, CLUSTER_INFO, "kubeconfig")
    except Refused as error:
        return ClusterFacts(builtin_network=builtin, record=record, problem=str(error))
    return ClusterFacts(
        version=Version.find(_text(configuration, "kubernetesVersion")),
        endpoint=_text(public, "clusters", 0, "cluster", "server").removeprefix("https://"),
        ca=_text(public, "clusters", 0, "cluster", "certificate-authority-data"),
        pod_cidr=_text(configuration, "networking", "podSubnet"),
        service_cidr=_text(configuration, "networking", "serviceSubnet"),
        dns_domain=_text(configuration, "networking", "dnsDomain"),
        builtin_network=builtin,
        encrypts=any(flag.get("value") == KEY_FILE for flag in _server_flags(configuration)),
        record=record,
    )


def write_record(client: KubeClient, record: Mapping[str, str]) -> None:
    data = {**record, "format": str(RECORD_FORMAT)}
    client.apply(RECORD, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "machinist"}, "data": data})


def read_configuration(client: KubeClient) -> Json:
    return read_document(client, KUBEADM_CONFIG, "ClusterConfiguration")


def announce(client: KubeClient, keys: Mapping[str, Any]) -> None:
    """Give these keys of the ClusterConfiguration to control planes that join or are upgraded from now on."""
    text = yaml.safe_dump({**read_configuration(client), **keys})
    client.patch(KUBEADM_CONFIG, {"data": {"ClusterConfiguration": text}})


def announce_encryption(client: KubeClient) -> None:
    """Make control planes that join or are upgraded from now on read our file of keys."""
    configuration = read_configuration(client)
    others = [flag for flag in _server_flags(configuration) if flag.get("name") not in FLAGS]
    flags = [*({"name": name, "value": value} for name, value in FLAGS.items()), *others]
    announce(client, {"apiServer": {**(configuration.get("apiServer") or {}), "extraArgs": flags}})


def _server_flags(configuration: Json) -> list[Json]:
    server = configuration.get("apiServer")
    flags = server.get("extraArgs") if isinstance(server, dict) else None
    return [flag for flag in flags if isinstance(flag, dict)] if isinstance(flags, list) else []


def read_kubelet_configuration(client: KubeClient) -> Json:
    if not (document := read_document(client, f"{CONFIG_MAPS}/kubelet-config", "kubelet")):
        raise Refused("The cluster has no ConfigMap kube-system/kubelet-config, which a kubelet's settings start from.")
    return document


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


def forbid_builtin_network(client: KubeClient) -> None:
    for kind in ("clusterrolebindings", "clusterroles"):
        client.delete(f"{RBAC}/{kind}/{NETWORK_ROLE}")


def read_document(client: KubeClient, path: str, key: str) -> Json:
    try:
        document = yaml.safe_load(((client.get(path) or {}).get("data") or {}).get(key) or "{}")
    except (yaml.YAMLError, ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        name = "/".join(path.split("/")[4::2])
        raise Refused(f"{key} in the ConfigMap {name} is no YAML mapping.", hint="Mend it with kubectl edit.")
    return document


def _text(document: Any, *path: str | int) -> str:
    try:
        value = functools.reduce(operator.getitem, path, document)
    except (LookupError, TypeError):
        return ""
    return value if isinstance(value, str) else ""
