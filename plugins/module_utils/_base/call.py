"""What a module gives to its command, and gets back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .progress import Progress


@dataclass(frozen=True)
class ModuleCall:
    params: Mapping[str, Any]
    check_mode: bool = False
    progress: Progress = field(default_factory=Progress)


@dataclass(frozen=True)
class ModuleResult:
    """`results` hold plain data only. `diff` is Ansible's: before and after, or prepared.

    shown: lines for the person who watches, printed as they are; Ansible would print a result as JSON.
    """

    changed: bool = False
    results: dict[str, Any] = field(default_factory=dict)
    diff: Mapping[str, Any] | None = None
    warnings: Sequence[str] = ()
    shown: Sequence[str] = ()
