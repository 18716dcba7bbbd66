"""Reading YAML that Kubernetes wrote."""

from __future__ import annotations

from typing import Any

import yaml

# libyaml's parser is ten times as fast. It has no limit of nesting, so users' files do not go through it.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def load_trusted(text: str | bytes) -> dict[str, Any]:
    document: dict[str, Any] = yaml.load(text, _LOADER) or {}
    return document
