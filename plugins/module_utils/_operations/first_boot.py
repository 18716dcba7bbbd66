"""What a new machine is given at its first boot."""

from __future__ import annotations

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from .._errors import InvalidInput
from .._host.jobs import program
from .._host.script import Script
from .._host.ssh.keys import ensure_key, public_key_of, public_keys
from .._model.merge import merge
from .._model.spec import Bootstrap, MachineSpec, PoolSpec
from .._observe.session import ClusterSession

BOOTSTRAP_SCRIPT = "/run/machinist-bootstrap"


def login_keys(session: ClusterSession, pool: PoolSpec) -> list[str]:
    backend, credentials = session.fleet.backend(pool), session.credentials
    if backend.takes_hosts:
        return []
    if backend.local and not (pool.ssh.private_key_file or credentials.ssh_private_key):
        ensure_key(session.logins.own_key)
        return [public_key_of(session.logins.own_key)]
    keys = public_keys(pool.ssh, credentials)
    if not keys and pool.bootstrap in (Bootstrap.SSH, Bootstrap.SCRIPTS):
        hint = "Give one, or credentials.ssh_private_key, or load a key into ssh-agent."
        raise InvalidInput("ssh.private_key_file", f"no key was found to log in to pool {pool.name} with.", hint=hint)
    return keys


def user_data(spec: MachineSpec, user: str, keys: Sequence[str], phases: Sequence[Script] = ()) -> str:
    """`phases` are run by the machine itself, before the user's own commands."""
    if spec.pool.user_data:
        return spec.pool.user_data
    account = {"name": user, "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": list(keys)}
    ours: dict[str, Any] = {"users": [account]} if keys else {}
    if keys and user == "root":
        ours["disable_root"] = False
    if phases:
        variables = {f"PHASE_{index}": program(script) for index, script in enumerate(phases)}
        body = "\n".join([f"rm -f {BOOTSTRAP_SCRIPT}", *(f'bash <(printf %s "${name}")' for name in variables)])
        packed = base64.b64encode(gzip.compress(Script("bootstrap", body, variables).text().encode(), mtime=0)).decode()
        ours["write_files"] = [
            {"path": BOOTSTRAP_SCRIPT, "permissions": "0600", "encoding": "gz+b64", "content": packed}
        ]
        ours["runcmd"] = [["bash", BOOTSTRAP_SCRIPT]]
    return "#cloud-config\n" + yaml.safe_dump(
        merge(ours, _with_lists(spec.pool.cloud_init, ours)), width=10**6, sort_keys=False
    )


def _with_lists(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    """A lone value where we have a list, as in `users: default`, must join ours and not replace it."""
    lone = {
        key: [] if theirs[key] is None else [theirs[key]]
        for key in ours
        if key in theirs and isinstance(ours[key], list) and not isinstance(theirs[key], list)
    }
    return {**theirs, **lone}
