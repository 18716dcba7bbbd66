"""The forms of a Node's provider ID."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._base.errors import InvalidInput
from .fields import describe, nearest

_PART = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
_NAME = ("NAME", rf"(?P<id>(?P<name>{_PART}))")
_FORMS = {
    "qemu": ("CLUSTER/NAME", rf"(?P<cluster>{_PART})/{_NAME[1]}"),
    "ssh": _NAME,
    "kubevirt": _NAME,
    "multipass": _NAME,
    # metal-ccm wrote no partition before v0.7.0.
    "metal": ("[PARTITION/]ID", rf"(?:(?P<partition>{_PART})/)?(?P<id>{_PART})"),
}


@dataclass(frozen=True, kw_only=True)
class ProviderId:
    """`id` is what the backend knows the machine by. A part that the form lacks is empty."""

    backend: str
    id: str
    name: str = ""
    cluster: str = ""
    partition: str = ""


def parse_provider_id(value: object, field: str = "provider_id") -> ProviderId:
    if not isinstance(value, str) or "://" not in value:
        raise InvalidInput(field, f"{describe(value)} is not a provider ID.", hint="One looks like kubevirt://NAME.")
    backend, _, rest = value.strip().partition("://")
    if backend not in _FORMS:
        raise InvalidInput(field, f"{describe(backend)} is not a known backend.", hint=nearest(backend[:80], _FORMS))
    shape, pattern = _FORMS[backend]
    match = re.fullmatch(pattern, rest)
    if not match:
        raise InvalidInput(field, f"{describe(value)} does not have the form {backend}://{shape}.")
    return ProviderId(backend=backend, **match.groupdict(""))
