"""Whether new nodes fit the cluster's address ranges."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

from .declaration import ADOPTED
from .merge import merge
from .spec import ClusterSpec
from .stored import Damaged, load_json
from .world import ClusterFacts

NODE_PREFIX = 24


def as_built(cluster: ClusterSpec, facts: ClusterFacts) -> ClusterSpec:
    """With the Service range that the cluster has, unless one was written: the default depends on the backends.

    An adopted one also keeps the keys of its ClusterConfiguration that we would have set otherwise.
    """
    with contextlib.suppress(KeyError, Damaged):
        configuration = merge(cluster.kubeadm.cluster_configuration, load_json(facts.record[ADOPTED]))
        cluster = replace(cluster, kubeadm=replace(cluster.kubeadm, cluster_configuration=configuration))
    with contextlib.suppress(ValueError):
        if not (cluster.names_service_cidr or cluster.join):
            return replace(cluster, network=replace(cluster.network, service_cidr=IPv4Network(facts.service_cidr)))
    return cluster


def ranges_of(cluster: ClusterSpec, facts: ClusterFacts) -> dict[str, IPv4Network]:
    """The IPv4 ranges of "pod" and "Service". With `join` they are what that cluster says, if it does."""
    if not cluster.join:
        return {"pod": cluster.network.pod_cidr, "Service": as_built(cluster, facts).network.service_cidr}
    ranges = {}
    for name, listed in (("pod", facts.pod_cidr), ("Service", facts.service_cidr)):
        for text in listed.split(","):
            with contextlib.suppress(ValueError):
                ranges[name] = IPv4Network(text.strip(), strict=False)
    return ranges


def address_clash(name: str, address: str, cluster: ClusterSpec, facts: ClusterFacts) -> str:
    """Why a node cannot have this address; empty if it can, or if that is a name."""
    for kind, network in ranges_of(cluster, facts).items():
        with contextlib.suppress(ValueError):
            if IPv4Address(address) in network:
                way_out = "Give it another address, or choose other ranges under `network` for a new cluster."
                return f"{name} has the address {address}, which is inside the {kind} range {network}. {way_out}"
    return ""


def overflow(nodes: int, cluster: ClusterSpec, facts: ClusterFacts) -> str:
    """Why the pod range cannot serve this many nodes; empty if it can."""
    flags, network = _controller_flags(cluster), ranges_of(cluster, facts).get("pod")
    written = flags.get("node-cidr-mask-size-ipv4") or flags.get("node-cidr-mask-size", "")
    prefix = int(written) if written.isdecimal() and len(written) < 3 else NODE_PREFIX
    if network is None or flags.get("allocate-node-cidrs") == "false":
        return ""
    room = 1 << max(0, prefix - network.prefixlen)
    way_out = "Declare fewer, replace with rollout.max_surge: 0, or give a new cluster a larger network.pod_cidr."
    return f"The pod range {network} has a /{prefix} for {room} nodes, not for {nodes}. {way_out}" * (nodes > room)


def _controller_flags(cluster: ClusterSpec) -> dict[str, str]:
    section = cluster.kubeadm.cluster_configuration.get("controllerManager")
    listed = section.get("extraArgs") if isinstance(section, Mapping) else None
    flags = [flag for flag in listed if isinstance(flag, Mapping)] if isinstance(listed, list) else []
    return {str(flag.get("name")): str(flag.get("value")).lower() for flag in flags}
