"""Operations that take a cluster off the built-in network."""

from __future__ import annotations

import dataclasses
from functools import partial

from .._base.errors import Stale
from .._host.network_move import end_script, stand_back_script, switch_script
from .._host.shell import ScriptFailed
from .._kube import cluster as kube_cluster
from .._kube import network_policies
from .._kube.client import KubeClient, segment
from .._kube.drain.model import read_pod
from .._model.phases import Condition, Phase, Reason
from .._model.pod_networks import LEFT, MOVING
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler
from .awaiting import prove_pod_network
from .cluster import apply_network_manifests
from .phase_scripts import once
from .records import drop_from_cluster_record, set_gate, with_conditions, write_record
from .visit import visit


def move(context: RunContext, operation: Operation) -> None:
    """Where the new network does not come, the node is left on the built-in one."""
    session, name, node = context.session, operation.machine, context.node(operation)
    if not (node and node.record):
        raise Stale(f"Node {name} or its record is gone.")
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        if Phase.HOST in host.conditions:  # For the firewall's ports.
            host.run(once(host.scripts.host(context.control_planes().facts)))
        set_gate(context, name, is_open=True)
        host.run(once(stand_back_script()))
        try:
            host.run(once(switch_script(session.fleet.timeout("ready", host.pool))))
        except ScriptFailed:
            host.run(once(stand_back_script(undo=True)))
            set_gate(context, name, is_open=False)
            raise
    session.api.ask("the pods that a drain leaves", partial(_restart_pods, name=name), subject=name)
    write_record(context, host.found, with_conditions(node.record, {Phase.NETWORK: Condition(digest=LEFT)}))


def _restart_pods(client: KubeClient, name: str) -> None:
    """Those of DaemonSets, whose addresses lead nowhere now."""
    for pod in client.list("/api/v1/pods", fields={"spec.nodeName": name}):
        seen = read_pod(pod)
        if seen.controller_kind == "DaemonSet" and not pod["spec"].get("hostNetwork"):
            client.delete(f"/api/v1/namespaces/{segment(seen.namespace)}/pods/{segment(seen.name)}", uid=seen.uid)


def open_to_all(context: RunContext, operation: Operation) -> None:
    context.session.begin(context.cluster.name, "the new network is for every node")
    apply_network_manifests(context, gated=False)
    context.session.api.ask("network.policies", partial(network_policies.apply_mode, mode="ignore"))


def end_on_node(context: RunContext, operation: Operation) -> None:
    """Its record is written last, so that a network which fails the proof keeps the move from ending."""
    if not (node := context.node(operation)):
        return
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(once(end_script()))
    if Phase.READY not in host.pool.skip_phases:
        prove_pod_network(context, host.found, node, context.session.fleet.timeout("ready", host.pool))
    set_gate(context, node.name, is_open=False)
    if node.record:
        conditions = {key: value for key, value in node.record.conditions.items() if key != Phase.NETWORK}
        write_record(context, host.found, dataclasses.replace(node.record, conditions=conditions))


def end(context: RunContext, operation: Operation) -> None:
    context.session.begin(context.cluster.name, "the built-in network is gone")
    context.session.api.ask("the pod network's rights", kube_cluster.forbid_builtin_network)
    drop_from_cluster_record(context, MOVING, "policies")


HANDLERS = {
    Kind.MOVE_NETWORK: Handler(act=move),
    Kind.OPEN_NETWORK: Handler(act=open_to_all),
    Kind.END_BUILTIN: Handler(act=end_on_node),
    Kind.END_MOVE: Handler(act=end),
}
