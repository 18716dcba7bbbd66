"""The handler of each kind of operation."""

from __future__ import annotations

from . import (
    certificates,
    cluster,
    etcd,
    health,
    hooks,
    joining,
    journal,
    machine,
    node,
    phases,
    reboot,
    upgrade,
    validation,
)

_ON_MACHINES = (certificates, health, hooks, joining, machine, node, phases, reboot, upgrade, validation)
HANDLERS = {
    kind: handler for subject in (cluster, etcd, journal, *_ON_MACHINES) for kind, handler in subject.HANDLERS.items()
}
