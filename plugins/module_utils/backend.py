"""The collection's only public Python: all that a backend in another collection needs."""

from __future__ import annotations

from ._backends.base import Backend, Context, NewMachine
from ._base.errors import Denied, InvalidInput, MachinistError, Refused, TimedOut, Unreachable, require_library
from ._model.fields import Boolean, Choice, Document, Integer, ListOf, MapOf, Section, Text, setting
from ._model.machine import Address, Drift, Machine, Marks, Power, State
from ._model.route import SshRoute
from ._model.rules import refuse_fields
from ._model.spec import ClusterSpec, MachineSpec, PoolSpec, Role
from ._model.values import Duration, LocalPath, Size

__all__ = [
    "Address", "Backend", "Boolean", "Choice", "ClusterSpec", "Context", "Denied", "Document", "Drift", "Duration",
    "Integer", "InvalidInput", "ListOf", "LocalPath", "Machine", "MachineSpec", "MachinistError", "MapOf", "Marks",
    "NewMachine", "PoolSpec", "Power", "Refused", "Role", "Section", "Size", "SshRoute", "State", "Text", "TimedOut",
    "Unreachable", "refuse_fields", "require_library", "setting",
]  # fmt: skip
