"""machine_inventory: a cluster's machines as hosts of an Ansible inventory."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import MachinistError, Unreachable
from .._base.waiting import side_by_side
from .._host.ssh import openssh
from .._model.node import Node
from .._model.spec import ClusterSpec, PoolSpec
from .._model.world import FoundMachine
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe

# Molecule turns the checking of host keys off, and Ansible puts that option before ours.
_SSH = {"ansible_connection": "ansible.builtin.ssh", "ansible_ssh_host_key_checking": True}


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
    """A machine to which there is no way is among `hosts` too, so that a play over its group fails on it."""
    left_out: dict[str, str] = {}

    def entry(found: FoundMachine) -> dict[str, Any]:
        node, connection = nodes.get(found.name), {}
        try:
            if not _hosts_from(found):
                connection = _connection(session, found, node)
        except MachinistError as error:
            left_out[found.name] = reason = session.progress.mask(str(error))
            arguments = shlex.join(openssh.unreachable(f"There is no way to {found.name}. {reason}"))
            connection = {**_SSH, "ansible_host": found.name, "ansible_ssh_common_args": arguments}
        return _host(session, found, node, connection)

    hosts = side_by_side(entry, [machines[name] for name in sorted(machines)], limit=8)
    return {"hosts": list(hosts), "left_out": dict(sorted(left_out.items()))}


def groups_of(cluster: ClusterSpec, pool: PoolSpec) -> list[str]:
    return ["machinist", *(group_name(trait, value) for trait, value in _traits(cluster, pool).items())]


def group_name(trait: str, value: str) -> str:
    return f"{trait}_{value}".replace("-", "_").replace(".", "_")


def _traits(cluster: ClusterSpec, pool: PoolSpec) -> dict[str, str]:
    role = {"role": str(pool.role)} if pool.makes_nodes else {}
    return {"cluster": cluster.name, "pool": pool.name, "backend": pool.backend, **role}


def _hosts_from(found: FoundMachine) -> str:
    return found.spec.pool.hosts_from if found.name in found.spec.pool.hosts_by_name else ""


def _host(
    session: ClusterSession, found: FoundMachine, node: Node | None, connection: Mapping[str, Any]
) -> dict[str, Any]:
    pool, machine = found.spec.pool, found.machine
    facts = {
        "role": None,
        **_traits(session.cluster, pool),
        "name": found.name,
        "provider_id": machine.provider_id,
        "internal_ip": machine.internal_ip or (node.address if node else ""),
        "zone": machine.zone,
        "labels": dict(pool.labels),
    }
    return {
        "name": found.name,
        "hosts_from": _hosts_from(found),
        "groups": groups_of(session.cluster, pool),
        "vars": {"machinist_machine": facts, **connection},
    }


def _connection(session: ClusterSession, found: FoundMachine, node: Node | None) -> dict[str, Any]:
    if found.is_down or not (found.machine.confirmed or found.spec.host):
        raise Unreachable(f"It is {found.machine.state}. {found.machine.reason}")
    login = session.logins.login(found, node)
    if login.route.open_socket and not login.route.proxy_command:
        raise Unreachable("OpenSSH cannot open its port-forward from here.", hint="See docs/inventory.md.")
    user, host, port = openssh.destination(login)
    return {
        **_SSH,
        "ansible_host": host,
        "ansible_port": port,
        "ansible_user": user,
        "ansible_ssh_common_args": shlex.join(openssh.arguments(login)),
    }
