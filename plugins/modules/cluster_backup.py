#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_backup
short_description: Store an archive from which a cluster can be restored
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Takes etcd's snapshot, the CAs and the keys of encryption from one control plane, and writes them as one encrypted
    archive to the declaration's C(backup.to). The data of volumes is not in it.
  - The archive gets its name only once the snapshot has matched its checksum. Only then are older ones pruned.
  - Every run makes a new archive. It refuses while etcd has no leader, or an alarm.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
  - machinist.k8s.cluster.confirm
"""

EXAMPLES = r"""
- name: Back up
  machinist.k8s.cluster_backup:
    cluster: "{{ machinist_cluster | combine({'backup': {'to': 'backups', 'keep': 30}}) }}"
    credentials:
      backup_passphrase: "{{ vault_backup_passphrase }}"
"""

RETURN = r"""
archive:
  description: Where it is; null in check mode.
  returned: success
  type: str
pruned:
  description: The archives that were removed.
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

from ..module_utils._commands.cluster_backup import cluster_backup
from ..module_utils._commands.options import CLUSTER, CONFIRM, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    **CONFIRM,
}

MODULE = Module(cluster_backup, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
