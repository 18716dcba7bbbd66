#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: etcd_defragment
short_description: Give etcd's free space back
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Defragments each member of which at least a tenth and 1 MiB is free, one by one and the leader last. A member
    answers nothing meanwhile.
  - If etcd has reached its quota, it first drops the objects' earlier versions, and in the end clears the alarm.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Defragment
  machinist.k8s.etcd_defragment:
    cluster: "{{ machinist_cluster }}"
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

from ..module_utils._commands.etcd_defragment import etcd_defragment
from ..module_utils._commands.options import CLUSTER, CONFIRM, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    **CONFIRM,
}

MODULE = Module(etcd_defragment, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
