"""Label and field selectors in which a value stays a value."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._base.errors import InvalidInput

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
LABEL_VALUE = re.compile(rf"(?:{_NAME})?")


# A label must have that value, or one of those in a list, or with None any.
Labels = Mapping[str, str | list[str] | None]


def selector_query(labels: Labels | None, fields: Mapping[str, str] | None) -> dict[str, str]:
    """The query parameters that select objects with all these labels and fields."""
    query = {}
    if labels:
        query["labelSelector"] = ",".join(_requirement(key, wanted) for key, wanted in labels.items())
    if fields:
        query["fieldSelector"] = ",".join(f"{key}={_escaped(value)}" for key, value in fields.items())
    return query


def _requirement(key: str, wanted: str | list[str] | None) -> str:
    values = wanted if isinstance(wanted, list) else [wanted or ""]
    for value in values:
        # Label selectors have no escapes, so what is not a label cannot be asked for.
        if not LABEL_KEY.fullmatch(key) or not LABEL_VALUE.fullmatch(value):
            raise InvalidInput("label", f"{key!r} with the value {value!r} is not a valid Kubernetes label.")
    if isinstance(wanted, list):
        return f"{key} in ({','.join(values)})"
    return key if wanted is None else f"{key}={wanted}"


def _escaped(value: str) -> str:
    return re.sub(r"([\\,=])", r"\\\1", value)
