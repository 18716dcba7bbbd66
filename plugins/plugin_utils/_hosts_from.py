"""Filling each pool that has `hosts_from` with the hosts of that inventory group, and each `inventory_host`."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.loader import connection_loader

from ..module_utils._base.errors import InvalidInput
from ..module_utils._model.fields import Section, is_empty, nearest
from ..module_utils._model.merge import merge
from ..module_utils._model.parser import as_data
from ..module_utils._model.spec import MAX_MACHINES, Host, Role
from ..module_utils._model.values import DNS_LABEL
from ._ssh_arguments import ssh_settings

# Of two spellings, the one that Ansible prefers comes first.
_ADDRESS = ("ansible_ssh_host", "ansible_host")
_SSH = {
    "user": ("ansible_ssh_user", "ansible_user"),
    "port": ("ansible_ssh_port", "ansible_port"),
    "private_key_file": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
}
_ARGUMENTS = ("ssh_extra_args", "ssh_common_args", "ssh_args")  # Each is also a variable, after ansible_.
_CHECKING = ("ansible_ssh_host_key_checking", "ansible_host_key_checking")
_PASSWORDS = {
    "ssh_password": ("ansible_ssh_password", "ansible_ssh_pass", "ansible_password"),
    "ssh_private_key": ("ansible_ssh_private_key", "ansible_private_key"),
    "ssh_key_passphrase": ("ansible_ssh_private_key_passphrase", "ansible_private_key_passphrase"),
    "sudo_password": ("ansible_sudo_pass", "ansible_become_pass", "ansible_become_password"),
}
_SSH_CONNECTIONS = ("", "ssh", "smart", "paramiko", "paramiko_ssh")
_HOST = Section(Host)


@dataclass(frozen=True)
class Inventory:
    """`variables` gives those of one host, which are templated as they are read."""

    groups: Mapping[str, Sequence[str]]
    variables: Callable[[str], Mapping[str, Any]]

    @classmethod
    def of_task(cls, task_vars: Mapping[str, Any]) -> Inventory:
        return cls(task_vars["groups"], lambda name: task_vars["hostvars"][name])

    def host(self, name: str, field: str) -> InventoryHost:
        if name not in self._names:
            raise InvalidInput(field, f"the inventory has no host {name!r}.", hint=nearest(name[:200], self._names))
        return InventoryHost(name, self.variables(name))

    @functools.cached_property
    def _names(self) -> set[str]:
        return {name for names in self.groups.values() for name in names}

    def members(self, group: str, field: str) -> dict[str, InventoryHost]:
        """By the name of their machine."""
        if group not in self.groups:
            raise InvalidInput(field, f"the inventory has no group {group!r}.", hint=nearest(group, self.groups))
        if len(self.groups[group]) > MAX_MACHINES:
            raise InvalidInput(field, f"{group} has {len(self.groups[group])} hosts; the limit is {MAX_MACHINES}.")
        members: dict[str, InventoryHost] = {}
        for name in self.groups[group]:
            host = InventoryHost(name, self.variables(name))
            other = members.setdefault(host.machine_name(), host)
            if other is not host:
                problem = f"{other.name} and {name} would both be the machine {host.machine_name()}."
                raise InvalidInput(field, problem, hint="Set machinist_node_name on one of them.")
        return members


class InventoryHost:
    def __init__(self, name: str, variables: Mapping[str, Any]) -> None:
        self.name = name
        self._variables = variables

    def machine_name(self) -> str:
        """It depends on no other host, so that a growing inventory never renames a machine."""
        name = self._text("machinist_node_name")
        if not name and re.fullmatch(r"[0-9]+(\.[0-9]+){3}|.*:.*", self.name):
            name = "ip-" + re.sub(r"[.:]", "-", self.name.lower())
        name = name or self.name.partition(".")[0].lower().replace("_", "-")
        return DNS_LABEL.parse(name, self._field("machinist_node_name"))

    def declared(self, said: Collection[str], name: str = "") -> dict[str, Any]:
        """An item of a pool's `hosts`. Ansible's own settings count for the keys of `ssh` that are not `said`."""
        connection = self._text("ansible_connection")
        if connection.rpartition(".")[2] not in _SSH_CONNECTIONS:
            hint = "Take the host out of the group, or give it an SSH connection."
            raise InvalidInput(self._field("ansible_connection"), f"is {connection}, and we log in by SSH.", hint=hint)
        defaults = _ansible_defaults(tuple(name for name in _ARGUMENTS if f"ansible_{name}" not in self._variables))
        ssh = {key: value for key, value in defaults.items() if key not in said}
        for variable in (f"ansible_{name}" for name in _ARGUMENTS):
            ssh |= ssh_settings(self._text(variable), self._field(variable))
        ssh |= {key: value for key, variables in _SSH.items() if (value := self._text(*variables))}
        if checking := self._text(*_CHECKING).lower():
            ssh["host_key_checking"] = "accept_new" if checking in ("false", "no", "off", "0") else "strict"
        host = {
            "name": name or self.machine_name(),
            "address": self._text(*_ADDRESS) or self.name,
            "node_ip": self._text("machinist_node_ip"),
            "ssh": ssh,
        }
        # Here a mistake can be named by its inventory host; later it would be an index that the user never wrote.
        _HOST.given(host, f"hostvars[{self.name!r}]")
        return host

    def passwords(self) -> dict[str, str]:
        return {key: value for key, variables in _PASSWORDS.items() if (value := self._text(*variables))}

    def _text(self, *names: str) -> str:
        for name in names:
            if name in self._variables:
                try:
                    value = self._variables[name]
                except AnsibleError as error:
                    raise InvalidInput(self._field(name), f"cannot be worked out: {error}") from None
                if not is_empty(value):
                    return str(value)
        return ""

    def _field(self, variable: str) -> str:
        return f"hostvars[{self.name!r}].{variable}"


def resolve_hosts(arguments: Mapping[str, Any], inventory: Inventory) -> dict[str, Any]:
    """A module's arguments with `cluster` and `credentials` filled in. What is malformed is left for it to name."""
    cluster = _as_mapping(arguments.get("cluster"))
    pools = cluster.get("pools")
    if "cluster" not in arguments and arguments.get("hosts_from"):
        return _resolve_groups(arguments, inventory)
    if not isinstance(pools, list) or not any(_group_of(pool) or _named_in(pool) for pool in pools):
        return dict(arguments)
    # Kubespray's kube_node has the control planes too, if they run workloads.
    servers = {name for pool in pools if _is_of_servers(pool) for name in inventory.groups.get(_group_of(pool), ())}
    resolved, used = [], dict[str, InventoryHost]()
    for index, pool in enumerate(pools):
        said = _said(cluster.get("ssh"), pool.get("ssh")) if isinstance(pool, Mapping) else set()
        if group := _group_of(pool):
            field = f"pools[{index}].hosts_from"
            if pool.get("hosts"):
                raise InvalidInput(field, "stands beside hosts.", hint="Give one of them, or make two pools.")
            members = inventory.members(group, field)
            members = {name: host for name, host in members.items() if _is_of_servers(pool) or host.name not in servers}
            pool = {**pool, "hosts": [host.declared(said) for host in members.values()]}
            used |= members
        elif named := _named_in(pool):
            pool = {**pool, "hosts": list(pool["hosts"])}
            for position, entry in named.items():
                host = inventory.host(str(entry["inventory_host"]), f"pools[{index}].hosts[{position}].inventory_host")
                pool["hosts"][position] = merge(host.declared(said, str(entry.get("name") or "")), entry)
                used[pool["hosts"][position]["name"]] = host
        resolved.append(pool)
    credentials = _with_passwords(arguments.get("credentials"), used)
    return {**arguments, "cluster": {**cluster, "pools": resolved}, "credentials": credentials}


def _resolve_groups(arguments: Mapping[str, Any], inventory: Inventory) -> dict[str, Any]:
    """For cluster_discover, which has no declaration yet."""
    groups, said = arguments["hosts_from"], _said(arguments.get("ssh"))
    groups = groups if isinstance(groups, list) else str(groups).split(",")
    members = {name: host for group in groups for name, host in inventory.members(group.strip(), "hosts_from").items()}
    hosts = [{**host.declared(said), "inventory_host": host.name} for host in members.values()]
    credentials = _with_passwords(arguments.get("credentials"), members)
    return {**arguments, "hosts": [*(arguments.get("hosts") or ()), *hosts], "credentials": credentials}


def _said(*sections: Any) -> set[str]:
    return {key for ssh in sections if isinstance(ssh, Mapping) for key in ssh if not is_empty(ssh[key])}


def _is_of_servers(pool: Any) -> bool:
    return isinstance(pool, Mapping) and str(pool.get("role")).strip().lower().replace("-", "_") == Role.CONTROL_PLANE


def _named_in(pool: Any) -> dict[int, Mapping[str, Any]]:
    hosts = pool.get("hosts") if isinstance(pool, Mapping) else None
    entries = enumerate(hosts if isinstance(hosts, list) else ())
    return {index: host for index, host in entries if isinstance(host, Mapping) and host.get("inventory_host")}


def _group_of(pool: Any) -> str:
    group = pool.get("hosts_from") if isinstance(pool, Mapping) else None
    return str(group).strip() if isinstance(group, str | int) else ""


def _as_mapping(cluster: Any) -> Mapping[str, Any]:
    if isinstance(cluster, str) and ("hosts_from" in cluster or "inventory_host" in cluster):
        cluster = as_data(cluster)
    return cluster if isinstance(cluster, Mapping) else {}


@functools.cache
def _ansible_defaults(arguments: tuple[str, ...]) -> dict[str, str]:
    """What ansible.cfg, the environment and the command line tell Ansible's ssh connection."""
    connection_loader.get("ssh", class_only=True)  # Loading it makes its options known.

    def option(name: str) -> Any:
        return constants.config.get_config_value(name, plugin_type="connection", plugin_name="ssh")

    defaults: dict[str, str] = {}
    for name in arguments:
        defaults |= ssh_settings(option(name) or "", f"Ansible's {name}")
    named = {"user": "remote_user", "port": "port", "private_key_file": "private_key_file"}
    defaults |= {key: str(value) for key, name in named.items() if (value := option(name))}
    return defaults | ({} if option("host_key_checking") else {"host_key_checking": "accept_new"})


def _with_passwords(credentials: Any, hosts: Mapping[str, InventoryHost]) -> Any:
    """Those that the user gave for a host win over the inventory's."""
    passwords = {name: found for name, host in hosts.items() if (found := host.passwords())}
    if not passwords or not isinstance(credentials, Mapping | None):
        return credentials
    credentials = credentials or {}
    try:
        given = credentials.get("hosts") or json.loads(os.environ.get("MACHINIST_HOSTS") or "{}")
        merged = {name: {**found, **given.get(name, {})} for name, found in passwords.items()}
    except (ValueError, TypeError, AttributeError):
        return credentials
    return {**credentials, "hosts": {**given, **merged}}
