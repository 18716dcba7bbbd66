"""cluster_resume: a run goes on after the user's tasks at its pauses."""

from __future__ import annotations

from dataclasses import replace

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._observe.session import REAL_CLIENTS, Clients
from .cluster_apply import cluster_apply
from .machine_delete import machine_delete
from .machine_evacuate import machine_evacuate
from .node_reboot import node_reboot
from .node_remediate import node_remediate
from .node_remove import node_remove
from .node_upgrade import node_upgrade

_COMMANDS = {
    command.__name__: command
    for command in (
        cluster_apply,
        machine_delete,
        machine_evacuate,
        node_reboot,
        node_remediate,
        node_remove,
        node_upgrade,
    )
}


def cluster_resume(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    resume = call.params["resume"]
    command, options = _COMMANDS.get(str(resume.get("module"))), resume.get("options")
    if not (command and isinstance(options, dict) and isinstance(options.get("approved"), list)):
        raise InvalidInput("resume", "is not what a paused task returned.", hint="Give its result `resume`, whole.")
    own = {key: call.params[key] for key in ("cluster", "credentials", "passed")}
    return command(replace(call, params={**options, **own, "confirm": None}), clients)
