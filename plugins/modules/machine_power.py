#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_power
short_description: Switch machines on or off, or restart them
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Acts on the machines at once and drains nothing; see M(machinist.k8s.node_drain). A host of the ssh backend can
    only be restarted.
  - Switching off or restarting live nodes without O(names) needs O(confirm).
  - Control planes go one by one, and only while the others keep etcd's quorum, unless O(force) is set or O(confirm) is
    the cluster's name.
  - M(machinist.k8s.node_remediate) leaves a node alone that this module has switched off.
options:
  state:
    description: V(on), V(off) or V(restarted). The booleans that YAML makes of the first two work too.
    type: raw
    required: true
  force:
    description: Switch control planes all at once, whatever becomes of quorum.
    type: bool
    default: false
  wait:
    description: Wait until the backend shows that state.
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.one_machine
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Switch off one VM that stands alone
  machinist.k8s.machine_power:
    name: postgres1
    backend: kubevirt
    kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}
    state: "off"

- name: Restart one machine of a cluster
  machinist.k8s.machine_power:
    cluster: "{{ machinist_cluster }}"
    names: [shop-work-1]
    state: restarted

- name: Switch all off
  machinist.k8s.machine_power:
    cluster: "{{ machinist_cluster }}"
    state: "off"
    confirm: shop
"""

RETURN = r"""
digest:
  description: The value for O(confirm) that approves this plan alone.
  returned: success
  type: str
operations:
  description: The plan's operations. Each has C(id), C(kind), C(machine), C(uid), C(others) and C(arguments).
  returned: success
  type: list
  elements: dict
machines:
  description: The machines, as M(machinist.k8s.machine_info) describes them.
  returned: success
  type: list
  elements: dict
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

from ..module_utils._commands.machine_power import machine_power
from ..module_utils._commands.options import CONFIRM, NAMES, ONE_MACHINE, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **ONE_MACHINE,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
    "force": {"type": "bool", "default": False},
    "state": {"type": "raw", "required": True},
    "wait": {"type": "bool", "default": True},
}


MODULE = Module(machine_power, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
