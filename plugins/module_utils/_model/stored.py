"""Reading what was stored. It may be damaged, or come from a later release with fields that we do not know."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from enum import EnumType, StrEnum
from functools import cache, partial
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from .._base.errors import InvalidInput, Refused
from .fields import check_size

T = TypeVar("T")

_IS_TEXT = partial(type.__instancecheck__, str)


class Damaged(Exception):
    """The message says how, and quotes nothing of what was stored."""


def require_known_format(found: object, known: int, what: str) -> None:
    text = str(found)[:9]
    if not (text.isascii() and text.isdigit()) or int(text) > known:
        raise Refused(
            f"{what} has format {text}, and this release reads formats up to {known}.",
            hint="Install a newer machinist.k8s.",
        )


def load_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise Damaged("it is not JSON") from None


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        value = load_json(text)
    except Damaged:
        return None
    return value if isinstance(value, dict) else None


def read_fields(target: type[T], fields: Any) -> T:
    """A dataclass with each field of its type. Other keys go to its field `unknown`, and `fields_of` keeps them."""
    if not isinstance(fields, dict):
        raise Damaged("it is no mapping")
    checks = _checks(target)  # type: ignore[arg-type]
    known = {key: value for key, value in fields.items() if key in checks}
    for key, value in known.items():
        if not checks[key](value):
            raise Damaged(f"its {key} is of the wrong kind")
    known |= {key: kind(known[key]) for key, kind in _enums(target).items() if key in known}  # type: ignore[arg-type]
    unknown = {key: value for key, value in fields.items() if key not in checks}
    try:
        if unknown:
            check_size(unknown, "")
        return target(**known, unknown=unknown)  # type: ignore[call-arg]
    except InvalidInput:
        raise Damaged("it is too large or too deep") from None
    except TypeError:
        raise Damaged("it lacks a field") from None


def fields_of(record: Any) -> dict[str, Any]:
    fields = dict(vars(record))
    return {**fields.pop("unknown"), **fields}


def dump_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


@cache
def _checks(target: type[Any]) -> dict[str, Callable[[Any], bool]]:
    hints = get_type_hints(target)
    return {field.name: _check(hints[field.name]) for field in dataclasses.fields(target) if field.name != "unknown"}


@cache
def _enums(target: type[Any]) -> dict[str, type[StrEnum]]:
    return {key: hint for key, hint in get_type_hints(target).items() if isinstance(hint, EnumType)}  # type: ignore[misc]


def _check(hint: Any) -> Callable[[Any], bool]:
    if get_origin(hint) in (Sequence, Mapping):
        # Thousands of records are read in a run, and texts need no call each.
        item = _IS_TEXT if get_args(hint)[-1] is str else _check(get_args(hint)[-1])
        if get_origin(hint) is Sequence:
            return lambda value: isinstance(value, list) and all(map(item, value))
        return lambda value: isinstance(value, dict) and all(map(item, value.values()))
    if hint is Any:
        return lambda value: not isinstance(value, dict | list)
    if hint is float:
        return lambda value: type(value) in (int, float) and abs(value) < math.inf
    if issubclass(hint, StrEnum):
        return lambda value: isinstance(value, str) and value in set(hint)
    return lambda value: type(value) is hint
