#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_create
short_description: Make one machine, or those of a declaration, exist and be on
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - With O(name) and O(backend), creates that one machine. With O(cluster), creates those that its pools lack, side by
    side. Either way it starts what is off. A given host is claimed.
  - It never deletes or replaces a machine. It resizes one that is no node where the backend can, and warns
    of all other differences.
options:
  wait:
    description: Wait until the backend shows the machines as running, with an address. With V(false), return once
      it has accepted them. To wait for SSH, use M(machinist.k8s.bootstrap_check).
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.one_machine
  - machinist.k8s.one_machine.build
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Create one VM on KubeVirt
  machinist.k8s.machine_create:
    name: postgres1
    backend: kubevirt
    kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}
    image: quay.io/containerdisks/debian:13
    cpus: 2
    memory: 4GiB
    disk: 20GiB
    ssh: {private_key_file: ~/.ssh/id_ed25519}
    cloud_init: {packages: [postgresql]}
  register: made

- name: Create several that belong together, and go on at once
  machinist.k8s.machine_create:
    cluster:
      name: lab
      backend: kubevirt
      kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}
      bootstrap: none
      pools:
        - {name: box, count: 2, image: "quay.io/containerdisks/debian:13"}
    wait: false
"""

RETURN = r"""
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

from ..module_utils._commands.machine_create import machine_create
from ..module_utils._commands.options import BUILD, NAMES, ONE_MACHINE, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **ONE_MACHINE,
    **BUILD,
    **NAMES,
    **RUN_ID,
    "wait": {"type": "bool", "default": True},
}


MODULE = Module(machine_create, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
