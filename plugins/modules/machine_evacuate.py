#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_evacuate
short_description: Let machines leave hosts that are being drained
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - When KubeVirt asks a VM to leave its host, this drains its Node, lets the VM go once it is drained or
    C(timeouts.evacuation) has passed, and uncordons the Node when it is back.
  - It evicts only what C(drain) allows. Other pods are waited for until that time has passed.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Answer evacuations
  machinist.k8s.machine_evacuate:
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
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
evacuated:
  description: The machines that were moved.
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
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.machine_evacuate import machine_evacuate
from ..module_utils._commands.options import CLUSTER, CONFIRM, NAMES, PAUSES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **POOLS,
    **PAUSES,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
}


MODULE = Module(machine_evacuate, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
