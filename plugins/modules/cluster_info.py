#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_info
short_description: Show a cluster on one screen
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Prints and returns each machine, etcd's health, the certificates' ends and what provision would change.
  - It changes nothing, logs in to one control plane, and does not fail for a cluster that is unwell. While the API is
    down it shows what the backends and that control plane tell.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.pools
"""

EXAMPLES = r"""
- name: Fail unless every machine is a Ready node
  machinist.k8s.cluster_info:
    cluster: "{{ machinist_cluster }}"
  register: status
  failed_when: status.machines | rejectattr('state', 'eq', 'Ready') | length > 0
"""

RETURN = r"""
name:
  description: The cluster's name.
  returned: success
  type: str
api:
  description: V(up); V(unknown) if it does not answer; V(absent) before there is a cluster; V(lost) when its control
    planes are gone; V(unused) without nodes.
  returned: success
  type: str
machines:
  description:
    - Each has C(name), C(pool), C(role), C(address), C(version), C(state) and C(cordon).
    - C(state) is V(Ready), V(NotReady), V(not joined), V(terminal), V(lost) for a Node without a machine, or the state
      that M(machinist.k8s.machine_info) gives. C(cordon) is what we cordoned it for, or V(by others).
  returned: success
  type: list
  elements: dict
etcd:
  description: Each member's C(name), C(address), C(healthy), C(leader) and C(learner). Null if they are not known.
  returned: success
  type: list
  elements: dict
certificates:
  description: The C(machine), C(path) and C(end) of each one on the control plane that was asked.
  returned: success
  type: list
  elements: dict
steps:
  description: What provision would do, as M(machinist.k8s.cluster_plan) returns it, but without trying the drains.
  returned: success
  type: list
  elements: dict
problems:
  description: What provision would refuse or leave unmended.
  returned: success
  type: list
  elements: str
table:
  description: The screen, as lines of text.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._commands.cluster_info import cluster_info
from ..module_utils._commands.options import CLUSTER, NAMES, POOLS, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {**CLUSTER, **NAMES, **POOLS}

MODULE = Module(cluster_info, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
