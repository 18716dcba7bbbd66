"""join_token: a file with which a machine that is not ours can join."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._kube import tokens
from .._model.stored import json_object
from .._model.values import DNS_LABEL, Duration, LocalPath
from .._model.world import ApiState, World
from .._observe.session import REAL_CLIENTS, Clients
from .._plan.plan import Plan
from .._plan.token import requested_token
from .flow import open_run
from .results import result_of

MAX_SECONDS = 30 * 86400
MAX_FILE_BYTES = 1 << 16


def join_token(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params, present = call.params, call.params["state"] == "present"
    name, seconds = DNS_LABEL.parse(params["name"], "name"), Duration().parse(params["ttl"], "ttl")
    if not 60 <= seconds <= MAX_SECONDS:
        raise InvalidInput("ttl", "must be from 1m to 720h.")
    path = Path(LocalPath().parse(params["path"], "path"))
    in_file = _token_in(path)
    with open_run(call, clients) as run:
        session = run.session

        def goal(world: World) -> Plan:
            reading = partial(tokens.list_requested, cluster=session.cluster.name, name=name)
            live = session.api.ask("the join tokens", reading) if world.api is ApiState.UP else {}
            if present:
                due = live.keys() != {in_file} or live[in_file] - world.now < seconds / 2
            else:
                due = bool(live or in_file)
            return requested_token(session.declared, world, name, str(path), seconds * present, due=due)

        return result_of(run.pursue(goal), path=str(path))


def _token_in(path: Path) -> str:
    """Empty if there is no file. Any other file is the user's, and is neither written over nor removed."""
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InvalidInput("path", f"{path.parent} is no folder that you may write to.")
    if not path.exists():
        return ""
    content = json_object(read_file(path, "path", MAX_FILE_BYTES)) or {}
    if content.get("ca_cert_hash") and content.get("token"):
        return str(content["token"])
    raise InvalidInput("path", f"{path} is not a file that join_token wrote.", hint="Name another.")
