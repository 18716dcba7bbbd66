"""Where the machines that machine_inventory lists belong in an inventory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..module_utils._base.errors import InvalidInput
from ..module_utils._commands.machine_inventory import group_name
from ._hosts_from import Inventory


def by_inventory_name(hosts: Sequence[Mapping[str, Any]], inventory: Inventory) -> dict[str, Mapping[str, Any]]:
    """A host from `hosts_from` keeps the name that it has there, so that no play meets it twice."""
    groups = {group: inventory.members(group, "hosts_from") for group in {host["hosts_from"] for host in hosts} - {""}}
    placed: dict[str, Mapping[str, Any]] = {}
    for host in hosts:
        member = groups.get(host["hosts_from"], {}).get(host["name"])
        if host["hosts_from"] and member is None:
            raise InvalidInput("hosts_from", f"{host['name']} is no longer in the group {host['hosts_from']}.")
        placed[member.name if member else host["name"]] = host
    ours = hosts[0]["vars"]["machinist_machine"]["cluster"] if hosts else ""
    others = {*inventory.groups.get("machinist", ())} - {*inventory.groups.get(group_name("cluster", ours), ())}
    for name in sorted(placed.keys() & others):
        if (theirs := inventory.variables(name).get("machinist_machine", {}).get("cluster", ours)) != ours:
            hint = "Give each cluster an inventory of its own, or list the hosts under other names with hosts_from."
            raise InvalidInput(name, f"is the name of a host of cluster {theirs} and of one of {ours}.", hint=hint)
    return placed


def with_inventory_names(result: dict[str, Any], inventory: Inventory) -> dict[str, Any]:
    """Gives each pause of a task's result the name by which a task can be delegated to its machine."""
    listed = [host for host in result.get("paused_hosts", ()) if host["hosts_from"]]
    groups = {group: inventory.members(group, "hosts_from") for group in {host["hosts_from"] for host in listed}}
    names = {host["name"]: groups[host["hosts_from"]][host["name"]].name for host in listed}
    for pause in result.get("paused", ()):
        pause["host"] = names.get(pause["name"], pause["name"])
    return result
