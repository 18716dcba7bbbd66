"""The machine setup file of cluster-api-provider-ssh: scripts, each set for certain roles and versions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.errors import InvalidInput
from .yaml_text import AsTyped, read_document

MAX_BYTES = 4 << 20
LISTED_ITEMS = 20
SCRIPT_VARIABLES = {
    *("KUBELET_VERSION", "NAMESPACE", "MACHINE_NAME", "MACHINE", "CLUSTER_DNS_DOMAIN", "POD_CIDR", "SERVICE_CIDR"),
    *("NODE_LABELS", "CONTROL_PLANE_VERSION", "VERSION", "MASTER_IP", "TOKEN", "MASTER", "CA_CERT_HASH"),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class SetupItem:
    """`index` counts from 0. Versions have no leading v, and `control_plane` is empty for a worker."""

    index: int
    roles: tuple[str, ...] = ()
    kubelet: str = ""
    control_plane: str = ""
    startup: str = ""
    upgrade: str = ""
    shutdown: str = ""

    @property
    def label(self) -> str:
        return f"items[{self.index}] ({_describe(self.roles, self.kubelet, self.control_plane)})"

    def __repr__(self) -> str:
        return self.label


def parse_setup_file(content: str | bytes, field: str) -> tuple[SetupItem, ...]:
    """Keys may be in any letter case and unknown ones are ignored, as the format's first reader had it."""
    try:
        items = _mapping(read_document(content, field, AsTyped, limit=MAX_BYTES), "the file").get("items")
        if not items or not isinstance(items, list):
            raise _Malformed("has no list `items` at its top. Of a ConfigMap, give only the file inside")
        return tuple(_item(index, item) for index, item in enumerate(items))
    except _Malformed as error:
        raise InvalidInput(field, f"{error}.") from None


def pick_item(
    items: Sequence[SetupItem], role_choices: Sequence[Sequence[str]], kubelet: str, control_plane: str, field: str
) -> SetupItem:
    """The one item with these versions and with the first choice of roles that any has."""
    versions = (_version(kubelet), _version(control_plane))
    for roles in role_choices:
        matches = [
            item
            for item in items
            if (item.kubelet, item.control_plane) == versions and _role_key(item.roles) == _role_key(roles)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InvalidInput(field, f"has several items that match: {_listed(matches)}.", hint="Keep one of them.")
    raise InvalidInput(
        field,
        f"has no item for {_describe(role_choices[0], *versions)}. It has {_listed(items)}.",
        hint="Add one: roles and versions must be equal in full.",
    )


class _Malformed(Exception):
    pass


def _item(index: int, value: Any) -> SetupItem:
    path = f"items[{index}]"
    item = _mapping(value, path)
    parameters = _mapping(item.get("machineparams"), f"{path}.machineParams")
    versions = _mapping(parameters.get("versions"), f"{path}.machineParams.versions")
    metadata = _mapping(item.get("metadata"), f"{path}.metadata")
    roles = parameters.get("roles") or []
    scripts = {
        kind: _text(metadata.get(f"{kind}script"), f"{path}.metadata.{kind}Script").replace("\r\n", "\n")
        for kind in ("startup", "upgrade", "shutdown")
    }
    return SetupItem(
        index=index,
        roles=tuple(
            _text(role, f"{path}.machineParams.roles").strip()
            for role in (roles if isinstance(roles, list) else [roles])
            if role
        ),
        kubelet=_version(_text(versions.get("kubelet"), f"{path}.machineParams.versions.kubelet")),
        control_plane=_version(_text(versions.get("controlplane"), f"{path}.machineParams.versions.controlPlane")),
        **scripts,
    )


def _mapping(value: Any, path: str) -> Mapping[str, Any]:
    if not isinstance(value, dict) and value not in (None, ""):
        raise _Malformed(f"{path} must be a mapping")
    return {str(key).strip().lower(): item for key, item in (value or {}).items()}


def _text(value: Any, path: str) -> str:
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise _Malformed(f"{path} must be text")
    return value or ""


def _version(text: str) -> str:
    return text.strip().lower().removeprefix("v")


def _role_key(roles: Sequence[str]) -> list[str]:
    return sorted(role.strip().lower() for role in roles)


def _describe(roles: Sequence[str], kubelet: str, control_plane: str) -> str:
    described = f"{'+'.join(roles) or 'no roles'}, kubelet {kubelet or 'unset'}"
    return f"{described}, controlPlane {control_plane}" if control_plane else described


def _listed(items: Sequence[SetupItem]) -> str:
    more = f" and {len(items) - LISTED_ITEMS} more" if len(items) > LISTED_ITEMS else ""
    return ", ".join(item.label for item in items[:LISTED_ITEMS]) + more
