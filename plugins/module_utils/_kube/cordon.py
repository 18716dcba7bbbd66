"""Cordons, marked so that a later run can tell ours from somebody else's."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import InvalidInput
from .client import FIELD_MANAGER, ApiError, Json, KubeClient

CORDON_ANNOTATION = "machinist.k8s/cordoned"
CONFLICT_RETRIES = 10
NODE_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?")


def node_path(name: str) -> str:
    if not NODE_NAME.fullmatch(name):
        raise InvalidInput("name", f"{name[:300]!r} is not a node's name: use lower-case letters, digits, '-' and '.'.")
    return f"/api/v1/nodes/{name}"


def read_node(client: KubeClient, name: str) -> Json:
    node = client.get(node_path(name))
    if node is None:
        raise InvalidInput("name", f"the cluster has no node {name}.", hint="Check the name and the context.")
    return node


def is_cordoned(node: Mapping[str, Any]) -> bool:
    return bool((node.get("spec") or {}).get("unschedulable"))


def cordon_purpose(node: Mapping[str, Any]) -> str | None:
    """What we cordoned this node for. None if it is not cordoned, or by somebody else."""
    # `kubectl uncordon` leaves our annotation behind, so ask also who last set the field.
    managers = [
        entry.get("manager")
        for entry in node["metadata"].get("managedFields") or ()
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    if not is_cordoned(node) or any(manager != FIELD_MANAGER for manager in managers):
        return None
    purpose: str | None = (node["metadata"].get("annotations") or {}).get(CORDON_ANNOTATION)
    return purpose


def cordon(client: KubeClient, name: str, purpose: str = "drain", *, node: Json | None = None) -> bool:
    """False if it was cordoned already; whose cordon that is stays as it was. `node` saves reading it again."""
    return _set_cordon(client, name, node or read_node(client, name), purpose, lambda seen: not is_cordoned(seen))


def uncordon(client: KubeClient, name: str, *, only_ours: bool, purpose: str | None = None) -> bool:
    """False if there was nothing to lift, or no node. `purpose` narrows `only_ours` to cordons made for it."""

    def wanted(node: Json) -> bool:
        if not only_ours:
            return is_cordoned(node)
        return cordon_purpose(node) == purpose if purpose else cordon_purpose(node) is not None

    return _set_cordon(client, name, client.get(node_path(name)), None, wanted)


def _set_cordon(
    client: KubeClient, name: str, node: Json | None, purpose: str | None, wanted: Callable[[Json], bool]
) -> bool:
    conflicts = 0
    while node is not None and wanted(node):
        # The version makes the patch fail if somebody has cordoned or uncordoned since we looked.
        metadata = {"resourceVersion": node["metadata"].get("resourceVersion")}
        patch = {
            "metadata": {**metadata, "annotations": {CORDON_ANNOTATION: purpose}},
            "spec": {"unschedulable": None if purpose is None else True},
        }
        try:
            client.patch(node_path(name), patch)
        except ApiError as error:
            conflicts += 1
            if error.status not in (404, 409) or conflicts > CONFLICT_RETRIES:
                raise
            node = client.get(node_path(name))
        else:
            return True
    return False
