"""The objects that `kubectl apply` would make of a file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from .._errors import InvalidInput
from .yaml_text import AsKubectl, read_documents


def parse_manifests(content: bytes, field: str) -> list[dict[str, Any]]:
    objects = [found for document in read_documents(content, field, AsKubectl) for found in _objects(document, field)]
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
    yield document
