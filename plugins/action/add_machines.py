"""Adds many hosts to the running playbook's inventory in one task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._base.errors import MachinistError
from ..module_utils._commands.options import Options
from ..plugin_utils._hosts_from import Inventory
from ..plugin_utils._placing import by_inventory_name

OPTIONS: Options = {"hosts": {"type": "list", "elements": "dict", "required": True}}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        hosts = self.validate_argument_spec(OPTIONS)[1]["hosts"]
        if self._task.loop or any(host.keys() != {"name", "hosts_from", "groups", "vars"} for host in hosts):
            raise AnsibleActionFail("hosts: give all the hosts that machine_inventory returned, without a loop.")
        inventory = Inventory.of_task(task_vars or {})
        try:
            placed = by_inventory_name(hosts, inventory)
        except MachinistError as error:
            raise AnsibleActionFail(str(error)) from None
        members = {group: set(names) for group, names in inventory.groups.items()}

        def is_there(name: str, host: Mapping[str, Any]) -> bool:
            if not all(name in members.get(group, ()) for group in host["groups"]):
                return False
            variables = inventory.variables(name)
            return all(variables.get(key) == value for key, value in host["vars"].items())

        new = {name: host for name, host in placed.items() if not is_there(name, host)}
        return {"changed": False, "added": len(new), **self._add(new)}

    def _add(self, hosts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        if add_host := getattr(self, "add_host", None):
            for name, host in hosts.items():
                add_host(host_name=name, parent_group_names=host["groups"], host_vars=host["vars"])
            return {}
        if not hosts:
            return {}
        # Older releases of ansible-core take one host from each result of a loop, so answer as a loop would.
        self._task.loop, self._task.changed_when = ["machines"], [False]
        return {
            "results": [
                {
                    "_ansible_item_label": name,
                    "add_host": {"host_name": name, "groups": host["groups"], "host_vars": host["vars"]},
                }
                for name, host in hosts.items()
            ]
        }
