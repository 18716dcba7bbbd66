#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_delete
short_description: Destroy machines and all that was made for them
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - With O(name), destroys that machine, which stands alone.
  - With O(names), destroys those machines, and refuses live members of a cluster unless forced;
    M(machinist.k8s.node_remove) drains them first.
  - Without O(names), and with O(confirm), tears down the whole cluster and takes our entries out of its declared
    kubeconfig. With C(join), our nodes are drained and removed, and the rest of that cluster stays.
  - Only what carries our marks is destroyed. A given host is reset.
options:
  force:
    description: Destroy named machines although they are, or may be, live members.
    type: bool
    default: false
extends_documentation_fragment:
  - machinist.k8s.one_machine
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pauses
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
  - machinist.k8s.cluster.forget
"""

EXAMPLES = r"""
- name: Destroy one VM that stands alone
  machinist.k8s.machine_delete:
    name: postgres1
    backend: kubevirt
    kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}

- name: Destroy one machine of a cluster
  machinist.k8s.machine_delete:
    cluster: "{{ machinist_cluster }}"
    names: [lab-box-2]

- name: Tear down
  machinist.k8s.machine_delete:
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
deleted:
  description: The names of the machines that were destroyed.
  returned: success
  type: list
  elements: str
digest:
  description: The value for O(confirm) that approves this plan alone.
  returned: success
  type: str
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
orphans:
  description: The machines that a teardown cannot reach. While there is one, the control planes stay.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.machine_delete import machine_delete
from ..module_utils._commands.options import CONFIRM, FORGET, NAMES, ONE_MACHINE, PAUSES, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **ONE_MACHINE,
    **PAUSES,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
    **FORGET,
    "force": {"type": "bool", "default": False},
}


MODULE = Module(machine_delete, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
