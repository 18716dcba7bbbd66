"""What is read of a cluster that somebody else has built: through its API, and on its machines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .node import Node

Document = Mapping[str, Any]

PATCHES = "/etc/kubernetes/patches"
# Kubespray's way from a worker's loopback to the control planes.
LOCAL_PROXY_FILES = (
    "/etc/kubernetes/manifests/nginx-proxy.yml",
    "/etc/nginx/nginx.conf",
    "/etc/kubernetes/manifests/haproxy.yml",
    "/etc/haproxy/haproxy.cfg",
)


@dataclass(frozen=True, kw_only=True, repr=False)
class HostSurvey:
    """node: the name in its kubelet's certificate. stock_unit: its kubelet starts from the files that kubeadm writes.

    kubelet: its config.yaml. packaged: a package owns its kubelet. texts: of the files that may be shown, by path.
    sums: the mode and SHA-256 of those and of the declared ones. endpoint_addresses: what the API's name is there.
    """

    node: str = ""
    authority: str = ""
    boot_id: str = ""
    stock_unit: bool = False
    kubelet_flags: Mapping[str, str] = field(default_factory=dict)
    kubelet: Document = field(default_factory=dict)
    packaged: bool = False
    has_ca_keys: bool = False
    texts: Mapping[str, str] = field(default_factory=dict)
    sums: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    static_pods: Sequence[str] = ()
    endpoint_addresses: Sequence[str] = ()
    endpoint_in_hosts: bool = False


@dataclass(frozen=True, kw_only=True, repr=False)
class Survey:
    """configuration, kubelet, kube_proxy: kubeadm's ConfigMaps; the last is None without kube-proxy.

    endpoint, authority: from cluster-info. proxy_server: where kube-proxy calls the API. admits_joins: by a token.
    runtimes: each Node's. pods: by Node and component, the spec of its mirror pod. hosts: by the name of their Node.
    """

    configuration: Document
    kubelet: Document
    kube_proxy: Document | None
    endpoint: str
    authority: str
    proxy_server: str
    has_dns: bool
    admits_joins: bool
    nodes: Mapping[str, Node]
    runtimes: Mapping[str, str]
    pods: Mapping[str, Mapping[str, Document]]
    hosts: Mapping[str, HostSurvey] = field(default_factory=dict)

    @property
    def networking(self) -> Document:
        return self.configuration.get("networking") or {}

    @property
    def has_own_etcd(self) -> bool:
        return not (self.configuration.get("etcd") or {}).get("external")

    @property
    def audit_policies(self) -> list[str]:
        commands = (pods["kube-apiserver"] for pods in self.pods.values() if "kube-apiserver" in pods)
        return sorted({path for pod in commands for name, path in flags_in(pod) if name == "audit-policy-file"})

    def why_not(self, name: str, host: HostSurvey) -> str:
        """Empty if that host is the Node `name`. Clones share a machine ID, and containers a boot ID."""
        if not host.node:
            return "it has no kubelet's certificate"
        if host.authority != self.authority:
            return "it is in a cluster with another CA"
        if host.node != name:
            return f"it is the Node {host.node}"
        return "the Node reports another boot ID" * (host.boot_id != self.nodes[name].boot_id)


def flags_in(pod: Document) -> list[tuple[str, str]]:
    container = pod["containers"][0]
    return parse_flags([*(container.get("command") or ()), *(container.get("args") or ())][1:])


def parse_flags(words: Sequence[str]) -> list[tuple[str, str]]:
    """A value may follow its flag as a word of its own, and a flag alone means true."""
    flags = []
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-") and name:
            flags.append((name, value if equals else "true" if following.startswith("-") else following))
    return flags
