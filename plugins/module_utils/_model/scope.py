"""The machines that a task is narrowed to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Scope:
    """None is no limit, and so are no pools. With both, a machine must be named and in one of the pools."""

    names: frozenset[str] | None = None
    pools: frozenset[str] = frozenset()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Scope:
        names = options.get("names")
        return cls(None if names is None else frozenset(names), frozenset(options.get("pools") or ()))

    @property
    def is_whole(self) -> bool:
        return self.names is None and not self.pools

    def takes(self, name: str, pool: str) -> bool:
        return (self.names is None or name in self.names) and (not self.pools or pool in self.pools)
