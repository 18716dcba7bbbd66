"""Reading a declaration and the files that it names, before anything is contacted."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from .._backends.registry import Registry
from .._errors import InvalidInput
from .._host.setup_scripts import load_item
from .._host.staging import packages_folder
from .._host.trust import load_certificates
from .._model.credentials import Credentials
from .._model.declared import Declared
from .._model.fields import Document
from .._model.spec import Bootstrap, ClusterSpec

MAX_FILE_BYTES = 32 * 1024 * 1024


def parse_cluster(declaration: Any, registry: Registry) -> ClusterSpec:
    """Text, as an AWX survey gives it, is read as YAML."""
    if isinstance(declaration, str):
        declaration = next(iter(_documents(declaration, "cluster")), None)
        if isinstance(declaration, Mapping) and "machinist_cluster" in declaration:
            declaration = declaration["machinist_cluster"]
    return registry.parse(declaration)


def load(cluster: ClusterSpec, credentials: Credentials) -> Declared:
    for name, registry in cluster.registries.items():
        if registry.username and name not in credentials.registry_passwords:
            raise InvalidInput(f"credentials.registry_passwords.{name}", f"is needed for the user {registry.username}.")
    for pool in cluster.pools:
        if pool.makes_nodes and pool.packages.directory and pool.kubernetes_version:
            packages_folder(pool.packages, pool.kubernetes_version)
    return Declared(
        cluster=dataclasses.replace(cluster, trusted_cas=tuple(load_certificates(cluster))),
        secrets=_secrets_digest(cluster, credentials),
        manifests=list(_manifests(cluster)),
        setup_items={pool.name: load_item(pool).label for pool in cluster.pools if pool.bootstrap is Bootstrap.SCRIPTS},
    )


def _secrets_digest(cluster: ClusterSpec, credentials: Credentials) -> str:
    """It ends up on Nodes, so it is slow to guess from."""
    secrets = [credentials.registry_passwords.get(name, "") for name in sorted(cluster.registries)]
    secrets.append(credentials.proxy_login if cluster.proxy else "")
    if not any(secrets):
        return ""
    return hashlib.scrypt(json.dumps(secrets).encode(), salt=cluster.name.encode(), n=2**14, r=8, p=1).hex()


def _manifests(cluster: ClusterSpec) -> Iterator[Mapping[str, Any]]:
    for index, path in enumerate(cluster.network.manifests):
        field = f"network.manifests[{index}]"
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InvalidInput(field, f"{path} cannot be read: {error.strerror}.") from error
        for document in _documents(content, field):
            listed = isinstance(document, Mapping) and document.get("kind") == "List"
            for item in document.get("items") or () if listed else [document]:
                manifest = Document().parse(item, field)
                metadata = manifest.get("metadata")
                if not (
                    manifest.get("apiVersion")
                    and manifest.get("kind")
                    and isinstance(metadata, dict)
                    and metadata.get("name")
                ):
                    raise InvalidInput(field, f"each object in {path} needs apiVersion, kind and metadata.name.")
                yield manifest


def _documents(text: str | bytes, field: str) -> list[Any]:
    if len(text) > MAX_FILE_BYTES:
        raise InvalidInput(field, f"is over {MAX_FILE_BYTES} bytes.")
    try:
        return [document for document in yaml.safe_load_all(text) if document is not None]
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or type(error).__name__
        raise InvalidInput(field, f"is not YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}.") from None
