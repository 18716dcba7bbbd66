"""Lets Python keep the bytecode of our module_utils, which Ansible's own loader compiles anew in every run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader

_OURS = f"{__name__.rpartition('.')[0]}.module_utils._"


class _WithBytecode:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith(_OURS)):
            return None
        return FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)


sys.meta_path.insert(0, _WithBytecode)
