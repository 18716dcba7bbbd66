"""Writing down on a Node what was done to its machine, and waiting for the Node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from .._kube import nodes as kube_nodes
from .._kube.client import KubeClient
from .._model.node import Node, NodeRecord
from .._model.phases import Condition, Phase
from .._model.world import FoundMachine
from .._observe.machines import host_record
from .._waiting import NotYet
from .session import ClusterSession


def new_record(session: ClusterSession, found: FoundMachine, *, address: str, host_key: str) -> NodeRecord:
    machine, host = found.machine, found.spec.host
    backend, location = session.fleet.place(found.spec.pool)
    return NodeRecord(
        backend=backend,
        location=location,
        marks=machine.marks.labels() if machine.marks else {},
        uid=machine.uid,
        address=address,
        host=host_record(host) if host else {},
        host_key=host_key,
    )


def with_conditions(
    record: NodeRecord, conditions: Mapping[str, Condition], endpoints: Sequence[str] | None = None
) -> NodeRecord:
    known = {
        str(phase): [str(conditions[phase].reason), conditions[phase].digest] for phase in Phase if phase in conditions
    }
    return dataclasses.replace(
        record,
        conditions={**record.conditions, **known},
        endpoints=record.endpoints if endpoints is None else list(endpoints),
    )


def write_record(session: ClusterSession, found: FoundMachine, record: NodeRecord) -> None:
    def write(client: KubeClient) -> None:
        kube_nodes.write_node(
            client, found.name, session.cluster.name, found.spec.pool, record, found.machine.provider_id
        )

    session.access.ask("the Node", write, subject=found.name)


def await_node(
    session: ClusterSession,
    name: str,
    what: str,
    holds: Callable[[Node], bool],
    *,
    timeout: float | None = None,
    guard: Callable[[], object] | None = None,
) -> Node:
    """`guard` may end the wait early by raising."""

    def check(client: KubeClient) -> Node | NotYet:
        node = kube_nodes.get_node(client, name, session.cluster.name)
        if node and holds(node):
            return node
        if guard:
            guard()
        return NotYet(node.readiness.message if node else "it has not registered")

    return session.access.ask(what, check, subject=name, timeout=timeout)


def await_ready(session: ClusterSession, found: FoundMachine, *, timeout: float | None = None) -> Node:
    """Without a pod network of our making, a Node that lacks only that is as ready as we can make it."""
    own_network = session.cluster.network.cni != "none"
    timeout = session.fleet.timeout("ready", found.spec.pool) if timeout is None else timeout
    return await_node(
        session,
        found.name,
        "the Ready Node",
        lambda node: node.ready or (node.alive and not own_network),
        timeout=timeout,
    )
