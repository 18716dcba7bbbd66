"""Waiting for a Node, and for its pods to be able to work."""

from __future__ import annotations

from collections.abc import Callable

from .._base.errors import Refused, TimedOut
from .._base.waiting import NotYet, wait_for
from .._kube.client import KubeClient
from .._kube.nodes import get_node
from .._model.node import Node
from .._model.world import FoundMachine
from .._run.context import RunContext


def await_node(
    context: RunContext, found: FoundMachine, what: str, holds: Callable[[Node], bool], *, timeout: float | None = None
) -> Node:
    def check(client: KubeClient) -> Node | NotYet:
        node = get_node(client, found.name, context.cluster.name, found.spec.pool.name)
        return node if node and holds(node) else NotYet(node.readiness.message if node else "it has not registered")

    return context.session.api.ask(what, check, subject=found.name, timeout=timeout)


def is_ready(context: RunContext, node: Node) -> bool:
    """Without a pod network of our making, a Node that lacks only that is as ready as we can make it."""
    return node.ready or (node.alive and context.cluster.network.cni == "none")


def prove_pod_network(context: RunContext, found: FoundMachine, node: Node, timeout: float) -> None:
    """Its failure is a refusal, so that no repair replaces a machine for what may be the network's fault."""

    def check() -> str | NotYet:
        finding = context.pod_network.examine(found, node, context.control_planes())
        return NotYet(finding.problem) if finding.problem else finding.unchecked

    try:
        progress = context.session.progress
        why_not = wait_for(check, subject=found.name, what="the pod network", timeout=timeout, progress=progress)
    except TimedOut as error:
        raise Refused(str(error), hint="Mend that and run again. To go on without, add ready to skip_phases.") from None
    if why_not:
        context.warn(found.name, f"pod traffic and DNS were not checked: {why_not}.")
