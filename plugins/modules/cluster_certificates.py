#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_certificates
short_description: Renew a cluster's certificates now, also after their end
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Renews each control plane's certificates and kubeconfigs in turn, restarts its components, and writes the declared
    C(kubeconfig) again. It passes over those that were made within the hour. No node is drained.
  - If they have ended and the API is gone, it starts the machines that are off and renews all control planes by SSH
    alone, whatever O(names) and O(pools) say. Kubelets whose certificate has ended get a new one. Nothing is reset.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Renew them, or bring back a cluster that has outlived them
  machinist.k8s.cluster_certificates:
    cluster: "{{ machinist_cluster }}"
"""

RETURN = r"""
renewed:
  description: The machines that got new certificates.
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

from ..module_utils._commands.cluster_certificates import cluster_certificates
from ..module_utils._commands.options import CLUSTER, CONFIRM, NAMES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **POOLS,
    **NAMES,
    **RUN_ID,
    **CONFIRM,
}


MODULE = Module(cluster_certificates, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
