#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_resume
short_description: Go on with a run that has paused for your tasks
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Goes on with what a module with the option C(pauses) began, until the next pauses or the end. It plans again, and
    runs only operations that were approved at the start.
  - During a pause the Lease stays the run's for C(timeouts.tasks). To give up, release it with
    M(machinist.k8s.cluster_lease) and C(resume.options.run_id); the next run with those pauses goes on from there.
  - The roles do all this for C(machinist_tasks).
options:
  resume:
    description: The result C(resume) of the task that paused.
    type: dict
    required: true
  passed:
    description: The C(id) of each item of C(paused) whose tasks have run. The others come again.
    type: list
    elements: str
    required: true
extends_documentation_fragment:
  - machinist.k8s.cluster
"""

EXAMPLES = r"""
- name: Stop before a node is drained
  machinist.k8s.node_remove:
    cluster: "{{ machinist_cluster }}"
    names: [shop-work-2]
    pauses: [before_drain]
  register: run

- name: Go on, once it has left the load balancer
  machinist.k8s.cluster_resume:
    cluster: "{{ machinist_cluster }}"
    resume: "{{ run.resume }}"
    passed: "{{ run.paused | map(attribute='id') }}"
  when: run.resume is not none
"""

RETURN = r"""
paused:
  description:
    - The pauses that the run has come to, each with its C(id) and C(point), and the machine's C(name), C(pool),
      C(role), C(address) and C(host), which is its name in the inventory.
    - The other results are those of the module that began the run, for this part of it.
  returned: success
  type: list
  elements: dict
paused_hosts:
  description: Those machines that exist, for M(machinist.k8s.add_machines).
  returned: at a pause
  type: list
  elements: dict
resume:
  description: For the next task of this module. Null when the run is over.
  returned: success
  type: dict
"""

from ..module_utils._commands.cluster_resume import cluster_resume
from ..module_utils._commands.options import CLUSTER, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    "resume": {"type": "dict", "required": True},
    "passed": {"type": "list", "elements": "str", "required": True, "no_log": False},
}

MODULE = Module(cluster_resume, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
