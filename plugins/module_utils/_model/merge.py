"""Laying the user's documents over ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def merge(base: Mapping[str, Any], addition: Mapping[str, Any], *, joins_lists: bool = True) -> dict[str, Any]:
    """Mappings merge, lists join, and any other value of `addition` wins."""
    merged = dict(base)
    for key, value in addition.items():
        present = merged.get(key)
        if isinstance(present, Mapping) and isinstance(value, Mapping):
            merged[key] = merge(present, value, joins_lists=joins_lists)
        elif joins_lists and isinstance(present, list) and isinstance(value, list):
            merged[key] = present + value
        else:
            merged[key] = value
    return merged
