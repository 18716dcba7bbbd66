"""Settings that kubeadm would pass over, or that would give all machines what belongs to one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import InvalidInput
from .fields import Section
from .kubeadm_settings import KubeadmDocument
from .sections import NodeKubeadm
from .spec import ClusterSpec
from .values import Version

FIRST_UNLISTED = Version(1, 35, 0)

_NAME = "A Node is named as its machine."
_ADDRESS = "Choose the address with network.node_cidr, or a given host's node_ip."
_KUBELET_FLAGS = {"hostname-override": _NAME, "node-ip": _ADDRESS, "provider-id": "The backend sets it."}
_ETCD_ADDRESSES = ("advertise-client-urls", "initial-advertise-peer-urls", "listen-client-urls", "listen-peer-urls")
_NODE = {
    "nodeRegistration.name": _NAME,
    **{f"nodeRegistration.kubeletExtraArgs.{flag}": hint for flag, hint in _KUBELET_FLAGS.items()},
}
_OF_ONE_MACHINE = {
    **{f"kubelet_args.{flag}": hint for flag, hint in _KUBELET_FLAGS.items()},
    **{f"{document}_configuration.{key}": hint for document in ("init", "join") for key, hint in _NODE.items()},
    **{f"cluster_configuration.etcd.local.extraArgs.{flag}": _ADDRESS for flag in _ETCD_ADDRESSES},
    "cluster_configuration.etcd.local.extraArgs.name": _NAME,
    "cluster_configuration.etcd.local.extraArgs.initial-cluster": _ADDRESS,
    "cluster_configuration.apiServer.extraArgs.advertise-address": _ADDRESS,
    "init_configuration.localAPIEndpoint.advertiseAddress": _ADDRESS,
    "join_configuration.controlPlane.localAPIEndpoint.advertiseAddress": _ADDRESS,
    "kubelet_configuration.providerID": _KUBELET_FLAGS["provider-id"],
    "kube_proxy_configuration.hostnameOverride": _NAME,
}
_ANY_MACHINE = re.compile(r"(?:(?:https?://)?(?:0\.0\.0\.0|127\.0\.0\.1|localhost|::|\[::1?\])(?::[0-9]+)?,?)+")


def kubeadm_problems(cluster: ClusterSpec) -> Iterator[InvalidInput]:
    """A pool holds the cluster's settings too; those are named once, where they were written."""
    complete = bool(cluster.kubernetes_version and cluster.kubernetes_version < FIRST_UNLISTED)
    shared = list(_problems(cluster.kubeadm, "kubeadm", complete))
    yield from shared
    for pool in cluster.pools:
        named = {f"{pool.path}.{problem.field}" for problem in shared}
        yield from (
            each for each in _problems(pool.kubeadm, f"{pool.path}.kubeadm", complete) if each.field not in named
        )


def _problems(kubeadm: NodeKubeadm, path: str, complete: bool) -> Iterator[InvalidInput]:
    if kubeadm == type(kubeadm)():
        return
    for name, facts in Section(type(kubeadm)).settings.items():
        if isinstance(facts["kind"], KubeadmDocument):
            yield from facts["kind"].unknown_keys(getattr(kubeadm, name), f"{path}.{name}", complete=complete)
    for key, hint in _OF_ONE_MACHINE.items():
        value = _at(vars(kubeadm), key)
        if value and not (hint is _ADDRESS and _ANY_MACHINE.fullmatch(value)):
            problem = "differs from machine to machine, and we set it for each."
            yield InvalidInput(f"{path}.{key}", problem, hint=f"Remove it. {hint}")


def _at(value: Any, key: str) -> Any:
    for part in key.split("."):
        if isinstance(value, list):
            value = {flag["name"]: flag.get("value") for flag in value}
        value = value.get(part) if isinstance(value, Mapping) else None
    return value
