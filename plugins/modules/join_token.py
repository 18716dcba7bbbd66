#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: join_token
short_description: Let a machine that you set up yourself join a cluster
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Makes a bootstrap token for workers, and writes it to a private file on the controller. No result holds it.
  - The file is JSON with C(token), C(ca_cert_hash), C(endpoint), C(command) (the whole C(kubeadm join)) and
    C(hosts). The last has the lines that the machine needs in /etc/hosts if the endpoint is a name of ours.
  - A token is kept while the file holds it and half of O(ttl) is left. Otherwise a new one takes its place.
  - Nodes that join with it are not ours, and are never changed or removed.
options:
  path:
    description: The file.
    type: path
    required: true
  name:
    description: Tells this token from others that were asked for.
    type: str
    default: default
  ttl:
    description: How long a new token works, from C(1m) to C(720h).
    type: str
    default: 1h
  state:
    description: With V(absent), the token is revoked and the file removed.
    type: str
    choices: [present, absent]
    default: present
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Ask for a token
  machinist.k8s.join_token:
    cluster: "{{ machinist_cluster }}"
    path: join.json

- name: Revoke it once the machine has joined
  machinist.k8s.join_token:
    cluster: "{{ machinist_cluster }}"
    path: join.json
    state: absent
"""

RETURN = r"""
path:
  description: The file's absolute path.
  returned: success
  type: str
"""

from ..module_utils._commands.join_token import join_token
from ..module_utils._commands.options import CLUSTER, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    "path": {"type": "path", "required": True},
    "name": {"type": "str", "default": "default"},
    "ttl": {"type": "str", "default": "1h"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


MODULE = Module(join_token, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
