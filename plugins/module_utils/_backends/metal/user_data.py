"""User data for metal-stack's images. Their call of cloud-init fails since its 24.1, so all becomes Ignition."""

from __future__ import annotations

import base64
import gzip
import json
import shlex
import zlib
from collections.abc import Mapping
from typing import Any

from ..._base.errors import InvalidInput
from ..._host.cloud_init import RUNCMD_UNIT
from ..._model.fields import Boolean, nearest
from ..._model.spec import PoolSpec
from ..._model.yaml_text import Plain, read_document

_HEADER = "#cloud-config"
_APPLIED_KEYS = ("write_files", "runcmd")
_FILE_KEYS = ("path", "content", "encoding", "permissions", "owner", "append", "defer")
_SCRIPT = "/usr/local/sbin/machinist-runcmd"
_UNIT = f"""\
[Unit]
Wants=network-online.target
After=network-online.target
ConditionPathExists=!{_SCRIPT}.done

[Service]
Type=oneshot
ExecStart={_SCRIPT}
ExecStartPost=/usr/bin/touch {_SCRIPT}.done

[Install]
WantedBy=multi-user.target
"""
# The images admit only private addresses.
_ADMIT_ALL = {"path": "/etc/hosts.allow", "content": "\nsshd: ALL\n", "append": True}


def ignition_of(pool: PoolSpec, *, from_outside: bool) -> str:
    """Empty if there is nothing to do. The user, the keys and the host name are part of the allocation."""
    field, config = f"{pool.path}.{'user_data' if pool.user_data else 'cloud_init'}", pool.cloud_init
    if pool.user_data and _HEADER not in pool.user_data.split("\n")[:2]:
        return _checked(pool.user_data, field)
    if pool.user_data:
        config = read_document(pool.user_data, field, Plain) or {}
        if not isinstance(config, Mapping):
            raise InvalidInput(field, f"begins with {_HEADER} but is not a YAML mapping.")
    for key in config.keys() - _APPLIED_KEYS:
        hint = "They apply only write_files and runcmd."
        raise InvalidInput(f"{field}.{key}", "would be ignored by the images of metal-stack.", hint=hint)
    entries, commands = (_listed(config.get(key)) for key in _APPLIED_KEYS)
    entries += [_ADMIT_ALL] * from_outside
    if commands:
        lines = [shlex.join(map(str, each)) if isinstance(each, list) else each for each in commands]
        if not all(isinstance(line, str) for line in lines):
            raise InvalidInput(f"{field}.runcmd", "takes texts and lists.", hint="Put a command with ': ' in quotes.")
        entries.append({"path": _SCRIPT, "permissions": "0700", "content": "\n".join(["#!/bin/sh", *lines, ""])})
    files = [_file(entry, f"{field}.write_files[{index}]") for index, entry in enumerate(entries)]
    units = [{"name": RUNCMD_UNIT, "enabled": True, "contents": _UNIT}] * bool(commands)
    document = {"ignition": {"version": "2.3.0"}, "storage": {"files": files}, "systemd": {"units": units}}
    return json.dumps(document) if files else ""


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] * (value is not None)


def _file(entry: Any, field: str) -> dict[str, Any]:
    if not isinstance(entry, Mapping) or not str(entry.get("path")).startswith("/"):
        raise InvalidInput(field, "needs an absolute path.")
    for key in entry.keys() - _FILE_KEYS:
        raise InvalidInput(f"{field}.{key}", "cannot be applied on metal-stack.", hint=nearest(str(key), _FILE_KEYS))
    content, encoding = entry.get("content") or b"", str(entry.get("encoding", "")).lower()
    permissions = entry.get("permissions", 0o644)
    try:
        data = content if isinstance(content, bytes) else str(content).encode()
        data = base64.b64decode(data) if "64" in encoding else data
        data = gzip.decompress(data) if "gz" in encoding else data
        mode = permissions if isinstance(permissions, int) else int(str(permissions), 8)
    except (ValueError, OSError, EOFError, zlib.error):
        raise InvalidInput(field, "its content does not fit its encoding, or its permissions are not octal.") from None
    owners = zip(("user", "group"), str(entry.get("owner") or "").split(":"), strict=False)
    return {
        "filesystem": "root",
        "path": entry["path"],
        "mode": mode,
        "append": Boolean().parse(entry.get("append", False), f"{field}.append"),
        "contents": {"source": f"data:;base64,{base64.b64encode(data).decode()}"},
        **{kind: {"name": name} for kind, name in owners if name},
    }


def _checked(text: str, field: str) -> str:
    try:
        version = str(json.loads(text)["ignition"]["version"])
    except (ValueError, LookupError, TypeError, RecursionError):
        problem = f"is neither Ignition nor {_HEADER}, so the images of metal-stack would ignore it."
        raise InvalidInput(field, problem, hint="Put a script under cloud_init.runcmd.") from None
    if not version.startswith("2."):
        raise InvalidInput(field, "the images of metal-stack read only version 2 of Ignition.", hint="Use 2.3.0.")
    return text
