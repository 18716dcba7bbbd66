#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_adopt
short_description: Take over a cluster that kubeadm or Kubespray has built, or give it up
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Proves that each declared host is the Node of that name, and writes our marks and nothing else. Nothing restarts.
  - The declaration must say what the cluster has. M(machinist.k8s.cluster_discover) writes such a one.
  - The plan names what limits us in this cluster. docs/adoption.md has those limits, and what is refused.
  - Run it again for hosts that have joined by other means since.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
options:
  state:
    description: V(released) takes our marks off an adopted cluster, and leaves it running.
    type: str
    choices: [adopted, released]
    default: adopted
"""

EXAMPLES = r"""
- name: Adopt
  machinist.k8s.cluster_adopt:
    cluster: "{{ machinist_cluster }}"
    confirm: shop
"""

RETURN = r"""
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

from ..module_utils._commands.cluster_adopt import cluster_adopt
from ..module_utils._commands.options import CLUSTER, CONFIRM, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    **CONFIRM,
    "state": {"type": "str", "choices": ["adopted", "released"], "default": "adopted"},
}

MODULE = Module(cluster_adopt, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
