"""provider_id: giving each Node that lacks one the provider ID of its machine."""

from __future__ import annotations

from functools import partial

from .._call import ModuleCall, ModuleResult
from .._errors import Refused
from .._kube.nodes import check_provider_id, set_provider_id
from .._model.naming import some
from .._model.world import ApiState
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import check_names, observe
from .flow import open_run


def provider_id(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names = call.params.get("names")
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
