"""Proving that a node's pods reach another node's, and the cluster's DNS. The pods of DNS are the other end."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .._base.errors import Denied, Unreachable
from .._host.network import TUNNEL_LINK, TUNNEL_PORT
from .._host.pod_probe import Reply, ask_servers
from .._host.shell import ScriptFailed
from .._kube.dns import ClusterDns, is_guarded, read_dns
from .._kube.nodes import list_nodes
from .._model.node import Node
from .._model.phases import Phase
from .._model.spec import CONTROL_PLANE_LABEL, Bootstrap
from .._model.world import ClusterFacts, FoundMachine, World
from .session import ClusterSession

SECONDS_PER_TRY = 2
MAX_PEERS = 2
UNINITIALISED = "node.cloudprovider.kubernetes.io/uninitialized"


@dataclass(frozen=True)
class Finding:
    """With neither, both were proved."""

    problem: str = ""
    unchecked: str = ""


class PodNetwork:
    def __init__(self, session: ClusterSession) -> None:
        self._session, self._reading = session, threading.Lock()
        self._read: tuple[float, ClusterDns | None] = (-math.inf, None)

    def examine(self, found: FoundMachine, node: Node, world: World) -> Finding:
        """One try, on a Ready node. It changes nothing that lasts."""
        session, facts = self._session, world.facts
        builtin = session.declared.uses_builtin_network(facts)
        if not builtin and (session.cluster.join or session.cluster.network.cni == "none"):
            why = "its owner's" if session.cluster.join else "yours, by cni: none"
            return Finding(unchecked=f"the pod network is {why}")
        if found.spec.pool.bootstrap is Bootstrap.CLOUD_INIT:
            return Finding(unchecked="a machine with bootstrap: cloud_init is never logged in to")
        if builtin and Phase.NETWORK in found.spec.pool.skip_phases:
            return Finding(unchecked="its phase network is skipped")
        dns = self._dns()
        if dns is None:
            return Finding(unchecked="the cluster has no Service kube-dns to ask")
        if not dns.servers:
            why = self._why_dns_must_wait(node, builtin=builtin)
            return Finding(unchecked=why) if why else Finding(f"the cluster's DNS does not run: {dns.trouble}")
        finding = self._ask(found, node, dns, facts, builtin=builtin)
        if not finding.problem and set(dns.servers.values()) == {node.name}:
            # Then another node must ask. Those that are still joining will, each in its own proof.
            if peer := next(_whole_nodes(world, but=node.name), None):
                try:
                    finding = self._ask(*peer, dns, facts, builtin=builtin)
                except (Unreachable, Denied):
                    finding = Finding(unchecked=f"it runs all pods of DNS, and {peer[1].name} did not let us in to ask")
            elif session.cluster.join:
                finding = Finding(unchecked="it runs all pods of DNS, and we log in to no other node")
        if finding.problem and session.api.ask("the policies", is_guarded):
            return Finding(unchecked="our probe got no answer, and a NetworkPolicy in kube-system may be why")
        return finding

    def _dns(self) -> ClusterDns | None:
        """Those who ask at the same time share a reading."""
        asked = time.monotonic()
        with self._reading:
            if self._read[0] <= asked:
                self._read = time.monotonic(), self._session.api.ask("the cluster's DNS", read_dns)
            return self._read[1]

    def _why_dns_must_wait(self, node: Node, *, builtin: bool) -> str:
        session = self._session
        if builtin and not session.cluster.network.kube_proxy:
            return "DNS cannot start before you have put something in the place of kube-proxy"
        if not _repelling(node):
            return ""
        every = session.api.ask("the Nodes", lambda client: list(list_nodes(client, session.cluster.name)))
        if not all(map(_repelling, every)):
            return ""
        if UNINITIALISED in _repelling(node):
            return "DNS cannot start before your cloud controller has"
        return "the taints of every node keep DNS from starting"

    def _ask(self, found: FoundMachine, node: Node, dns: ClusterDns, facts: ClusterFacts, *, builtin: bool) -> Finding:
        session = self._session
        peers = [server for server, host in dns.servers.items() if host != node.name][:MAX_PEERS]
        name = f"kubernetes.default.svc.{facts.dns_domain or session.cluster.network.dns_domain}"
        seconds = SECONDS_PER_TRY * session.fleet.backend(found.spec.pool).slowness()
        try:
            with contextlib.closing(session.logins.connect(found, node)) as shell:
                replies = ask_servers(shell, [*peers, dns.service], name, as_pod=builtin, seconds=seconds)
        except ScriptFailed as error:
            return Finding(f"no pod can be given an address on {node.name}: {error.log}")
        if peers and not any(replies[peer].came for peer in peers):
            cause = _likely_cause(replies[peers[0]]) if builtin else "see the pods of your pod network, and firewalls"
            return Finding(f"no traffic passes between the pods of {node.name} and {dns.servers[peers[0]]}: {cause}")
        if not replies[dns.service].came:
            cause = "see kube-proxy's pod there, and whether a firewall stops forwarding"
            return Finding(f"on {node.name} the Service of DNS, {dns.service}, does not answer: {cause}")
        if not replies[dns.service].has_address:
            return Finding(f"the cluster's DNS gives no address for {name}: see the log of CoreDNS")
        return Finding()


def _whole_nodes(world: World, *, but: str) -> Iterator[tuple[FoundMachine, Node]]:
    for name, node in world.nodes.items():
        found = world.machines.get(name)
        if name != but and found and found.machine.ready and node.ready and node.complete and not node.activity:
            pool = found.spec.pool
            if pool.bootstrap is not Bootstrap.CLOUD_INIT and Phase.NETWORK not in pool.skip_phases:
                yield found, node


def _repelling(node: Node) -> list[str]:
    """The taints that keep DNS away and do not pass by themselves."""
    return [
        taint["key"]
        for taint in node.taints
        if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
        if taint["key"] not in (CONTROL_PLANE_LABEL, "CriticalAddonsOnly")
    ]


def _likely_cause(reply: Reply) -> str:
    if not reply.route:
        return "the first has no route to them; see `journalctl -u machinist-network` there"
    if TUNNEL_LINK in reply.route.split():
        return f"probably a firewall drops UDP to port {TUNNEL_PORT} between them"
    return (
        "probably their subnet drops packets with pod addresses, as clouds do, which network.tunnel: true gets round; "
        "or a firewall on one of them stops forwarding"
    )
