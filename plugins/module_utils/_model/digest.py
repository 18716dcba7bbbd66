"""Digests of meanings: equal values give equal digests, in whatever order their keys were written."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any


def digest(value: Any, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(_plain(value), sort_keys=True).encode()).hexdigest()[:length]


def authority_of(ca: str) -> str:
    """Tells clusters apart by their CA, given as PEM in base64. Empty if there is none."""
    try:
        return digest(base64.b64decode(ca).decode().split(), 16) if ca else ""
    except ValueError:
        return ""


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        # Settings at their default are left out, so a release that adds one changes no stored digest.
        return {
            field.name: _plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.compare and getattr(value, field.name) != field.metadata.get("default", dataclasses.MISSING)
        }
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value)
