#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_remove
short_description: Take machines out of the cluster and destroy them
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Drains the node, moves etcd's leadership away, removes its member, destroys or resets the machine, and deletes
    the Node. A step that would lose quorum is refused. A drain that fails keeps the machine and undoes our cordon.
  - Without O(names), it removes the machines that the declaration no longer has room for, and finishes removals
    that were cut off.
options:
  only_surplus:
    description: Pass over those of O(names) that the declaration still needs.
    type: bool
    default: false
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
  - machinist.k8s.cluster.forget
"""

EXAMPLES = r"""
- name: Shrink pools to their counts
  machinist.k8s.node_remove:
    cluster: "{{ machinist_cluster }}"

- name: Remove one control plane
  machinist.k8s.node_remove:
    cluster: "{{ machinist_cluster }}"
    names: [shop-cp-0]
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
removed:
  description: The names of the machines that were removed.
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

from ..module_utils._commands.node_remove import node_remove
from ..module_utils._commands.options import CLUSTER, CONFIRM, FORGET, NAMES, PAUSES, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **PAUSES,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
    **FORGET,
    "only_surplus": {"type": "bool", "default": False},
}


MODULE = Module(node_remove, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
