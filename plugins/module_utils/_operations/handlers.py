"""The handler of each kind of operation."""

from __future__ import annotations

from . import cluster, etcd, health, hooks, joining, journal, machine, node, phases, upgrade, validation

HANDLERS = {
    kind: handler
    for subject in (cluster, etcd, health, hooks, joining, journal, machine, node, phases, upgrade, validation)
    for kind, handler in subject.HANDLERS.items()
}
