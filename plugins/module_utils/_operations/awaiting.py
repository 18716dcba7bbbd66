"""Waiting for a Node."""

from __future__ import annotations

from collections.abc import Callable

from .._kube.client import KubeClient
from .._kube.nodes import get_node
from .._model.node import Node
from .._model.world import FoundMachine
from .._run.context import RunContext
from .._waiting import NotYet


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
