"""The handler of each kind of operation."""

from __future__ import annotations

from . import (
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

_SUBJECTS = (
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
