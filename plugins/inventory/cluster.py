# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: cluster
short_description: The machines of a declared cluster
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Lists the machines, with the variables that Ansible's SSH connection needs to reach them and the
    variable C(machinist_machine). It changes nothing. A machine that is off is listed, and is unreachable.
  - Groups are C(machinist), C(cluster_NAME), C(pool_NAME), C(role_NAME) and C(backend_NAME).
  - The name of its file must end in C(machinist.yml) or C(machinist.yaml).
options:
  plugin:
    description: Marks the file as one for this plugin.
    type: str
    required: true
    choices: [machinist.k8s.cluster]
  cluster:
    description: The declaration. Give this or O(file). It may use Jinja with extra variables and lookups.
    type: raw
  file:
    description:
      - A file of variables that has C(machinist_cluster), and perhaps C(machinist_credentials). It may be encrypted.
      - A relative path starts at the inventory file. Jinja in it sees its own variables and extra variables.
    type: str
  name:
    description: A name in place of the declaration's, where one declaration serves several clusters.
    type: str
  credentials:
    description: Secrets, as for M(machinist.k8s.cluster_plan). Each falls back to its environment variable.
    type: raw
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
"""

EXAMPLES = r"""
# shop.machinist.yml
plugin: machinist.k8s.cluster
file: shop.yml
keyed_groups:
  - key: machinist_machine.labels.tier
    prefix: tier
cache: true
cache_plugin: ansible.builtin.jsonfile
cache_connection: ~/.cache/ansible-inventory
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.inventory.helpers import get_group_vars
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable, Constructable
from ansible.template import Templar
from ansible.utils.vars import combine_vars
from ansible.vars.plugins import get_vars_from_inventory_sources

from ..module_utils._base.call import ModuleCall
from ..module_utils._base.errors import InvalidInput, MachinistError
from ..module_utils._base.progress import Progress
from ..module_utils._commands.machine_inventory import machine_inventory
from ..module_utils._model.digest import digest
from ..module_utils._model.fields import require_mapping
from ..plugin_utils._hosts_from import Inventory, resolve_hosts
from ..plugin_utils._placing import by_inventory_name

CACHE_FORMAT = 2


class InventoryModule(BaseInventoryPlugin, Constructable, Cacheable):
    NAME = "machinist.k8s.cluster"
    inventory: Any
    loader: Any

    def verify_file(self, path: str | bytes) -> bool:
        return bool(super().verify_file(path)) and str(path).endswith(("machinist.yml", "machinist.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        groups = {name: [host.name for host in group.get_hosts()] for name, group in inventory.groups.items()}
        earlier = Inventory(groups, self._variables_of)
        progress = Progress()
        try:
            arguments = resolve_hosts(self._arguments(Path(path)), earlier)
            hosts = by_inventory_name(self._hosts(ModuleCall(arguments, progress=progress), path, cache), earlier)
        except MachinistError as error:
            raise AnsibleParserError(progress.mask(str(error))) from None
        for name, host in hosts.items():
            self._add(name, host)

    def _arguments(self, path: Path) -> dict[str, Any]:
        cluster, file, variables = self.get_option("cluster"), self.get_option("file"), dict(self._vars or {})
        if bool(cluster) == bool(file):
            raise InvalidInput(str(path), "needs either cluster or file.")
        if file:
            file = path.parent / Path(self._templar(variables).template(file)).expanduser()
            own = self.loader.load_from_file(str(file), cache="none", trusted_as_template=True)
            if not (isinstance(own, Mapping) and "machinist_cluster" in own):
                raise InvalidInput("file", f"{file} has no key machinist_cluster.")
            # Not that of the extra variables, or every source of this plugin would list the one cluster.
            cluster, variables = own["machinist_cluster"], {**own, **variables}
        credentials = self.get_option("credentials") or variables.get("machinist_credentials")
        given = {"cluster": cluster, "credentials": credentials, "name": self.get_option("name")}
        arguments = dict(self._templar(variables).template(given))
        if name := arguments.pop("name"):
            arguments["cluster"] = {**require_mapping(arguments["cluster"], "cluster"), "name": name}
        return arguments

    def _hosts(self, task: ModuleCall, path: str, may_read_cache: bool) -> list[Mapping[str, Any]]:
        key, caches = self.get_cache_key(path), self.get_option("cache")
        stamp = {"format": CACHE_FORMAT, "declaration": digest(repr(task.params["cluster"]), 32)}
        cached = self.cache.get(key) if caches and may_read_cache else None
        if cached and cached.get("stamp") == stamp:
            return list(cached["hosts"])
        outcome = machine_inventory(task)
        for warning in outcome.warnings:
            self.display.warning(task.progress.mask(warning))
        if caches:
            self.cache[key] = {"stamp": stamp, "hosts": outcome.results["hosts"]}
        return list(outcome.results["hosts"])

    def _add(self, name: str, host: Mapping[str, Any]) -> None:
        for group in host["groups"]:
            self.inventory.add_host(name, self.inventory.add_group(group))
        for key, value in host["vars"].items():
            self.inventory.set_variable(name, key, value)
        strict, variables = self.get_option("strict"), self.inventory.get_host(name).get_vars()
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)

    def _variables_of(self, name: str) -> Mapping[str, Any]:
        """Those that the sources before this one give, with their group_vars and host_vars."""
        host, sources = self.inventory.get_host(name), self.inventory.processed_sources
        groups = sorted(
            {self.inventory.groups["all"], *host.get_groups()},
            key=lambda group: (group.name != "all", group.depth, group.priority, group.name),
        )
        variables = get_group_vars(groups)
        for layer in (
            get_vars_from_inventory_sources(self.loader, sources, groups, "all"),
            host.get_vars(),
            get_vars_from_inventory_sources(self.loader, sources, [host], "all"),
            self._vars,
        ):
            variables = combine_vars(variables, layer)
        return _Templated(variables, self._templar(variables))

    def _templar(self, variables: dict[str, Any]) -> Templar:
        return Templar(loader=self.loader, variables=variables)


class _Templated(Mapping[str, Any]):
    """Templates only what is read, as the rest may need facts."""

    def __init__(self, variables: Mapping[str, Any], templar: Templar) -> None:
        self._variables, self._templar = variables, templar

    def __getitem__(self, key: str) -> Any:
        return self._templar.template(self._variables[key])

    def __contains__(self, key: object) -> bool:
        return key in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
