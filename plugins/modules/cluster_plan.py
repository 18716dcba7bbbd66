#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_plan
short_description: Say what differs between a declaration and the world
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Lists the machines, Nodes and etcd members, and returns the steps that provision or teardown would take. It
    changes no machine and no Node.
  - While a cluster may exist but does not answer, the plan is RV(partial), and goes only as far as waking it.
options:
  state:
    description: V(absent) plans a teardown.
    type: str
    choices: [present, absent]
    default: present
  wait:
    description: Wait for a control plane that is booting, instead of returning a partial plan.
    type: bool
    default: false
  begin:
    description: Begin a run. If the plan has steps, take the cluster's Lease for RV(run_id), and fail unless
      O(confirm) gives the approval that they need. Ignored in check mode.
    type: bool
    default: false
  pauses:
    description: Those that the run will have, as they are part of its digest. See M(machinist.k8s.cluster_resume).
    type: list
    elements: str
    choices: [before_drain, after_drain, before_release, after_join, after_remove]
    default: []
  inventory:
    description: Whether O(begin) also returns RV(inventory).
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.deep
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
  - machinist.k8s.cluster.forget
"""

EXAMPLES = r"""
- name: See what would change
  machinist.k8s.cluster_plan:
    cluster: "{{ machinist_cluster }}"
  register: plan

- name: See what a teardown would destroy
  machinist.k8s.cluster_plan:
    cluster: "{{ machinist_cluster }}"
    state: absent
"""

RETURN = r"""
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
steps:
  description: What would be done, in order.
    Each has C(action), C(machine), C(pool), C(reason), C(changes) and C(successor).
  returned: success
  type: list
  elements: dict
table:
  description: The steps as lines of text.
  returned: success
  type: list
  elements: str
digest:
  description: The value for O(confirm) that approves this plan alone.
  returned: success
  type: str
needs_confirmation:
  description: Why O(confirm) is needed; empty if it is not.
  returned: success
  type: list
  elements: str
orphans:
  description: Nodes of ours whose machines cannot be found or reached.
  returned: success
  type: list
  elements: str
problems:
  description: What is wrong with the cluster and beyond this plan, such as a Node that is not Ready.
  returned: success
  type: list
  elements: str
summary:
  description: All that a person needs to approve it, as lines of text. For a settled cluster it is one line.
  returned: success
  type: list
  elements: str
partial:
  description: Whether the rest of the plan can be known only once the API answers.
  returned: success
  type: bool
name:
  description: The cluster's name.
  returned: success
  type: str
run_id:
  description: For the O(run_id) of the tasks that carry out the plan.
  returned: success
  type: str
inventory:
  description: With O(begin), what M(machinist.k8s.machine_inventory) would return. Null if the run will change it.
  returned: success
  type: dict
tasks:
  description: What a playbook that does not use M(machinist.k8s.cluster_apply) must call. C(remove_first), C(start),
    C(create), C(create_later) and C(remove) are lists of machines;
    C(upgrade), C(bootstrap) and C(kubeconfig) are booleans.
  returned: success
  type: dict
"""

from ..module_utils._commands.cluster_plan import cluster_plan
from ..module_utils._commands.options import CLUSTER, CONFIRM, DEEP, FORGET, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **POOLS,
    **DEEP,
    **RUN_ID,
    **CONFIRM,
    **FORGET,
    **PAUSES,
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "wait": {"type": "bool", "default": False},
    "begin": {"type": "bool", "default": False},
    "inventory": {"type": "bool", "default": True},
}


MODULE = Module(cluster_plan, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
