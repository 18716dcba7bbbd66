#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_reboot
short_description: Restart nodes in turn, drained and within etcd's quorum
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Control planes go one by one, and then each pool's workers, C(rollout.max_unavailable) at a time. The first failure
    stops it.
  - After a failure or a kill, the same options within a day go on where it stopped, and restart no node twice.
  - After a run that has ended well they begin anew. Only with O(only_if_required) does a second run change nothing.
options:
  only_if_required:
    description: Only nodes that have C(/run/reboot-required) or a kernel newer than their boot, or whose
      C(dnf needs-restarting) says so.
    type: bool
    default: false
  update_packages:
    description:
      - Install the system's updates on each drained node first. kubeadm, the kubelet and kubectl stay as they are.
      - With O(only_if_required), every node is drained and updated, and restarts if it then asks for it.
    type: bool
    default: false
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Restart the nodes that ask for it
  machinist.k8s.node_reboot:
    cluster: "{{ machinist_cluster }}"
    only_if_required: true

- name: Update and restart one pool
  machinist.k8s.node_reboot:
    cluster: "{{ machinist_cluster }}"
    pools: [work]
    update_packages: true
"""

RETURN = r"""
serviced:
  description: The nodes that were taken out of service for it.
  returned: success
  type: list
  elements: str
paused:
  description: With O(pauses), those that the run has come to; see M(machinist.k8s.cluster_resume).
  returned: success
  type: list
  elements: dict
resume:
  description: What M(machinist.k8s.cluster_resume) needs to go on. Null when the run is over.
  returned: success
  type: dict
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
summary:
  description: The plan as lines for a person who approves it, with what is lost, where it acts and its digest.
  returned: success
  type: list
  elements: str
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
digest:
  description: The value for O(confirm) that approves this plan alone.
  returned: success
  type: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.node_reboot import node_reboot
from ..module_utils._commands.options import CLUSTER, CONFIRM, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **POOLS,
    **PAUSES,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
    "only_if_required": {"type": "bool", "default": False},
    "update_packages": {"type": "bool", "default": False},
}


MODULE = Module(node_reboot, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
