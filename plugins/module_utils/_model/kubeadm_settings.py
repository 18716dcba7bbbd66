"""The user's part of kubeadm's documents, in the one form that kubeadm takes.

What kubeadm takes as it is stays as it is, since machines carry its digest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._base.errors import InvalidInput, each
from .fields import Boolean, Document, Integer, Kind, Text, describe, join_path, nearest, require_mapping
from .kubeadm_shapes import ANY, BOOLEAN, DURATION, EVERY, FLAGS, INTEGER, KUBEADM_API, NUMBER, TEXT, Shape
from .values import Duration

_GO_DURATION = re.compile(r"[-+]?(?:0|(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:ns|us|µs|ms|s|m|h))+)")
_FLAG = {"name": TEXT, "value": TEXT}


@dataclass(frozen=True)
class KubeadmDocument(Kind):
    kind: str
    shape: Mapping[str, Shape]
    api_version: str = KUBEADM_API

    def parse(self, value: Any, path: str) -> dict[str, Any]:
        document = Document().parse(value, path)
        if document.get("kind", self.kind) != self.kind:
            raise InvalidInput(f"{path}.kind", f"must be {self.kind}, not {describe(document['kind'])}.")
        if document.get("apiVersion") != self.api_version:
            document.pop("apiVersion", None)  # Copied from an older file, whose flags are converted here.
        return dict(_normal(document, self.shape, path))

    def schema(self) -> dict[str, Any]:
        return {"type": "object"}

    def unknown_keys(self, document: Mapping[str, Any], path: str, *, complete: bool) -> Iterator[InvalidInput]:
        """Unless our list is `complete` for the version, only those that are a known key in another spelling."""
        return _unknown(document, {**self.shape, "apiVersion": TEXT, "kind": TEXT}, path, complete)


def _normal(value: Any, shape: Shape, path: str) -> Any:
    if value is None or shape is ANY:
        return value
    if shape is FLAGS:
        return _flags(value, path)
    if isinstance(shape, list):
        items = value if isinstance(value, list) else [value]
        return each(lambda index: _normal(items[index], shape[0], f"{path}[{index}]"), range(len(items)))
    if isinstance(shape, dict):
        given, other = require_mapping(value, path), shape.get(EVERY, ANY)
        return dict(each(lambda key: (key, _normal(given[key], shape.get(key, other), join_path(path, key))), given))
    return _leaf(value, shape, path)


def _leaf(value: Any, shape: Shape, path: str) -> Any:
    if shape is BOOLEAN:
        return Boolean().parse(value, path)
    if shape is INTEGER:
        return value if type(value) is int else Integer(-(2**63), 2**63).parse(value, path)
    if shape is DURATION:
        return (
            value if isinstance(value, str) and _GO_DURATION.fullmatch(value) else f"{Duration().parse(value, path)}s"
        )
    if shape is NUMBER:
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(value)):
            raise InvalidInput(path, f"must be a number, not {describe(value)}.")
        return float(value) if isinstance(value, str) else value
    return str(value).lower() if isinstance(value, bool | float) else Text().parse(value, path)


def _flags(value: Any, path: str) -> list[Any]:
    """A mapping, as before v1beta4, has no order; so its flags are sorted."""
    if isinstance(value, Mapping) and value.keys() != _FLAG.keys():
        value = [{"name": name, "value": value[name]} for name in sorted(value, key=lambda name: name.lstrip("-"))]
    flags = []
    for index, flag in enumerate(value if isinstance(value, list) else [value]):
        if isinstance(flag, str) and "=" in flag:
            flag = dict(zip(_FLAG, flag.split("=", 1), strict=True))
        if not isinstance(flag, Mapping) or not flag.get("name") or flag.keys() - _FLAG.keys():
            raise InvalidInput(f"{path}[{index}]", "must be a flag, as in {name: v, value: '2'}.")
        flag = _normal(flag, _FLAG, f"{path}[{index}]")
        flags.append({**flag, "name": flag["name"].lstrip("-")})
    return flags


def _unknown(value: Any, shape: Shape, path: str, complete: bool) -> Iterator[InvalidInput]:
    if value and isinstance(shape, list):
        for index, item in enumerate(value):
            yield from _unknown(item, shape[0], f"{path}[{index}]", complete)
    elif value and isinstance(shape, dict) and EVERY not in shape:
        spellings = {key.lower(): key for key in shape}
        for key, item in value.items():
            meant = spellings.get(re.sub("[-_]", "", key).lower())
            if key in shape:
                yield from _unknown(item, shape[key], join_path(path, key), complete)
            elif meant or complete:
                hint = f"Did you mean {meant!r}?" if meant else nearest(key, shape)
                yield InvalidInput(join_path(path, key), "is not a key that kubeadm knows.", hint=hint)
