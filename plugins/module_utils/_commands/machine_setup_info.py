"""machine_setup_info: a machine setup file, parsed, and the item that would be picked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.call import ModuleResult
from .._base.errors import InvalidInput
from .._host.setup_scripts import DEFAULT_ROLES, read_setup_file
from .._model.setup_file import SetupItem, pick_item
from .._model.spec import Role


def describe_setup_file(
    *, path: str, roles: Sequence[str] | None, kubelet_version: Any, control_plane_version: Any
) -> ModuleResult:
    versions = {"kubelet_version": kubelet_version, "control_plane_version": control_plane_version}
    for name, value in versions.items():
        if value is not None and not isinstance(value, str):
            raise InvalidInput(name, f"YAML read it as {value!r}, not as text.", hint='Put it in quotes: "1.34.3".')
    items = read_setup_file(path, "path")
    results: dict[str, Any] = {"setups": [_as_result(item) for item in items]}
    if kubelet_version is not None:
        choices = [roles] if roles else DEFAULT_ROLES[Role.CONTROL_PLANE if control_plane_version else Role.WORKER]
        results["picked"] = _as_result(pick_item(items, choices, kubelet_version, control_plane_version or "", "path"))
    return ModuleResult(results=results)


def _as_result(item: SetupItem) -> dict[str, Any]:
    return {
        "index": item.index,
        "label": item.label,
        "roles": list(item.roles),
        "kubelet_version": item.kubelet,
        "control_plane_version": item.control_plane,
        "startup_script": item.startup,
        "upgrade_script": item.upgrade,
        "shutdown_script": item.shutdown,
    }
