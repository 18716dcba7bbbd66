"""Reading a declaration and the files that it names, before anything is contacted."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from .._backends.registry import Registry
from .._errors import InvalidInput
from .._host.setup_scripts import load_item
from .._host.staging import packages_folder
from .._host.trust import load_certificates
from .._model.credentials import Credentials
from .._model.declaration import Declaration
from .._model.fields import Document
from .._model.spec import Bootstrap, ClusterSpec, Host, PoolSpec

MAX_FILE_BYTES = 32 * 1024 * 1024

_Level = TypeVar("_Level", ClusterSpec, PoolSpec, Host)


class _DeclarationLoader(yaml.SafeLoader):
    """Knows Ansible's !unsafe, and refuses a repeated key, where YAML would keep only the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value[:80]} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def construct_unsafe(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_DeclarationLoader.add_constructor("!unsafe", _DeclarationLoader.construct_unsafe)


def parse_cluster(declaration: Any, registry: Registry) -> ClusterSpec:
    """Text, as an AWX survey gives it, is read as YAML."""
    if isinstance(declaration, str):
        declaration, *others = _documents(declaration, "cluster", _DeclarationLoader) or [None]
        if others:
            raise InvalidInput("cluster", "has several YAML documents.", hint="Give one, without a second ---.")
        if isinstance(declaration, Mapping) and "machinist_cluster" in declaration:
            for key in declaration:
                if str(key).startswith("machinist_") and key != "machinist_cluster":
                    raise InvalidInput(key, "is not read from the text of a declaration.", hint="Set it as a variable.")
            declaration = declaration["machinist_cluster"]
    return registry.parse(declaration)


def load(cluster: ClusterSpec, credentials: Credentials) -> Declaration:
    for name, registry in cluster.registries.items():
        if registry.username and name not in credentials.registry_passwords:
            raise InvalidInput(f"credentials.registry_passwords.{name}", f"is needed for the user {registry.username}.")
    if cluster.proxy and cluster.proxy.login and not credentials.proxy_login:
        raise InvalidInput("credentials.proxy_login", "is needed with proxy.login.")
    if cluster.proxy and cluster.proxy.login is False and credentials.proxy_login:
        raise InvalidInput("credentials.proxy_login", "is given, and proxy.login is false.", hint="Remove one.")
    for pool in cluster.pools:
        if pool.makes_nodes and pool.packages.directory and pool.kubernetes_version:
            packages_folder(pool.packages, pool.kubernetes_version)
    if credentials.ssh_known_hosts_file:
        cluster = _with_known_hosts(cluster, credentials.ssh_known_hosts_file)
    items = {pool.name: load_item(pool) for pool in cluster.pools if pool.bootstrap is Bootstrap.SCRIPTS}
    return Declaration(
        cluster=dataclasses.replace(cluster, trusted_cas=tuple(load_certificates(cluster))),
        secrets=_secrets_digest(cluster, credentials),
        manifests=list(_manifests(cluster)),
        setup_items=items,
    )


def _with_known_hosts(cluster: ClusterSpec, file: str) -> ClusterSpec:
    def filled(level: _Level, **parts: Any) -> _Level:
        ssh = dataclasses.replace(level.ssh, known_hosts_file=level.ssh.known_hosts_file or file)
        return dataclasses.replace(level, ssh=ssh, **parts)

    pools = (filled(pool, hosts=tuple(filled(host) for host in pool.hosts)) for pool in cluster.pools)
    return filled(cluster, pools=tuple(pools))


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
            items = document.get("items") or [] if listed else [document]
            for item in items if isinstance(items, list) else [items]:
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


def _documents(text: str | bytes, field: str, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> list[Any]:
    if len(text) > MAX_FILE_BYTES:
        raise InvalidInput(field, f"is over {MAX_FILE_BYTES} bytes.")
    try:
        return [document for document in yaml.load_all(text, loader) if document is not None]
    # PyYAML lets the others through for a value that does not fit its tag.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or type(error).__name__
        raise InvalidInput(field, f"is not YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}.") from None
