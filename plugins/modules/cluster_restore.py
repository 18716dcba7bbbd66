#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_restore
short_description: Bring a cluster back from an archive, or after it has lost its quorum
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Stops every control plane, gives one of them the data, and lets the others join it anew. If none is left, it
    creates one. Workers are kept, and their kubelets restart. See docs/recovery.md.
  - It always needs O(confirm). It destroys no machine, and etcd's old data stays on each control plane, under
    C(/var/lib/etcd-before-restore).
  - A run that is cut off is ended by the next. One that follows a whole restore from an archive goes back again.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.confirm
options:
  archive:
    description: A path, an S3 URL, or V(latest) for the newest at C(backup.to) that is no safety copy.
    type: str
  from_survivor:
    description: Take the data of the etcd member that has come furthest, in place of an archive. It changes nothing
      while the API answers.
    type: bool
    default: false
  forget:
    description: Machines that cannot be reached, and that the restore shall not wait for. You answer for such a
      control plane being off.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Go back to the latest backup
  machinist.k8s.cluster_restore:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    archive: latest
    confirm: shop

- name: Go on with the one control plane that is left of three
  machinist.k8s.cluster_restore:
    cluster: "{{ machinist_cluster }}"
    from_survivor: true
    forget: [rack-a, rack-b]
    confirm: shop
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
timings:
  description: By machine, the seconds that each phase of the joins took.
  returned: success
  type: dict
"""

from ..module_utils._commands.cluster_restore import cluster_restore
from ..module_utils._commands.options import CLUSTER, CONFIRM, FORGET, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **CONFIRM,
    **FORGET,
    "archive": {"type": "str"},
    "from_survivor": {"type": "bool", "default": False},
}

MODULE = Module(cluster_restore, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
