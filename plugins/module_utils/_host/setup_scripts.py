"""`bootstrap: scripts`: reading a machine setup file, and running its scripts with the variables that they expect."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import Literal

from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._model.setup_file import MAX_BYTES, SetupItem, parse_setup_file, pick_item
from .._model.spec import ClusterSpec, MachineSpec, PoolSpec, Role
from .._model.values import Version
from .script import Script

DEFAULT_ROLES: dict[Role, list[Sequence[str]]] = {
    Role.CONTROL_PLANE: [("Master",), ("Master", "Etcd")],
    Role.WORKER: [("Node",)],
}

# A file, so that a command that reads its input cannot swallow the script; in /run, which is memory, for the token.
_RUN_AS_SSH_USER = r"""
user=${SUDO_USER:-$(id -un)}
folder=$(mktemp -d /run/machinist-setup.XXXXXX)
trap 'rm -rf "$folder"' EXIT
printf %s "$PROGRAM" > "$folder/$FILE"
chown -R "$user" "$folder"
home=$(getent passwd "$user" | cut -d: -f6)
cd "$home" 2> /dev/null || cd /
become=(runuser -u "$user" --)
[ "$user" != "$(id -un)" ] || become=()
unset LC_ALL SUDO_USER SUDO_UID SUDO_GID SUDO_COMMAND SUDO_HOME
HOME=$home "${become[@]}" bash "$folder/$FILE" < /dev/null
"""


def read_setup_file(path: str, field: str) -> tuple[SetupItem, ...]:
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (Path's raise where they may not look)
        raise InvalidInput(field, f"{path} is not a file.")
    return parse_setup_file(read_file(path, field, MAX_BYTES), field)


def load_item(pool: PoolSpec, version: Version | None = None) -> SetupItem:
    """For the pool's version, or for `version`, such as the one that a machine to be removed still has."""
    field = f"{pool.path}.scripts.file".lstrip(".")
    if pool.scripts is None:
        raise InvalidInput(field, "is needed with bootstrap: scripts.")
    kubelet = str(version or pool.kubernetes_version or "")
    roles = [pool.scripts.roles] if pool.scripts.roles else DEFAULT_ROLES[pool.role]
    control_plane = kubelet if pool.role is Role.CONTROL_PLANE else ""
    return pick_item(read_setup_file(pool.scripts.file, field), roles, kubelet, control_plane, field)


def setup_script(
    kind: Literal["startup", "upgrade", "shutdown"],
    item: SetupItem,
    *,
    cluster: ClusterSpec,
    spec: MachineSpec,
    address: str,
    endpoint: str = "",
    token: str = "",
    ca_cert_hash: str = "",
) -> Script:
    """`address` is the machine's SSH host, `endpoint` the API's host:port."""
    namespace = spec.pool.scripts.namespace if spec.pool.scripts else "default"
    variables = {
        **(spec.pool.scripts.variables if spec.pool.scripts else {}),
        "KUBELET_VERSION": item.kubelet,
        "NAMESPACE": namespace,
        "MACHINE_NAME": spec.name,
        "MACHINE": f"{namespace}/{spec.name}",
        "CLUSTER_DNS_DOMAIN": cluster.network.dns_domain,
        "POD_CIDR": str(cluster.network.pod_cidr),
        "SERVICE_CIDR": str(cluster.network.service_cidr),
        "NODE_LABELS": " ".join(f"{key}={value}" for key, value in sorted(spec.pool.labels.items())),
    }
    if item.control_plane:
        variables |= {"CONTROL_PLANE_VERSION": item.control_plane, "VERSION": f"v{item.kubelet}", "MASTER_IP": address}
    else:
        variables |= {"TOKEN": token, "MASTER": endpoint, "CA_CERT_HASH": ca_cert_hash}
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    program = f"#!/bin/bash\n{assignments}{getattr(item, kind)}\n"
    return Script(kind, _RUN_AS_SSH_USER, {"FILE": f"{kind}script.sh", "PROGRAM": program})
