"""machine_info: each machine as its backend, its Node and its own records tell."""

from __future__ import annotations

from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.waiting import side_by_side
from .._model.naming import new_names, number_of
from .._model.scope import Scope
from .._model.spec import Bootstrap
from .._model.world import FoundMachine, World
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_scope, observe
from .._operations.first_boot import shown_user_data
from .one_machine import also_alone
from .results import absent, describe


@also_alone
def machine_info(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, wanted_id = call.params.get("names"), call.params.get("provider_id")
    with ClusterSession(call, clients) as session:
        world, scope = observe(session, doubt=None), Scope.of(call.params)
        check_scope(session, Scope(pools=scope.pools), world)
        machines = [found for name, found in sorted(world.machines.items()) if scope.takes(name, found.spec.pool.name)]
        refusals = [found.refusal for found in world.machines.values() if found.refusal]
        if refusals and len(refusals) == len(world.machines):
            raise refusals[0]  # Our credentials are wrong, rather than every machine.
        if wanted_id:
            machines = [found for found in machines if session.fleet.has_provider_id(found, wanted_id)]
            missing = [] if machines else [{**absent("", "", "", ""), "provider_id": wanted_id}]
        else:
            missing = [m for m in missing_machines(session, world, names) if scope.takes(m["name"], m["pool"])]
        described = side_by_side(
            lambda found: _describe(session, world, found), machines, limit=session.cluster.limits.parallel
        )
        order = {pool.name: index for index, pool in enumerate(session.cluster.pools)}
        every = sorted(
            [*described, *missing], key=lambda m: (order.get(m["pool"], len(order)), number_of(m["name"]), m["name"])
        )
        results: dict[str, Any] = {"machines": every}
        strangers = [name for _, _, name in world.strangers if name == call.params["name"]]
        warnings = [*world.unlisted.values(), *(f"There is a machine {name}, but not ours." for name in strangers)]
        if call.params.get("user_data"):
            pools = [pool for pool in session.cluster.pools if not pool.takes_hosts]
            results["user_data"] = {pool.name: shown_user_data(session, pool) for pool in pools}
        return ModuleResult(results=results, warnings=warnings)


def missing_machines(session: ClusterSession, world: World, names: list[str] | None) -> list[dict[str, Any]]:
    """Those that are declared or named and do not exist."""
    missing: dict[str, dict[str, Any]] = {}
    for pool in session.cluster.pools:
        if pool.fixed_names:
            expected = list(pool.fixed_names)
        elif names is None:
            lost = [name for name, node in world.nodes.items() if node.pool == pool.name and name not in world.machines]
            present = sum(found.spec.pool.name == pool.name for found in world.machines.values())
            expected = [*lost, *new_names(session.cluster, pool, world, pool.count - present - len(lost))]
        else:
            expected = [name for name in names if name == session.cluster.machine_name(pool, number_of(name))]
        missing |= {name: absent(name, pool.name, str(pool.role), pool.backend) for name in expected}
    return [
        missing.get(name) or absent(name, "", "", "")
        for name in (missing if names is None else dict.fromkeys(names))
        if name not in world.machines
    ]


def _describe(session: ClusterSession, world: World, found: FoundMachine) -> dict[str, Any]:
    node, pool = world.nodes.get(found.name), found.spec.pool
    if node and node.complete and not world.is_stale(node):
        return describe(found, node, bootstrapped=True)
    asks = found.machine.ready and (pool.logs_in or pool.user_data)
    if asks and (seen := session.logins.glance(found, node)):
        # The sentinel is gone after a reboot, so its absence proves nothing.
        bootstrapped = seen.joined if pool.makes_nodes else seen.sentinel or None
        return describe(found, node, bootstrapped=bootstrapped, conditions=seen.conditions)
    joined = node is not None and pool.bootstrap is Bootstrap.CLOUD_INIT and not world.is_stale(node)
    return describe(found, node, bootstrapped=joined or None)
