#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_inventory
short_description: List a cluster's machines as inventory hosts
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Returns the groups and connection variables that the inventory plugin P(machinist.k8s.cluster#inventory) would
    give, for M(machinist.k8s.add_machines). It changes nothing.
extends_documentation_fragment:
  - machinist.k8s.cluster
"""

EXAMPLES = r"""
- name: List the machines
  machinist.k8s.machine_inventory:
    cluster: "{{ machinist_cluster }}"
  register: listed
"""

RETURN = r"""
hosts:
  description: Each has C(name), C(groups), C(vars), and C(hosts_from), the inventory group that it came from, if any.
  returned: success
  type: list
  elements: dict
left_out:
  description: Why there is no way to a machine, by its name. It is among RV(hosts) too, and is unreachable there.
  returned: success
  type: dict
"""

from ..module_utils._commands.machine_inventory import machine_inventory
from ..module_utils._commands.options import CLUSTER, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {**CLUSTER}


MODULE = Module(machine_inventory, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
