"""provider_id: giving Nodes that lack one a provider ID: those of a declaration, or any one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError, Refused
from .._kube.cordon import read_node
from .._kube.nodes import check_provider_id, set_provider_id
from .._model.fields import Text
from .._model.naming import some
from .._model.spec import MachineSpec
from .._model.world import ApiState
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_names, observe
from .any_cluster import Connect, api_of
from .flow import open_run
from .one_machine import declaration_of, in_own_words, refuse_beside_cluster
from .options import PLACE

_ID = Text(r"[!-~]{1,1000}", "a provider ID, such as kubevirt://NAME")


def of_one_node(call: ModuleCall, connect: Connect) -> ModuleResult:
    params, name = call.params, call.params["name"]
    if params["names"] is not None:
        raise InvalidInput("names", "does not go with name.", hint="Give one of them.")
    if (params["provider_id"] is None) == (params["backend"] is None):
        raise InvalidInput("provider_id", "give either it or backend.", hint="For a declaration's Nodes, use names.")
    if params["backend"] is None:
        for key in (key for key in (*PLACE, "machine") if params[key] is not None):
            raise InvalidInput(key, "goes with backend.", hint="Remove it.")
    wanted, normalize = _look_up(call) if params["backend"] else (_ID.parse(params["provider_id"], "provider_id"), str)
    with api_of(call, connect) as (client, server):
        present = read_node(client, name).get("spec", {}).get("providerID", "")
        if present and normalize(present) != normalize(wanted):
            hint = "Delete the Node, and restart its kubelet with the right ID."
            raise Refused(f"Node {name} has the provider ID {present}, not {wanted}, which cannot change.", hint=hint)
        if not (present or call.check_mode):
            set_provider_id(client, name, wanted)
    diff = None if present else {"before": {name: None}, "after": {name: wanted}}
    return ModuleResult(not present, {"provider_ids": {name: present or wanted}, "server": server}, diff)


def _look_up(call: ModuleCall) -> tuple[str, Callable[[str], str]]:
    """The machine need not be ours. Also gives what makes two forms of one ID equal."""
    name = call.params["machine"] or call.params["name"]
    options = {"cluster": declaration_of(name, call.params, REAL_CLIENTS), "credentials": call.params["credentials"]}
    try:
        with ClusterSession(replace(call, params={**options, "builds": False}), REAL_CLIENTS) as session:
            (pool,) = session.cluster.pools
            backend = session.fleet.backend(pool)
            machine = backend.unread(MachineSpec(name, pool, *pool.hosts)) if pool.hosts else backend.find(name)
    except MachinistError as error:
        raise in_own_words(error) from None
    if not (machine and machine.provider_id):
        hint = "If it has another name than its Node, give that as machine."
        raise Refused(f"The {pool.backend} backend knows no provider ID of a machine {name}.", hint=hint)
    return machine.provider_id, backend.normalize_provider_id


def of_declaration(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names = call.params.get("names")
    refuse_beside_cluster(call.params)
    for key in (key for key in ("provider_id", "machine") if call.params[key] is not None):
        raise InvalidInput(key, "goes with name.", hint="Give the Node's.")
    with open_run(call, clients) as run:
        session = run.session
        world = observe(session)
        check_names(session, names, world)
        if world.api is ApiState.UNKNOWN:
            raise Refused(f"The Nodes cannot be read. {world.problem}")
        ids = {
            name: found.machine.provider_id
            for name, found in sorted(world.machines.items())
            if names is None or name in names
        }
        ids = {name: value for name, value in ids.items() if value and world.machines[name].machine.confirmed}
        if unknown := [name for name in names or () if name not in ids]:
            hint = "It must be a machine of ours that can be read; run provision."
            raise Refused(f"There is no provider ID for {some(unknown)}.", hint=hint)
        unset = {}
        for name, value in ids.items():
            # A Node that the machine's own user data registered has its name but not our labels.
            node = world.nodes.get(name) or (
                world.other_nodes.get(name) if world.machines[name].spec.pool.user_data else None
            )
            if node is None and names and world.machines[name].spec.pool.makes_nodes:
                raise Refused(f"{name} has no Node of ours to give its provider ID to.", hint="Run provision.")
            if node and not node.provider_id:
                unset[name] = value
            elif node and not session.fleet.has_provider_id(world.machines[name], node.provider_id):
                check_provider_id(node, value)
        for name, value in () if call.check_mode else unset.items():
            run.hold_lease()
            session.begin(name, f"setting the provider ID {value}")
            session.api.ask("the Node", partial(set_provider_id, name=name, provider_id=value), subject=name)
        return ModuleResult(
            bool(unset), {"provider_ids": ids}, {"before": dict.fromkeys(unset), "after": unset} if unset else None
        )
