"""machine_inventory: a cluster's machines as hosts of an Ansible inventory."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from .._call import ModuleCall, ModuleResult
from .._errors import MachinistError, Unreachable
from .._host.ssh import openssh
from .._model.node import Node
from .._model.world import FoundMachine
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe
from .._waiting import side_by_side


def machine_inventory(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with ClusterSession(call, clients) as session:
        inventory, warnings = current_inventory(session)
        return ModuleResult(results=inventory, warnings=warnings)


def current_inventory(session: ClusterSession) -> tuple[dict[str, Any], list[str]]:
    """With warnings."""
    listing = session.fleet.list_machines()
    machines: Mapping[str, FoundMachine] = listing.machines
    nodes: Mapping[str, Node] = {}
    if any(map(_needs_its_node, machines.values())):
        world = observe(session)
        machines, nodes = world.machines, world.nodes
    return inventory_of(session, machines, nodes), list(listing.unlisted.values())


def _needs_its_node(found: FoundMachine) -> bool:
    """Whose a machine is, and its host key, are on its Node where the backend cannot keep them."""
    machine = found.machine
    return not (found.spec.host or found.is_down or (machine.confirmed and machine.host_key))


def inventory_of(
    session: ClusterSession, machines: Mapping[str, FoundMachine], nodes: Mapping[str, Node]
) -> dict[str, Any]:
    """`hosts` are those that there is a way to; `left_out` says why there is none to the others."""

    def entry(found: FoundMachine) -> dict[str, Any] | str:
        try:
            return _host(session, found, nodes.get(found.name))
        except MachinistError as error:
            return session.progress.mask(str(error))

    names = sorted(machines)
    entries = side_by_side(entry, [machines[name] for name in names], limit=8)
    return {
        "hosts": [entry for entry in entries if not isinstance(entry, str)],
        "left_out": {name: entry for name, entry in zip(names, entries, strict=True) if isinstance(entry, str)},
    }


def _host(session: ClusterSession, found: FoundMachine, node: Node | None) -> dict[str, Any]:
    pool, machine = found.spec.pool, found.machine
    if found.is_down or not (machine.confirmed or found.spec.host):
        raise Unreachable(f"It is {machine.state}. {machine.reason}")
    traits = {"cluster": session.cluster.name, "pool": pool.name, "backend": pool.backend}
    if pool.makes_nodes:
        traits["role"] = str(pool.role)
    groups = [f"{trait}_{value}".replace("-", "_").replace(".", "_") for trait, value in traits.items()]
    facts = {
        "role": None,
        **traits,
        "name": found.name,
        "provider_id": machine.provider_id,
        "internal_ip": machine.internal_ip or (node.address if node else ""),
        "zone": machine.zone,
        "labels": dict(pool.labels),
    }
    hosts_from = pool.hosts_from if found.name in pool.hosts_by_name else ""
    return {
        "name": found.name,
        "hosts_from": hosts_from,
        "groups": ["machinist", *groups],
        "vars": {"machinist_machine": facts, **({} if hosts_from else _connection(session, found, node))},
    }


def _connection(session: ClusterSession, found: FoundMachine, node: Node | None) -> dict[str, Any]:
    login = session.logins.login(found, node)
    if login.route.open_socket and not login.route.proxy_command:
        raise Unreachable("OpenSSH cannot open its port-forward from here.", hint="See docs/inventory.md.")
    user, host, port = openssh.destination(login)
    return {
        "ansible_connection": "ansible.builtin.ssh",
        "ansible_host": host,
        "ansible_port": port,
        "ansible_user": user,
        "ansible_ssh_common_args": shlex.join(openssh.arguments(login)),
    }
