#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_backup_info
short_description: List and verify a cluster's archives
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Lists the cluster's archives at C(backup.to), the oldest first. It contacts no machine.
extends_documentation_fragment:
  - machinist.k8s.cluster
options:
  archive:
    description: Only this one. A path, an S3 URL or V(latest).
    type: str
  verify:
    description:
      - Decrypt each and compare all its checksums, and fail if one is not whole.
      - That needs C(credentials.backup_identity) or C(credentials.backup_passphrase), and room for one archive among
        the temporary files.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Prove that the latest archive can be opened
  machinist.k8s.cluster_backup_info:
    cluster: "{{ machinist_cluster }}"
    credentials:
      backup_identity: "{{ lookup('ansible.builtin.file', 'backup.key') }}"
    archive: latest
    verify: true
"""

RETURN = r"""
archives:
  description: Each has C(location) and C(size). Those at C(backup.to) also have C(taken), C(encrypted) and, for a
    safety copy, what it was taken C(before). With O(verify) each has C(verified), and if so its C(manifest).
  returned: always
  type: list
  elements: dict
table:
  description: The same as lines of text.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._commands.cluster_backup import cluster_backup_info
from ..module_utils._commands.options import CLUSTER, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    "archive": {"type": "str"},
    "verify": {"type": "bool", "default": False},
}

MODULE = Module(cluster_backup_info, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
