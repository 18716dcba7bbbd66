"""A machine that stands alone is a cluster of one, under a name made from its own, so no other can make it surplus."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError
from .._model.digest import digest
from .._model.fields import Section
from .._model.parser import FOREIGN_BACKEND
from .._model.spec import Host
from .._observe.session import REAL_CLIENTS, Clients
from .options import BUILD, PLACE

Command = Callable[[ModuleCall, Clients], ModuleResult]


def cluster_of(name: str) -> str:
    """The machine's marks hold it, so it can never change."""
    return f"machine-{name.replace('.', '-')[:40].rstrip('-')}-{digest(name, 6)}"


def declaration_of(name: str, options: Mapping[str, Any], clients: Clients) -> dict[str, Any]:
    given = _given(options)
    name = Section(Host).settings["name"]["kind"].parse(name, "name")
    if not (backend := given.pop("backend", "").strip().lower()):
        raise InvalidInput("backend", "is required with name.", hint=f"One of {', '.join(clients.registry.names)}.")
    if "settings" in given:
        if not FOREIGN_BACKEND.fullmatch(backend):
            raise InvalidInput("settings", "is for a backend of another collection.", hint=f"Use the option {backend}.")
        given[backend] = given.pop("settings")
    if clients.registry.find(backend).takes_hosts:
        given["hosts"] = [{"name": name, "address": given.pop("address", None)}]
    elif "address" in given:
        raise InvalidInput("address", f"has no meaning on the {backend} backend.", hint="Remove it.")
    else:
        given["names"] = [name]
    cluster = {
        "name": cluster_of(name),
        "backend": backend,
        "bootstrap": "none",
        "timeouts": given.pop("timeouts", None),
    }
    return {**cluster, "pools": [{"name": "machine", **given}]}


def also_alone(command: Command) -> Callable[..., ModuleResult]:
    """Lets the command take `name` and a backend's options in place of `cluster`."""

    @functools.wraps(command)
    def either(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
        params, name = call.params, call.params.get("name")
        if name is None:
            refuse_beside_cluster(params)
            return command(call, clients)
        for key in (key for key in ("cluster", "names", "pools") if params.get(key) is not None):
            raise InvalidInput(key, "does not go with name.", hint="For machines of a cluster, give cluster and names.")
        cluster = declaration_of(name, params, clients)
        options = {**params, "cluster": cluster, "names": [name], "builds": _builds(params)}
        try:
            return command(replace(call, params=options), clients)
        except MachinistError as error:
            raise in_own_words(error) from None

    return either


def refuse_beside_cluster(params: Mapping[str, Any]) -> None:
    if params.get("cluster") is None:
        raise InvalidInput("cluster", "is required.", hint="For one machine without a declaration, give name.")
    for key in _given(params):
        raise InvalidInput(key, "goes with name.", hint="With cluster, write it in the declaration.")


def _builds(options: Mapping[str, Any]) -> bool:
    """Only the module that builds a machine is told what it is made of."""
    return BUILD.keys() <= options.keys()


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    keys = [*PLACE, *BUILD] if _builds(options) else list(PLACE)
    return {key: options[key] for key in keys if options.get(key) is not None}


def in_own_words(error: MachinistError) -> MachinistError:
    """The user wrote options, and no pool."""
    error.args = (
        re.sub(r"pools\[0\]\.(hosts\[0\]\.)?", "", re.sub(r"pools\[0\]\.(names\S*|hosts):", "name:", str(error))),
    )
    return error
