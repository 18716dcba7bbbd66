"""--limit cannot narrow a module that works on a whole cluster, so one that seems meant to is refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.inventory.manager import InventoryManager

from ..module_utils._backends.registry import REGISTRY
from ..module_utils._base.errors import InvalidInput
from ..module_utils._commands.machine_inventory import group_name, groups_of
from ..module_utils._model.naming import some
from ..module_utils._observe.inputs import parse_cluster
from ._hosts_from import Inventory


def refuse_narrowing(limit: str, arguments: Mapping[str, Any], inventory: Inventory, loader: Any) -> None:
    """A limit that takes all of the cluster's machines, or none, is about other plays."""
    cluster, pools = parse_cluster(arguments.get("cluster"), REGISTRY), arguments.get("pools")
    groups = {group: list(hosts) for group, hosts in inventory.groups.items()}
    ours = set[str]()
    for pool in (pool for pool in cluster.pools if not pools or pool.name in pools):
        if pool.hosts_from:
            names = list(inventory.groups[pool.hosts_from])
        else:
            names = list(pool.fixed_names) or [cluster.machine_name(pool, number) for number in range(pool.count)]
        for group in groups_of(cluster, pool):
            groups.setdefault(group, []).extend(names)
        ours.update(names)
    ours.update(() if pools else inventory.groups.get(group_name("cluster", cluster.name), ()))
    scratch = InventoryManager(loader, parse=False)
    for group, hosts in groups.items():
        scratch.add_group(group)
        for host in hosts:
            scratch.add_host(host, group=group)
    scratch.reconcile_inventory()
    scratch.subset(limit)
    taken = ours & {host.name for host in scratch.get_hosts()}
    if taken and taken != ours:
        raise InvalidInput(
            "--limit",
            f"leaves out {some(sorted(ours - taken))}, but this task would work on every machine of {cluster.name}.",
            hint="Leave it out. To work on some machines, give machinist_names or machinist_pools.",
        )
