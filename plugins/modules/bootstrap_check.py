#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: bootstrap_check
short_description: Check each machine from its existence to its Ready Node
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Checks in turn that a machine exists, is on, answers SSH, has finished cloud-init and kubeadm, and has a Ready
    Node with the right provider ID, whose pods reach those of another node and the cluster's DNS. It fails naming
    the first thing wrong, and warns of certificates near their end.
options:
  timeout:
    description: How many seconds to wait for all checks to pass. What cannot mend itself, such as a failed kubeadm,
      ends the wait at once.
    type: int
    default: 0
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.deep
  - machinist.k8s.cluster.names
"""

EXAMPLES = r"""
- name: Wait for every machine
  machinist.k8s.bootstrap_check:
    cluster: "{{ machinist_cluster }}"
    timeout: 600
"""

RETURN = r"""
machines:
  description: For each machine its C(name), C(ok), the first C(problem), what was left C(unchecked), and true,
    false or null for C(exists), C(on), C(ssh), C(cloud_init), C(kubeadm), C(node_ready), C(provider_id),
    C(pod_network) and C(files). With O(deep), C(changed_files) lists those that were changed by hand.
    Its C(certificates) have the C(path) and C(end) of each, the CAs' and the kubelet's too.
  returned: always
  type: list
  elements: dict
etcd:
  description: For each member its C(name), its C(size), C(in_use) and C(quota) in bytes, and its C(alarms). An alarm
    fails the task.
  returned: always
  type: list
  elements: dict
table:
  description: The machines as lines of text.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._commands.bootstrap_check import bootstrap_check
from ..module_utils._commands.options import CLUSTER, DEEP, NAMES, POOLS, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **POOLS,
    **DEEP,
    **NAMES,
    "timeout": {"type": "int", "default": 0},
}


MODULE = Module(bootstrap_check, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
