#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_remediate
short_description: Repair unhealthy machines
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Judges each machine by its backend's state, its Node's conditions and their age. Then it switches on, restarts
    and replaces, as far as the pool's C(remediation) allows. It also answers evacuations.
  - Above C(limits.max_unhealthy) it repairs nothing and fails. While the API cannot be read it deletes nothing.
  - The plan lists every repair that may follow. A later one runs only if the earlier was carried out and did not help.
    It needs no O(confirm); a digest there holds it to that plan.
  - It deletes at most C(limits.max_delete) machines, and none that holds a local volume. It leaves alone a Node that
    somebody has cordoned or annotated with C(cluster.x-k8s.io/skip-remediation).
  - It fails, after doing what it can, if an unhealthy machine is left unrepaired.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Repair what is broken
  machinist.k8s.node_remediate:
    cluster: "{{ machinist_cluster }}"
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
digest:
  description: The value for O(confirm) that approves this plan alone.
  returned: success
  type: str
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
repaired:
  description: The machines that were worked on.
  returned: success
  type: list
  elements: str
table:
  description: The steps as lines of text.
  returned: success
  type: list
  elements: str
steps:
  description: What was done, or in check mode would be.
    Each has C(action), C(machine), C(pool), C(reason), C(changes) and C(successor).
  returned: success
  type: list
  elements: dict
kubeconfig_may_be_stale:
  description: Whether control planes changed, so that the declared kubeconfig should be fetched again.
  returned: success
  type: bool
needs_confirmation:
  description: Why the plan needs O(confirm); empty if it does not.
  returned: success
  type: list
  elements: str
summary:
  description: The plan as lines for a person who approves it, with what is lost, where it acts and its digest.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.node_remediate import node_remediate
from ..module_utils._commands.options import CLUSTER, CONFIRM, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **POOLS,
    **PAUSES,
    **RUN_ID,
    **CONFIRM,
}


MODULE = Module(node_remediate, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
