"""Filling each pool that has `hosts_from` with the hosts of that inventory group."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from ansible import constants, context
from ansible.errors import AnsibleError

from ..module_utils._errors import InvalidInput
from ..module_utils._model.fields import Section, is_empty, nearest
from ..module_utils._model.spec import MAX_MACHINES, Host
from ..module_utils._model.values import DNS_LABEL
from ._ssh_arguments import ssh_settings

# Of two spellings, the one that Ansible prefers comes first.
_ADDRESS = ("ansible_ssh_host", "ansible_host")
_SSH = {
    "user": ("ansible_ssh_user", "ansible_user"),
    "port": ("ansible_ssh_port", "ansible_port"),
    "private_key_file": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
}
_ARGUMENTS = ("ansible_ssh_extra_args", "ansible_ssh_common_args", "ansible_ssh_args")
_CHECKING = ("ansible_ssh_host_key_checking", "ansible_host_key_checking")
_PASSWORDS = {
    "ssh_password": ("ansible_ssh_password", "ansible_ssh_pass", "ansible_password"),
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

    def declared(self, fallback: Mapping[str, str]) -> dict[str, Any]:
        """An item of a pool's `hosts`."""
        connection = self._text("ansible_connection")
        if connection.rpartition(".")[2] not in _SSH_CONNECTIONS:
            hint = "Take the host out of the group, or give it an SSH connection."
            raise InvalidInput(self._field("ansible_connection"), f"is {connection}, and we log in by SSH.", hint=hint)
        ssh = dict(fallback)
        for variable in _ARGUMENTS:
            ssh |= ssh_settings(self._text(variable), self._field(variable))
        ssh |= {key: value for key, variables in _SSH.items() if (value := self._text(*variables))}
        if checking := self._text(*_CHECKING).lower():
            ssh["host_key_checking"] = "accept_new" if checking in ("false", "no", "off", "0") else "strict"
        host = {
            "name": self.machine_name(),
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
    if not isinstance(pools, list) or not any(map(_group_of, pools)):
        return dict(arguments)
    resolved = []
    passwords: dict[str, dict[str, str]] = {}
    for index, pool in enumerate(pools):
        if group := _group_of(pool):
            field = f"pools[{index}].hosts_from"
            if pool.get("hosts"):
                raise InvalidInput(field, "stands beside hosts.", hint="Give one of them, or make two pools.")
            members = inventory.members(group, field)
            fallback = _ansible_defaults(cluster.get("ssh"), pool.get("ssh"))
            pool = {**pool, "hosts": [host.declared(fallback) for host in members.values()]}
            passwords |= {name: found for name, host in members.items() if (found := host.passwords())}
        resolved.append(pool)
    credentials = _with_passwords(arguments.get("credentials"), passwords)
    return {**arguments, "cluster": {**cluster, "pools": resolved}, "credentials": credentials}


def _group_of(pool: Any) -> str:
    group = pool.get("hosts_from") if isinstance(pool, Mapping) else None
    return str(group).strip() if isinstance(group, str | int) else ""


def _as_mapping(cluster: Any) -> Mapping[str, Any]:
    if isinstance(cluster, str) and "hosts_from" in cluster:
        with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError):
            cluster = next(filter(None, yaml.safe_load_all(str(cluster))), None)
        if isinstance(cluster, Mapping):
            cluster = cluster.get("machinist_cluster", cluster)
    return cluster if isinstance(cluster, Mapping) else {}


def _ansible_defaults(*sections: Any) -> dict[str, str]:
    """What ansible.cfg and the command line say, as far as the declaration is silent."""
    said = {key for ssh in sections if isinstance(ssh, Mapping) for key in ssh if not is_empty(ssh[key])}
    defaults = {
        "user": context.CLIARGS.get("remote_user"),
        "private_key_file": context.CLIARGS.get("private_key_file"),
        "host_key_checking": "" if constants.config.get_config_value("HOST_KEY_CHECKING") else "accept_new",
    }
    return {key: str(value) for key, value in defaults.items() if value and key not in said}


def _with_passwords(credentials: Any, passwords: Mapping[str, Mapping[str, str]]) -> Any:
    """Those that the user gave for a host win over the inventory's."""
    if not passwords or not isinstance(credentials, Mapping | None):
        return credentials
    credentials = credentials or {}
    try:
        given = credentials.get("hosts") or json.loads(os.environ.get("MACHINIST_HOSTS") or "{}")
        merged = {name: {**found, **given.get(name, {})} for name, found in passwords.items()}
    except (ValueError, TypeError, AttributeError):
        return credentials
    return {**credentials, "hosts": {**given, **merged}}
