"""Draining our own nodes, with the declaration's settings."""

from __future__ import annotations

from .._kube.cordon import uncordon
from .._kube.drain.model import DrainOptions
from .._kube.drain.node import drain
from .._kube.nodes import set_activity
from .._model.node import Activity, Node
from .session import ClusterSession


def mark(session: ClusterSession, name: str, activity: Activity | None, *, deadline: float | None = None) -> None:
    session.access.ask("the Node", lambda client: set_activity(client, name, activity, deadline=deadline), subject=name)


def drain_node(session: ClusterSession, name: str, purpose: Activity, options: DrainOptions | None = None) -> None:
    settings = session.cluster.drain
    options = options or DrainOptions(
        timeout=max(settings.timeout, 1),
        force=settings.force,
        delete_emptydir_data=settings.delete_emptydir_data,
        wait_for_volumes=settings.wait_for_volumes,
    )
    session.lease.check()
    session.changed = True
    session.access.ask(
        "the drain", lambda client: drain(client, name, options, session.progress, purpose=purpose), subject=name
    )


def lift_cordon(session: ClusterSession, node: Node) -> None:
    session.begin(node.name, "lifting an earlier run's cordon")
    undo_cordon(session, node.name, node.cordon)


def undo_cordon(session: ClusterSession, name: str, purpose: str | None) -> None:
    session.access.ask(
        "the uncordon", lambda client: uncordon(client, name, only_ours=True, purpose=purpose), subject=name
    )
