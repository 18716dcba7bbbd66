"""Reading a declaration and the files that it names, before anything is contacted."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from .._backends.registry import Registry
from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._host.packages import read_key
from .._host.setup_scripts import load_item
from .._host.ssh.keys import parse_public_key
from .._host.staging import packages_folder
from .._host.trust import load_certificates
from .._model.credentials import Credentials
from .._model.declaration import Declaration
from .._model.extras import MAX_BYTES_OF_FILES, MAX_FILE_BYTES, MAX_FILES, File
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
    pools = tuple(_with_extras(pool, cluster.name, credentials) for pool in cluster.pools)
    return Declaration(
        cluster=dataclasses.replace(cluster, pools=pools, trusted_cas=tuple(load_certificates(cluster))),
        secrets=_secrets_digest(cluster, credentials),
        manifests=list(_manifests(cluster)),
        setup_items=items,
    )


def _with_extras(pool: PoolSpec, cluster: str, credentials: Credentials) -> PoolSpec:
    """With its files read, and its lists in one order."""
    files = tuple(_loaded(file, cluster, credentials) for file in pool.files)
    if sum(len(file.data) for file in files) > MAX_BYTES_OF_FILES:
        raise InvalidInput(f"{pool.path}.files", f"are larger than {MAX_BYTES_OF_FILES >> 20} MiB together.")
    lines = (line.strip() for text in pool.ssh.authorized_keys for line in text.removeprefix("\ufeff").splitlines())
    keys = {parse_public_key(line, "ssh.authorized_keys"): line for line in lines if line[:1] not in ("", "#")}
    ssh = dataclasses.replace(pool.ssh, authorized_keys=tuple(" ".join(keys[key].split()) for key in sorted(keys)))
    packages = dataclasses.replace(pool.packages, extra=tuple(sorted(set(pool.packages.extra))))
    return dataclasses.replace(pool, files=files, ssh=ssh, packages=packages)


def _loaded(file: File, cluster: str, credentials: Credentials) -> File:
    field = f"files[{file.path}]"
    if file.secret and file.secret not in credentials.secrets:
        raise InvalidInput(f"{field}.secret", "is not in credentials.secrets.", hint="Add it there.")
    text = credentials.secrets[file.secret] if file.secret else file.content
    data = read_file(file.src, f"{field}.src", MAX_FILE_BYTES) if file.src else text.encode()
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(field, f"is larger than {MAX_FILE_BYTES >> 20} MiB.", hint="Fetch it in a hook.")
    stamp = _slow_digest(data, cluster) if file.secret else hashlib.sha256(data).hexdigest()
    mode = file.mode or ("600" if file.secret else "644")
    return dataclasses.replace(file, content="", src="", mode=mode, stamp=stamp, data=data)


@functools.lru_cache(MAX_FILES)
def _slow_digest(secret: bytes, cluster: str) -> str:
    """It ends up on Nodes, so it is slow to guess from."""
    return hashlib.scrypt(secret, salt=cluster.encode(), n=2**14, r=8, p=1).hex()


def _with_known_hosts(cluster: ClusterSpec, file: str) -> ClusterSpec:
    def filled(level: _Level, **parts: Any) -> _Level:
        ssh = dataclasses.replace(level.ssh, known_hosts_file=level.ssh.known_hosts_file or file)
        return dataclasses.replace(level, ssh=ssh, **parts)

    pools = (filled(pool, hosts=tuple(filled(host) for host in pool.hosts)) for pool in cluster.pools)
    return filled(cluster, pools=tuple(pools))


def _secrets_digest(cluster: ClusterSpec, credentials: Credentials) -> str:
    secrets = [credentials.registry_passwords.get(name, "") for name in sorted(cluster.registries)]
    secrets.append(credentials.proxy_login if cluster.proxy else "")
    return _slow_digest(json.dumps(secrets).encode(), cluster.name) if any(secrets) else ""


def _manifests(cluster: ClusterSpec) -> Iterator[Mapping[str, Any]]:
    for index, path in enumerate(cluster.network.manifests):
        field = f"network.manifests[{index}]"
        yield from parse_manifests(read_file(path, field, MAX_BYTES), field)
