"""The handler of each kind of operation."""

from __future__ import annotations

from . import (
    addons,
    adoption,
    backup,
    certificates,
    cluster,
    encryption,
    etcd,
    health,
    hooks,
    joining,
    journal,
    machine,
    network_move,
    node,
    phases,
    reboot,
    reconciling,
    restore,
    settings,
    upgrade,
    validation,
)

_SUBJECTS = (
    addons,
    adoption,
    network_move,
    backup,
    reconciling,
    restore,
    certificates,
    cluster,
    encryption,
    etcd,
    health,
    hooks,
    joining,
    journal,
    machine,
    node,
    phases,
    reboot,
    settings,
    upgrade,
    validation,
)
HANDLERS = {kind: handler for subject in _SUBJECTS for kind, handler in subject.HANDLERS.items()}
