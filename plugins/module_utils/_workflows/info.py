"""machine_info and provider_id."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from .._errors import MachinistError, Refused
from .._host.probe import probe
from .._kube.nodes import check_provider_id, set_provider_id
from .._model.naming import new_names, number_of
from .._model.spec import Bootstrap
from .._model.world import Api, Found, World
from .._outcome import Outcome, Task
from .._waiting import side_by_side
from .results import absent, describe
from .session import Clients, Session, open_session


def machine_info(task: Task, clients: Clients | None = None) -> Outcome:
    names, wanted_id = task.params.get("names"), task.params.get("provider_id")
    with open_session(task, clients, writes=False) as session:
        world = session.observe(thorough=True)
        machines = [found for name, found in sorted(world.machines.items()) if names is None or name in names]
        if wanted_id:
            machines = [found for found in machines if _has_id(session, found, wanted_id)]
            missing = [] if machines else [{**absent("", "", "", ""), "provider_id": wanted_id}]
        else:
            missing = missing_machines(session, world, names)
        described = side_by_side(
            lambda found: _describe(session, world, found), machines, limit=session.cluster.limits.parallel
        )
        order = {pool.name: index for index, pool in enumerate(session.cluster.pools)}
        every = sorted(
            [*described, *missing], key=lambda m: (order.get(m["pool"], len(order)), number_of(m["name"]), m["name"])
        )
        return Outcome(results={"machines": every}, warnings=world.unlisted)


def missing_machines(session: Session, world: World, names: list[str] | None) -> list[dict[str, Any]]:
    """Those that are declared or named and do not exist."""
    missing: dict[str, dict[str, Any]] = {}
    for pool in session.cluster.pools:
        if pool.hosts:
            expected = list(pool.hosts_by_name)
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


def _has_id(session: Session, found: Found, provider_id: str) -> bool:
    normalize = session.fleet.backend(found.spec.pool).normalize_provider_id
    return bool(found.machine.provider_id) and normalize(found.machine.provider_id) == normalize(provider_id.strip())


def _describe(session: Session, world: World, found: Found) -> dict[str, Any]:
    node, pool = world.nodes.get(found.name), found.spec.pool
    if node and node.complete and not world.is_stale(node):
        return describe(found, node, bootstrapped=True)
    if found.machine.ready and (pool.bootstrap in (Bootstrap.SSH, Bootstrap.SCRIPTS) or pool.user_data):
        with contextlib.suppress(MachinistError), contextlib.closing(session.fleet.connect(found, node)) as shell:
            seen = probe(shell)
            # The sentinel is gone after a reboot, so its absence proves nothing.
            bootstrapped = seen.joined if pool.makes_nodes else seen.sentinel or None
            return describe(found, node, bootstrapped=bootstrapped, conditions=seen.conditions)
    joined = node is not None and pool.bootstrap is Bootstrap.CLOUD_INIT and not world.is_stale(node)
    return describe(found, node, bootstrapped=joined or None)


def provider_id(task: Task, clients: Clients | None = None) -> Outcome:
    names = task.params.get("names")
    with open_session(task, clients, writes=True) as session:
        world = session.observe()
        session.check_names(names, world)
        if world.api is Api.UNKNOWN:
            raise Refused(f"The Nodes cannot be read. {world.problem}")
        ids = {
            name: found.machine.provider_id
            for name, found in sorted(world.machines.items())
            if names is None or name in names
        }
        ids = {name: value for name, value in ids.items() if value}
        unset = {}
        for name, value in ids.items():
            # A Node that the machine's own user data registered has its name but not our labels.
            node = world.nodes.get(name) or (
                world.other_nodes.get(name) if world.machines[name].spec.pool.user_data else None
            )
            if node and not node.provider_id:
                unset[name] = value
            elif node and not _has_id(session, world.machines[name], node.provider_id):
                check_provider_id(node, value)
        for name, value in () if task.check_mode else unset.items():
            session.begin(name, f"setting the provider ID {value}")
            session.access.ask("the Node", partial(set_provider_id, name=name, provider_id=value), subject=name)
        return Outcome(
            bool(unset), {"provider_ids": ids}, {"before": dict.fromkeys(unset), "after": unset} if unset else None
        )
