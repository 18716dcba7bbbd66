"""The objects that `kubectl apply` would make of a file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._base.errors import InvalidInput
from .addons import ADDON_LABEL
from .yaml_text import AsKubectl, read_documents

Manifest = dict[str, Any]

_HOLDERS = ("Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume", "StatefulSet")
_BUILT_IN = re.compile(
    r"(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|flowcontrol\.apiserver"
    r"|networking|node|rbac\.authorization|resource|scheduling|storage)\.k8s\.io"
)
_SET_BY_THE_SERVER = ("managedFields", "resourceVersion", "uid", "creationTimestamp")


class Reference(NamedTuple):
    """An object of a kind without namespaces has one here too, which is not used."""

    version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Mapping[str, Any], namespace: str) -> Reference:
        metadata = manifest["metadata"]
        return cls(manifest["apiVersion"], manifest["kind"], metadata.get("namespace") or namespace, metadata["name"])

    @classmethod
    def decode(cls, text: str) -> Reference:
        return cls(*text.split(" ", 3))

    def encode(self) -> str:
        return " ".join(self)

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]

    @property
    def is_custom(self) -> bool:
        return "." in self.group and not _BUILT_IN.fullmatch(self.group)

    @property
    def identity(self) -> tuple[str, ...]:
        unscoped = self.kind in ("Namespace", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding")
        return self.group, self.kind, "" if unscoped else self.namespace, self.name

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, self.identity[2:]))}"


def may_hold_data(reference: Reference) -> bool:
    """Nothing tells a custom object that is a database from one that is a setting."""
    return reference.kind in _HOLDERS or reference.is_custom


def owner_of(item: Mapping[str, Any]) -> str:
    return str((item["metadata"].get("labels") or {}).get(ADDON_LABEL, ""))


def with_label(manifest: Manifest, addon: str) -> Manifest:
    """Without what `kubectl get` would have left in it."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _SET_BY_THE_SERVER}
    return {**manifest, "metadata": {**metadata, "labels": {**(metadata.get("labels") or {}), ADDON_LABEL: addon}}}


def objects_in(content: str | bytes, field: str) -> list[Manifest]:
    return [found for document in read_documents(content, field, AsKubectl) for found in _objects(document, field)]


def parse_manifests(content: bytes, field: str) -> list[Manifest]:
    objects = objects_in(content, field)
    if not objects:
        raise InvalidInput(field, "holds no objects.", hint="Download it again, or take it off the list.")
    try:
        json.dumps(objects, allow_nan=False)
    except (TypeError, ValueError):
        raise InvalidInput(field, "holds a value that JSON cannot carry.", hint="Write it as text.") from None
    return objects


def _objects(document: Any, field: str) -> Iterator[dict[str, Any]]:
    document = document if isinstance(document, dict) else {}
    version, kind, metadata = (document.get(key) for key in ("apiVersion", "kind", "metadata"))
    if kind == "List" or (str(kind).endswith("List") and "items" in document):
        items, implied = document.get("items") or [], {"apiVersion": version, "kind": str(kind).removesuffix("List")}
        for item in items if isinstance(items, list) else [items]:
            yield from _objects({**implied, **item} if isinstance(item, dict) else item, field)
        return
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not all(text and isinstance(text, str) for text in (version, kind, name)):
        raise InvalidInput(field, "each object in it needs apiVersion, kind and metadata.name, as texts.")
    if not isinstance(document["metadata"].get("namespace") or "", str):
        raise InvalidInput(field, f"the namespace of {kind} {name} is not a text.", hint="Put it in quotes.")
    if not isinstance(document["metadata"].get("labels") or {}, dict):
        raise InvalidInput(field, f"the labels of {kind} {name} are not a mapping.")
    yield document
