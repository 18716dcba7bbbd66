#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_encryption_key
short_description: Give a cluster's Secrets a new key of encryption
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Each API server first learns to read with a new key, and then to write with it. All Secrets are written again, and
    the old keys go only when etcd holds nothing under them. No node is drained, and as a rule nothing restarts.
  - Every run makes a new key. One that is cut off loses nothing; run it again, or let
    M(machinist.k8s.cluster_apply) finish it.
  - The declaration's C(encryption) turns encryption on and off.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Rotate the key
  machinist.k8s.cluster_encryption_key:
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

from ..module_utils._commands.cluster_encryption_key import cluster_encryption_key
from ..module_utils._commands.options import CLUSTER, CONFIRM, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    **CONFIRM,
}


MODULE = Module(cluster_encryption_key, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
