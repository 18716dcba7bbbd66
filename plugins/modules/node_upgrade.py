#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_upgrade
short_description: Bring existing machines to their pool's version, size and image
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Updates control planes one by one, then workers in batches, in place or by replacement as each pool's C(rollout)
    says. Version skew is checked first.
  - The first failure stops the rollout and leaves no cordon of ours. A rerun skips finished nodes.
options:
  pools:
    description: Only these pools, as a canary. Control planes always come first.
    type: list
    elements: str
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Upgrade the control planes and one pool
  machinist.k8s.node_upgrade:
    cluster: "{{ machinist_cluster }}"
    pools: [canary]

- name: Roll out a new image
  machinist.k8s.node_upgrade:
    cluster: "{{ machinist_cluster }}"
    confirm: shop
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
upgraded:
  description: The machines that were changed in place.
  returned: success
  type: list
  elements: str
replaced:
  description: The machines that were replaced.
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
kubeconfig_may_be_stale:
  description: Whether control planes changed, so that the declared kubeconfig should be fetched again.
  returned: success
  type: bool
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

from ..module_utils._commands.node_upgrade import node_upgrade
from ..module_utils._commands.options import CLUSTER, CONFIRM, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **PAUSES,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
    **POOLS,
}


MODULE = Module(node_upgrade, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
