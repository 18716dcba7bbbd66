"""Reading what a cluster that kubeadm has built says of itself."""

from __future__ import annotations

import dataclasses
import re

from .._base.errors import Refused
from .._model.digest import authority_of
from .._model.stock import COMPONENTS
from .._model.survey import Document, Survey, flags_in
from .client import KubeClient
from .cluster import CONFIG_MAPS, RBAC, read_configuration, read_document, read_facts
from .nodes import NODES, parse_node

_SYSTEM = "/api/v1/namespaces/kube-system"
_ANONYMOUS = f"{RBAC}/namespaces/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo"


def read_survey(client: KubeClient, cluster: str) -> Survey:
    facts = read_facts(client, own=True)
    if facts.problem or not (configuration := read_configuration(client)):
        raise Refused(facts.problem or "That cluster was not made by kubeadm: it has no ConfigMap kubeadm-config.")
    items = {item["metadata"]["name"]: item for item in client.list(NODES)}
    nodes = {name: dataclasses.replace(parse_node(item, cluster), damage="") for name, item in sorted(items.items())}
    pods: dict[str, dict[str, Document]] = {name: {} for name, node in nodes.items() if node.is_control_plane}
    for pod in client.list(f"{_SYSTEM}/pods", labels={"tier": "control-plane"}):
        name, component = pod["spec"].get("nodeName"), (pod["metadata"].get("labels") or {}).get("component")
        if name in pods and component in COMPONENTS and pod["metadata"]["name"] == f"{component}-{name}":
            pods[name][component] = pod["spec"]
    servers = [dict(flags_in(each["kube-apiserver"])) for each in pods.values() if "kube-apiserver" in each]
    has_proxy = client.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")
    proxy = f"{CONFIG_MAPS}/kube-proxy"
    proxy_server = re.search(
        r"https://[^\s'\"]+", str(read_document(client, proxy, "kubeconfig.conf") if has_proxy else "")
    )
    return Survey(
        configuration=configuration,
        kubelet=read_document(client, f"{CONFIG_MAPS}/kubelet-config", "kubelet"),
        kube_proxy=read_document(client, proxy, "config.conf") if has_proxy else None,
        endpoint=facts.endpoint,
        authority=authority_of(facts.ca),
        proxy_server=proxy_server[0] if proxy_server else "",
        has_dns=client.get(f"{_SYSTEM}/services/kube-dns") is not None,
        admits_joins=bool(client.get(_ANONYMOUS)) and all(flags.get("anonymous-auth") != "false" for flags in servers),
        nodes=nodes,
        runtimes={
            name: ((item.get("status") or {}).get("nodeInfo") or {}).get("containerRuntimeVersion", "")
            for name, item in items.items()
        },
        pods=pods,
    )
