"""The kubeconfig file that we write for a cluster. A cluster is known by its CA."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from .._errors import InvalidInput, MachinistError

Kubeconfig = dict[str, Any]
EXTENSION = "machinist.k8s"


def read_ours(path: Path, ca: str) -> Kubeconfig | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InvalidInput("kubeconfig", f"{path} cannot be read: {error.strerror}.") from error
    return parse_ours(content, ca, str(path)) if content.strip() else None


def parse_ours(content: bytes, ca: str, where: str) -> Kubeconfig:
    document = _parse(content, where)
    if not _has_ca(document, ca):
        problem = f"{where} is for another cluster (its CA differs), and we never overwrite that."
        raise InvalidInput("kubeconfig", problem, hint="Move it away, or name another.")
    return document


def remove_ours(path: Path, ca: str, uids: Mapping[str, str]) -> bool:
    """Only one that is known to be this cluster's: by its CA, or by naming one of the machines that go."""
    with contextlib.suppress(MachinistError, FileNotFoundError):
        present = _parse(path.read_bytes(), str(path))
        source = source_of(present)
        if _has_ca(present, ca) or (source.get("uid") and uids.get(source.get("machine", "")) == source["uid"]):
            path.unlink()
            return True
    return False


def source_of(document: Kubeconfig) -> Mapping[str, Any]:
    extensions = document.get("extensions") or ()
    return next((entry["extension"] for entry in extensions if entry.get("name") == EXTENSION), {})


def _parse(content: bytes, where: str) -> Kubeconfig:
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        document = yaml.safe_load(content)
        if isinstance(document, dict) and document.get("kind") == "Config":
            return document
    raise InvalidInput("kubeconfig", f"{where} exists and is no kubeconfig.", hint="Move it away, or name another.")


def _has_ca(document: Kubeconfig, ca: str) -> bool:
    found = {(entry.get("cluster") or {}).get("certificate-authority-data") for entry in document.get("clusters") or ()}
    return bool(ca) and found == {ca}
