#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_apply
short_description: Make the world equal a declaration
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Plans as M(machinist.k8s.cluster_plan) does, and runs that plan. It may do less than was approved, never more.
  - If the control planes are off, it starts them and then plans the rest, which needs an approval of its own.
  - It writes the declared C(kubeconfig), and fails, after doing what it can, if something is left that it cannot mend.
  - With O(names) or O(pools) it takes the steps of those machines and what they depend on, such as the control planes'
    upgrade before a worker's. What is wrong with other machines is then a warning.
options:
  inventory:
    description: Whether to return RV(inventory).
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.deep
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
  - machinist.k8s.cluster.forget
"""

EXAMPLES = r"""
- name: A cluster in virtual machines on this computer
  machinist.k8s.cluster_apply:
    cluster:
      name: shop
      kubernetes_version: "1.34.3"
      backend: qemu
      qemu: {internet: true}
      kubeconfig: shop.kubeconfig
      pools:
        - {name: cp, role: control_plane, cpus: 2, memory: 4GiB}
        - {name: work, count: 3, cpus: 4, memory: 8GiB, labels: {tier: web}}

- name: A cluster on hosts that you have
  machinist.k8s.cluster_apply:
    cluster:
      name: rack
      kubernetes_version: "1.34.3"
      backend: ssh
      ssh: {user: ubuntu}
      pools:
        - {name: cp, role: control_plane, hosts: [{name: cp-a, address: cp-a.example}]}
        - {name: work, hosts: [work-a.example, work-b.example], rollout: {max_unavailable: 2}}

- name: Try a change on one machine first
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"
    names: [shop-work-0]
"""

RETURN = r"""
paused:
  description: With O(pauses), those that the run has come to; see M(machinist.k8s.cluster_resume).
  returned: success
  type: list
  elements: dict
resume:
  description: What M(machinist.k8s.cluster_resume) needs to go on. Null when the run is over.
  returned: success
  type: dict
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
  description: The run's ID.
  returned: success
  type: str
inventory:
  description: With O(inventory), what M(machinist.k8s.machine_inventory) would return after the run. Null at a pause.
  returned: success
  type: dict
tasks:
  description: As M(machinist.k8s.cluster_plan) returns it.
  returned: success
  type: dict
timings:
  description: The seconds that each phase took, by machine.
  returned: success
  type: dict
timing_table:
  description: The timings as lines of text.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase), C(outcome) and C(message) of each operation that failed or could not be tried.
  returned: when one did
  type: list
  elements: dict
"""

from ..module_utils._commands.cluster_apply import cluster_apply
from ..module_utils._commands.options import CLUSTER, CONFIRM, DEEP, FORGET, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **POOLS,
    **DEEP,
    **PAUSES,
    **RUN_ID,
    **CONFIRM,
    **FORGET,
    "inventory": {"type": "bool", "default": True},
}

MODULE = Module(cluster_apply, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
