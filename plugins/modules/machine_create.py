#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_create
short_description: Make the declared machines exist and be on
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Creates the machines that pools lack, side by side, and starts those that are off. A given host is claimed.
  - It never deletes or replaces a machine. It resizes those with C(bootstrap=none) where the backend can, and warns
    of all other differences.
options:
  wait:
    description: Wait until the backend shows the machines as running, with an address. With V(false), return once
      it has accepted them. To wait for SSH, use M(machinist.k8s.bootstrap_check).
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Create every machine
  machinist.k8s.machine_create:
    cluster: "{{ machinist_cluster }}"

- name: Start one, and go on at once
  machinist.k8s.machine_create:
    cluster: "{{ machinist_cluster }}"
    names: [shop-work-3]
    wait: false
"""

RETURN = r"""
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
machines:
  description: The machines, as M(machinist.k8s.machine_info) describes them.
  returned: success
  type: list
  elements: dict
steps:
  description: What was done, or in check mode would be.
    Each has C(action), C(machine), C(pool), C(reason), C(changes) and C(successor).
  returned: success
  type: list
  elements: dict
table:
  description: The steps as lines of text.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.machine_create import machine_create
from ..module_utils._module import Module
from ..module_utils._options import CLUSTER, NAMES, RUN_ID, Options

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **RUN_ID,
    "wait": {"type": "bool", "default": True},
}


MODULE = Module(machine_create, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
