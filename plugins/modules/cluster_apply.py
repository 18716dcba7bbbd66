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
options:
  inventory:
    description: Whether to return RV(inventory).
    type: bool
    default: true
  pauses:
    description:
      - The points at which you have tasks of your own. The run goes as far as it can, and returns RV(paused).
      - The Lease stays this run's for C(timeouts.tasks). A run without these points leaves such machines alone.
    type: list
    elements: str
    choices: [before_drain, after_drain, before_release, after_join, after_remove]
    default: []
  approved:
    description: To go on after a pause, RV(approved) of the paused task. It stands for O(confirm), and no more runs.
    type: list
    elements: str
  passed:
    description: The C(id) of each item of RV(paused) whose tasks have run.
    type: list
    elements: str
    default: []
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
  - machinist.k8s.cluster.forget
"""

EXAMPLES = r"""
- name: Make the world equal the declaration
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"

- name: Stop before a node is drained
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"
    pauses: [before_drain]
  register: run

- name: Go on, once those nodes have left the load balancer
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"
    pauses: [before_drain]
    run_id: "{{ run.run_id }}"
    approved: "{{ run.approved }}"
    passed: "{{ run.paused | map(attribute='id') }}"
  when: run.paused | length > 0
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
  description: For O(run_id), after a pause.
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
paused:
  description: The C(id), C(point) and C(machine) of each pause that the run has come to. Empty if it is over.
  returned: success
  type: list
  elements: dict
approved:
  description: At a pause, the IDs of the operations that were approved.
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
from ..module_utils._module import Module
from ..module_utils._options import CLUSTER, CONFIRM, FORGET, RUN_ID, Options
from ..module_utils._plan.operation import Pause

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    **CONFIRM,
    **FORGET,
    "inventory": {"type": "bool", "default": True},
    "pauses": {"type": "list", "elements": "str", "choices": list(map(str, Pause)), "default": []},
    "approved": {"type": "list", "elements": "str"},
    "passed": {"type": "list", "elements": "str", "default": [], "no_log": False},
}

MODULE = Module(cluster_apply, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
