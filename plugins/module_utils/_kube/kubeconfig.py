"""Reads kubeconfigs and picks a context. Errors never quote the content, which holds keys."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._model.yaml_text import AsKubectl, read_document

MAX_BYTES = 16 * 1024 * 1024
MAX_PATH_LENGTH = 1024
FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass
class KubeContext:
    """One context's `cluster` and `user` sections, with absolute paths."""

    cluster: dict[str, Any] = field(default_factory=dict, repr=False)
    user: dict[str, Any] = field(default_factory=dict, repr=False)
    namespace: str = "default"


def is_content(kubeconfig: object) -> bool:
    """Whether this is a kubeconfig itself, rather than the path of one."""
    if not isinstance(kubeconfig, str):
        return True
    text = kubeconfig.strip()
    looks_like_content = "\n" in text or text.startswith("{") or ": " in text or len(text) > MAX_PATH_LENGTH
    looks_like_content = looks_like_content or _decoded(text) != text
    return looks_like_content and not os.path.exists(text)  # noqa: PTH110


def default_paths() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [path for path in _paths(listed) if path.is_file()]


def read_context(
    kubeconfig: str | Mapping[str, Any] | None, name: str | None, option: str, *, explicit: bool = False
) -> KubeContext:
    """None stands for the default files. As in kubectl, the first file to define a name wins.

    With `explicit` the current context, which changes with whatever kubectl was last used for, does not count.
    """
    documents = _documents(kubeconfig, option)
    contexts = _entries(documents, "context", option)
    if explicit and not name and len(contexts) > 1:
        hint = f"Set {option.removesuffix('kubeconfig')}context to one of: {', '.join(sorted(contexts)[:20])}."
        raise InvalidInput(option, f"has {len(contexts)} contexts.", hint=hint)
    name = name or next(iter(contexts), "") * explicit
    name = name or next(
        (document["current-context"] for document, _ in documents if document.get("current-context")), ""
    )
    if not isinstance(name, str) or name not in contexts:
        problem = f"has no context named {name!r}." if name and isinstance(name, str) else "has no current context."
        raise InvalidInput(option, problem, hint=f"Its contexts: {', '.join(sorted(contexts)[:20]) or 'none'}.")
    context = contexts[name]
    cluster = _entries(documents, "cluster", option).get(str(context.get("cluster")))
    if cluster is None:
        raise InvalidInput(option, f"the context {name!r} names a cluster that is not defined.")
    user = _entries(documents, "user", option).get(str(context["user"])) if context.get("user") else {}
    if user is None:
        raise InvalidInput(option, f"the context {name!r} names a user that is not defined.")
    return KubeContext(cluster, user, str(context.get("namespace") or "default"))


def _decoded(text: str) -> str:
    """A Secret holds a kubeconfig in base64, which no message may quote as if it were a path."""
    try:
        decoded = base64.b64decode("".join(text.split()), validate=True).decode()
    except ValueError:
        return text
    return decoded if ": " in decoded or '":' in decoded else text


def _paths(listed: str) -> list[Path]:
    whole = os.path.expanduser(listed.strip())  # noqa: PTH111
    if os.path.exists(whole):  # noqa: PTH110
        return [Path(whole)]
    return [Path(os.path.expanduser(part)) for part in listed.strip().split(os.pathsep) if part]  # noqa: PTH111


def _documents(kubeconfig: object, option: str) -> list[tuple[Mapping[str, Any], Path]]:
    """Each document, with the folder that its relative paths start from."""
    if isinstance(kubeconfig, Mapping):
        return [(kubeconfig, Path.cwd())]
    if kubeconfig is None:
        paths = default_paths()
    elif not isinstance(kubeconfig, str) or not kubeconfig.strip():
        raise InvalidInput(option, "must be a path, YAML text or a mapping.")
    elif is_content(kubeconfig):
        return [(_parsed(_decoded(kubeconfig), option), Path.cwd())]
    else:
        listed = _paths(kubeconfig)
        paths = [path for path in listed if os.path.exists(path)] or listed[:1]  # noqa: PTH110
    return [(_parsed(read_file(path, option, MAX_BYTES), option), path.absolute().parent) for path in paths]


def _parsed(text: str | bytes, option: str) -> Mapping[str, Any]:
    document = read_document(text, option, AsKubectl, limit=MAX_BYTES)
    if not isinstance(document, Mapping | None):
        raise InvalidInput(option, "is not a kubeconfig: it must be a mapping with clusters, users and contexts.")
    return document or {}


def _entries(documents: Sequence[tuple[Mapping[str, Any], Path]], kind: str, option: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for document, folder in documents:
        entries = document.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(
            isinstance(entry, Mapping) and "name" in entry and isinstance(entry.get(kind) or {}, Mapping)
            for entry in entries
        ):
            raise InvalidInput(option, f"'{kind}s' must be a list of mappings with the keys 'name' and '{kind}'.")
        for entry in entries:
            found.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, folder))
    return found


def _anchored(section: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    anchored = {key: value for key, value in section.items() if value not in (None, "")}
    anchored.update({key: str(folder / str(anchored[key])) for key in FILE_KEYS if key in anchored})
    plugin = anchored.get("exec")
    if isinstance(plugin, Mapping) and os.sep in str(plugin.get("command")):
        anchored["exec"] = {**plugin, "command": str(folder / str(plugin["command"]))}
    return anchored
