#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_info
short_description: Describe one machine, or those of a cluster
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Answers what a cloud controller is asked, for machines that exist and for those that are declared or named and
    do not.
options:
  provider_id:
    description: Only the machine with this provider ID.
    type: str
  user_data:
    description: Also show the user data that a new machine of each pool would get.
    type: bool
    default: false
    version_added: 0.2.0
extends_documentation_fragment:
  - machinist.k8s.one_machine
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.names
"""

EXAMPLES = r"""
- name: Describe one VM that stands alone
  machinist.k8s.machine_info:
    name: postgres1
    backend: kubevirt
    kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}
  register: one

- name: Describe one pool of a cluster, with its Nodes
  machinist.k8s.machine_info:
    cluster: "{{ machinist_cluster }}"
    pools: [work]
  register: pool

- name: Find a machine by its provider ID
  machinist.k8s.machine_info:
    cluster: "{{ machinist_cluster }}"
    provider_id: "{{ pool.machines[0].provider_id }}"
  register: found
"""

RETURN = r"""
user_data:
  description: By pool, ours merged with C(cloud_init), before a backend adapts it. The contents of files are masked,
    and so is each value or command that looks like a secret. What is no cloud-config is masked whole.
  returned: with O(user_data)
  type: dict
machines:
  description: One entry for each machine.
  returned: success
  type: list
  elements: dict
  contains:
    name:
      description: The name of the machine and of its Node.
      type: str
    pool:
      description: Its pool.
      type: str
    role:
      description: V(control_plane) or V(worker).
      type: str
    backend:
      description: Its backend.
      type: str
    exists:
      description: Null for a machine that cannot be read.
      type: bool
    state:
      description: One of absent, incomplete, starting, running, stopping, stopped, deleting and unknown.
      type: str
    ready:
      description: Whether the backend shows it as running.
      type: bool
    shutdown:
      description: Whether it is off or absent; null if that is unknown.
      type: bool
    terminal:
      description: Whether it will never run again.
      type: bool
    reason:
      description: Why it is terminal, stuck or unknown.
      type: str
    addresses:
      description: Each has an C(address) and a C(type), which is InternalIP, ExternalIP or Hostname.
      type: list
    instance_type:
      description: Its size, in the backend's words.
      type: str
    cpus:
      description: Its processors, where the backend tells.
      type: int
    memory:
      description: Its memory in bytes, where the backend tells.
      type: int
    disk:
      description: Its disk in bytes, where the backend tells.
      type: int
    provider_id:
      description: What its Node's C(spec.providerID) is set to.
      type: str
    zone:
      description: Its zone, where the backend has them.
      type: str
    region:
      description: Its region, where the backend has them.
      type: str
    bootstrapped:
      description: Whether it has joined; null where that cannot be known.
      type: bool
    conditions:
      description: The C(type), C(status), C(reason) and C(message) of each phase.
      type: list
    drift:
      description: Each C(field) in which it differs from its pool, with C(before), C(after) and C(in_place).
      type: list
    node:
      description: Null without a Node. Else its C(version), C(ready) with the C(message) of that condition, the other
        C(conditions) that are true, C(cordoned), and C(cordoned_for) if the cordon is ours.
      type: dict
    details:
      description: What only its backend has.
      type: dict
"""

from ..module_utils._commands.machine_info import machine_info
from ..module_utils._commands.options import NAMES, ONE_MACHINE, POOLS, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **ONE_MACHINE,
    **POOLS,
    **NAMES,
    "provider_id": {"type": "str"},
    "user_data": {"type": "bool", "default": False},
}


MODULE = Module(machine_info, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
