#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_bootstrap
short_description: Make machines nodes
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Takes each machine as it comes up, prepares it and runs kubeadm. The first control plane starts the cluster, the
    others join one at a time, and workers side by side. A run that was cut off is picked up where it stopped.
  - On existing nodes it applies what can change in place, such as labels, registries, settings and certificates. It
    also installs and prunes the add-ons.
options:
  create:
    description:
      - Machines to create or start first, as M(machinist.k8s.machine_create) does with these O(names). The cluster is
        then read once for both steps.
    type: list
    elements: str
    default: []
  end_run:
    description:
      - This is the last task of the run O(run_id), and releases the cluster's Lease. That saves the task
        M(machinist.k8s.cluster_lease) and its login.
    type: bool
    default: false
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Bootstrap every machine
  machinist.k8s.node_bootstrap:
    cluster: "{{ machinist_cluster }}"

- name: Create a worker and make it a node
  machinist.k8s.node_bootstrap:
    cluster: "{{ machinist_cluster }}"
    create: [shop-work-3]
    names: [shop-work-3]
"""

RETURN = r"""
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
steps:
  description: What was done, or in check mode would be.
    Each has C(action), C(machine), C(pool), C(reason), C(changes) and C(successor).
  returned: success
  type: list
  elements: dict
timings:
  description: The seconds that each phase took, by machine.
  returned: success
  type: dict
table:
  description: The timings as lines of text.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.node_bootstrap import node_bootstrap
from ..module_utils._commands.options import CLUSTER, NAMES, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **RUN_ID,
    "create": {"type": "list", "elements": "str", "default": []},
    "end_run": {"type": "bool", "default": False},
}


MODULE = Module(node_bootstrap, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
