"""Reading a declaration and the files that it names, before anything is contacted."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._backends.registry import Registry
from .._errors import InvalidInput
from .._host.packages import read_key
from .._host.setup_scripts import load_item
from .._host.staging import packages_folder
from .._host.trust import load_certificates
from .._model.credentials import Credentials
from .._model.declaration import Declaration
from .._model.manifests import parse_manifests
from .._model.parser import as_data
from .._model.spec import Bootstrap, ClusterSpec, Host, PoolSpec
from .._model.yaml_text import MAX_BYTES

_Level = TypeVar("_Level", ClusterSpec, PoolSpec, Host)


def parse_cluster(declaration: Any, registry: Registry, *, builds: bool = True) -> ClusterSpec:
    return registry.parse(as_data(declaration), builds=builds)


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
        read_key(pool.packages)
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
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InvalidInput(field, f"{path} cannot be read: {error.strerror}.") from error
        yield from parse_manifests(content, field)
