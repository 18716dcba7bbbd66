"""The user data that metal-stack's images act on: Ignition, or two keys of cloud-config. They pass over the rest."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import yaml

from ..._errors import InvalidInput
from ..._model.spec import PoolSpec

_HEADER = "#cloud-config"
_APPLIED_KEYS = ("write_files", "runcmd")


def check_user_data(pool: PoolSpec) -> None:
    _check_keys(pool.cloud_init, f"{pool.path}.cloud_init")
    if not pool.user_data:
        return
    field = f"{pool.path}.user_data"
    if _HEADER not in pool.user_data.split("\n")[:2]:
        _check_ignition(pool.user_data, field)
        return
    try:
        config = yaml.safe_load(pool.user_data) or {}
    except (yaml.YAMLError, ValueError, RecursionError):
        config = None  # The parser's message would quote the text.
    if not isinstance(config, Mapping):
        raise InvalidInput(field, f"begins with {_HEADER} but is not a YAML mapping.")
    _check_keys(config, field)


def applied_part(pool: PoolSpec, user_data: str) -> str:
    """Our own cloud-config without its user, keys and host name, which the allocation carries. Empty if that is all."""
    if pool.user_data:
        return user_data
    config = yaml.safe_load(user_data) or {}
    applied = {key: config[key] for key in _APPLIED_KEYS if config.get(key)}
    return f"{_HEADER}\n{yaml.safe_dump(applied)}" if applied else ""


def _check_keys(config: Mapping[Any, Any], field: str) -> None:
    for key in config:
        if key not in _APPLIED_KEYS:
            hint = "They apply only write_files and runcmd."
            raise InvalidInput(f"{field}.{key}", "would be ignored by the images of metal-stack.", hint=hint)


def _check_ignition(text: str, field: str) -> None:
    try:
        version = str(json.loads(text)["ignition"]["version"])
    except (ValueError, LookupError, TypeError, RecursionError):
        problem = f"is neither Ignition nor {_HEADER}, so the images of metal-stack would ignore it."
        raise InvalidInput(field, problem, hint="Put a script under cloud_init.runcmd.") from None
    if not version.startswith("2."):
        raise InvalidInput(field, "the images of metal-stack read only version 2 of Ignition.", hint="Use 2.3.0.")
