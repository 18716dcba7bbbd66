"""Backends by name. Each is imported when it is first named, as a module pays for its imports in every task."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from .._base.errors import InvalidInput
from .._model.fields import nearest
from .._model.parser import FOREIGN_BACKEND, Parser
from .._model.spec import ClusterSpec
from .base import Backend

COLLECTION_PATHS_VARIABLE = "MACHINIST_COLLECTION_PATHS"

BackendType = type[Backend[Any]]


class Registry:
    def __init__(self) -> None:
        self._loaders: dict[str, Callable[[], BackendType]] = {}

    def add(self, name: str, loader: Callable[[], BackendType]) -> None:
        if name in self._loaders:
            raise ValueError(f"Two backends are named {name}.")
        self._loaders[name] = loader

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._loaders)

    def find(self, name: str, field: str = "backend") -> BackendType:
        if name in self._loaders:
            return self._loaders[name]()
        if FOREIGN_BACKEND.fullmatch(name):
            return _from_collection(name, field)
        raise InvalidInput(field, f"{name!r} is not a known backend.", hint=nearest(name, self._loaders))

    def parse(self, declaration: Any, *, builds: bool = True) -> ClusterSpec:
        return Parser(self.names, self.find, builds=builds).parse(declaration)


def _from_collection(name: str, field: str) -> BackendType:
    """The class BACKEND of that collection's plugins/module_utils/NAME.py."""
    from ..backend import Backend  # By way of the public file, which is thereby in every module's payload.

    namespace, collection, file = name.split(".")
    # A module's payload holds only what it imports statically, so the action wrapper says where collections lie.
    search_path = sys.modules["ansible_collections"].__path__
    for root in filter(None, os.environ.get(COLLECTION_PATHS_VARIABLE, "").split(os.pathsep)):
        if (folder := f"{root}/ansible_collections") not in search_path:
            search_path.append(folder)
    module = f"ansible_collections.{namespace}.{collection}.plugins.module_utils.{file}"
    try:
        found = getattr(importlib.import_module(module), "BACKEND", None)
    except ImportError as error:
        hint = f"Install the collection {namespace}.{collection} and its Python libraries."
        raise InvalidInput(field, f"the backend {name} cannot be loaded ({error}).", hint=hint) from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InvalidInput(field, f"{module} has no BACKEND that is a subclass of Backend.")
    return found


def _qemu() -> BackendType:
    from .qemu.backend import QemuBackend

    return QemuBackend


def _ssh() -> BackendType:
    from .ssh import SshBackend

    return SshBackend


def _multipass() -> BackendType:
    from .multipass.backend import MultipassBackend

    return MultipassBackend


def _kubevirt() -> BackendType:
    from .kubevirt.backend import KubeVirtBackend

    return KubeVirtBackend


def _metal() -> BackendType:
    from .metal.backend import MetalBackend

    return MetalBackend


REGISTRY = Registry()
REGISTRY.add("qemu", _qemu)
REGISTRY.add("ssh", _ssh)
REGISTRY.add("kubevirt", _kubevirt)
REGISTRY.add("multipass", _multipass)
REGISTRY.add("metal", _metal)
