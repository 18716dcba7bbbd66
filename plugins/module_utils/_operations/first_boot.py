"""What a new machine is given at its first boot."""

from __future__ import annotations

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from .._host.jobs import program
from .._host.script import Script
from .._host.ssh.keys import ensure_key, public_key_of
from .._model.masking import MASK, masked
from .._model.merge import merge
from .._model.spec import Bootstrap, MachineSpec, PoolSpec
from .._model.yaml_text import Plain, read_document
from .._observe.session import ClusterSession

BOOTSTRAP_SCRIPT = "/run/machinist-bootstrap"


def login_keys(session: ClusterSession, pool: PoolSpec) -> list[str]:
    if session.logins.uses_own_key(pool):
        ensure_key(session.logins.own_key)
        return [public_key_of(session.logins.own_key)]
    return session.logins.keys_to_admit(pool)


def user_data(spec: MachineSpec, user: str, keys: Sequence[str], phases: Sequence[Script] = ()) -> str:
    """`phases` are run by the machine itself, before the user's own commands."""
    if spec.pool.user_data:
        return spec.pool.user_data
    keys = [*keys, *spec.pool.ssh.authorized_keys * (not spec.pool.logs_in)]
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
    config = merge(ours, _with_lists(spec.pool.cloud_init, ours))
    if keys and spec.pool.cloud_init:
        config["users"] = _users(account, spec.pool.cloud_init.get("users", "default"))
    return "#cloud-config\n" + yaml.safe_dump(config, width=10**6, sort_keys=False)


def shown_user_data(session: ClusterSession, pool: PoolSpec) -> str:
    """What a new machine of this pool would get, with secrets masked. It makes no key and no token."""
    logins, spec = session.logins, MachineSpec("", pool)
    if logins.uses_own_key(pool):
        keys = [public_key_of(logins.own_key) if logins.own_key.exists() else "(a key that we will make)"]
    else:
        keys = logins.keys_to_admit(pool)
    joining = [Script("join", "")] * (pool.bootstrap is Bootstrap.CLOUD_INIT)
    text = user_data(spec, spec.ssh.user or session.fleet.backend(pool).default_user, keys, joining)
    if not text.startswith("#cloud-config"):
        return MASK
    config = masked(read_document(text, f"{pool.path}.user_data", Plain) or {})
    return session.progress.mask("#cloud-config\n" + yaml.safe_dump(config, width=10**6, sort_keys=False))


def _users(account: Mapping[str, Any], theirs: Any) -> list[Any]:
    """Of two entries for one name cloud-init heeds only the first, so ours takes in the user's."""
    others = []
    for entry in theirs if isinstance(theirs, list) else [theirs] * (theirs is not None):
        if isinstance(entry, Mapping) and entry.get("name") == account["name"]:
            settings = {key.replace("-", "_"): value for key, value in entry.items()}
            account = merge(_with_lists(settings, account), account)
        else:
            others.append(entry)
    return [account, *others]


def _with_lists(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    """A lone value where we have a list, as in `users: default`, must join ours and not replace it."""
    lone = {
        key: [] if theirs[key] is None else [theirs[key]]
        for key in ours
        if key in theirs and isinstance(ours[key], list) and not isinstance(theirs[key], list)
    }
    return {**theirs, **lone}
