"""Writes the declaration's JSON Schema and reference tables from the settings that the parser uses.

Run it as `python -m tools.declaration_reference`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._model import fields, values
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.fields import Kind, Section
from ansible_collections.machinist.k8s.plugins.module_utils._model.parser import FOREIGN_BACKEND
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Scripts
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec, Host, Inherited, PoolSpec

DOCS = Path(__file__).parents[1] / "docs"
SCHEMA = DOCS / "machinist_cluster.schema.json"
PAGE = DOCS / "declaration.md"

_GENERATED = re.compile(r"(?<=<!-- generated: begin -->\n).*(?=<!-- generated: end -->)", re.DOTALL)
_EMPTY = {"enum": [None, ""]}
_JINJA = {"$ref": "#/definitions/jinja"}
_WORDS: Mapping[type[Kind], str] = {
    fields.Boolean: "boolean",
    values.Cidr: "IPv4 range",
    values.CountOrPercent: "number or percentage",
    values.Duration: "duration",
    values.Endpoint: "host[:port]",
    values.IpAddress: "IPv4 address",
    values.Kubeconfig: "path or content",
    values.KubernetesVersion: "version",
    values.LocalPath: "path",
    values.Size: "size",
    values.TaintKind: "`key=value:Effect` or `{key, value, effect}`",
}


def backends() -> dict[str, Section[Any]]:
    sections = {name: Section(REGISTRY.find(name).settings_type) for name in REGISTRY.names}
    return {name: section for name, section in sections.items() if section.settings}


def schema() -> dict[str, Any]:
    """A section that merges across levels may be incomplete at each, so only the parser can ask for its keys."""
    definitions = {name: section.schema(partial=True) for name, section in backends().items()}
    definitions["scripts"] = Section(Scripts).schema(partial=True)
    for name, target in (("cluster", ClusterSpec), ("pool", PoolSpec), ("host", Host)):
        level = definitions[name] = Section(target).schema()
        for backend in backends():
            level["properties"][backend] = {
                "description": f"Settings of the {backend} backend.",
                "anyOf": [_reference(backend), _EMPTY],
            }
        level["patternProperties"] = {f"^{FOREIGN_BACKEND.pattern}$": {"type": ["object", "null"]}}
    cluster, pool = definitions["cluster"]["properties"], definitions["pool"]["properties"]
    named = {"type": "string", "pattern": f"^{FOREIGN_BACKEND.pattern}$"}
    for properties in (cluster, pool):
        properties["scripts"]["anyOf"][0] = _reference("scripts")
        properties["backend"]["anyOf"][0] = {"anyOf": [{"enum": list(REGISTRY.names)}, named]}
    cluster["pools"]["anyOf"] = [{"type": "array", "items": _reference("pool")}]
    pool["hosts"]["anyOf"][0] = {"type": "array", "items": {"anyOf": [_reference("host"), values.DNS_LABEL.schema()]}}
    pool["count"]["anyOf"].remove(_EMPTY)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A machinist.k8s declaration",
        "type": "object",
        "required": ["machinist_cluster"],
        "properties": {"machinist_cluster": {"anyOf": [_reference("cluster"), _JINJA]}},
        "definitions": {**_with_jinja(definitions), "jinja": {"type": "string", "pattern": r"\{[{%]"}},
    }


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/definitions/{name}"}


def _with_jinja(part: Any) -> Any:
    """Ansible lets a template stand for any value."""
    if isinstance(part, list):
        return [_with_jinja(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: _with_jinja(value) for key, value in part.items()}
    if isinstance(part.get("description"), str):
        part["anyOf"] = [*part["anyOf"], _JINJA]
    for key in ("items", "additionalProperties"):
        if isinstance(part.get(key), dict):
            part[key] = {"anyOf": [part[key], _JINJA]}
    return part


def tables() -> str:
    inherited = Section(Inherited).settings
    parts = {
        "Cluster": {k: v for k, v in Section(ClusterSpec).settings.items() if k not in inherited},
        "Cluster or pool": inherited,
        "Pool": {k: v for k, v in Section(PoolSpec).settings.items() if k not in inherited},
        "Host": Section(Host).settings,
        "Keys of `machinist_credentials`": Section(Credentials).settings,
    }
    shown: set[type[Any]] = {PoolSpec, Host}
    head = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    return (
        "".join("\n".join([f"\n### {title}\n", *head, *_rows(of, "", shown), ""]) for title, of in parts.items()) + "\n"
    )


def _rows(settings: Mapping[str, Mapping[str, Any]], prefix: str, shown: set[type[Any]]) -> Iterator[str]:
    for name, facts in settings.items():
        kind, path = facts["kind"], prefix + name
        cells = (f"`{path}`", _type(kind), _default(kind, facts["default"]), facts["description"])
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        if isinstance(kind, fields.ListOf):
            kind, path = kind.item, f"{path}[]"
        elif isinstance(kind, fields.MapOf):
            kind, path = kind.value, f"{path}.*"
        if isinstance(kind, Section) and kind.target not in shown:
            shown.add(kind.target)
            yield from _rows(kind.settings, f"{path}.", shown)


def _type(kind: Kind) -> str:
    if isinstance(kind, fields.Choice):
        return ", ".join(f"`{option}`" for option in kind.options)
    if isinstance(kind, fields.Integer):
        return f"{kind.minimum} to {kind.maximum}"
    if isinstance(kind, fields.ListOf):
        return f"list: {_type(kind.item)}"
    if isinstance(kind, fields.MapOf):
        return f"mapping: {_type(kind.value)}"
    return "section" if isinstance(kind, Section) else _WORDS.get(type(kind)) or _shape(kind.schema())


def _shape(of: Mapping[str, Any]) -> str:
    if not of:
        return "any"
    named = [each.get("type", []) for each in of.get("anyOf", [of])]
    types = {name for each in named for name in ([each] if isinstance(each, str) else each)}
    return "text" if "object" not in types else "mapping or text" if "string" in types else "mapping"


def _default(kind: Kind, default: Any) -> str:
    if default is MISSING:
        return "required"
    if isinstance(kind, Section) or default in (None, "", (), {}):
        return ""
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    if isinstance(kind, values.Size):
        return f"`{values.format_size(default)}`"
    if isinstance(kind, fields.ListOf):
        return f"`[{', '.join(map(str, default))}]`"
    return f"`{default}{'s' * isinstance(kind, values.Duration)}`"


def contents() -> dict[Path, str]:
    return {SCHEMA: json.dumps(schema(), indent=1) + "\n", PAGE: _GENERATED.sub(lambda _: tables(), PAGE.read_text())}


if __name__ == "__main__":
    for path, content in contents().items():
        path.write_text(content)
