#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_ssh_keys
short_description: Add or remove SSH keys on a cluster's machines
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Changes the authorized_keys of the user that we log in as, on any backend. Other keys stay, and the key that we
    log in with cannot be removed. Run it again after machines were added.
options:
  public_keys:
    description: Lines of .pub files.
    type: list
    elements: str
    required: true
  state:
    description: Whether the keys may log in.
    type: str
    choices: [present, absent]
    default: present
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.pools
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Let a key in
  machinist.k8s.machine_ssh_keys:
    cluster: "{{ machinist_cluster }}"
    public_keys:
      - "{{ lookup('ansible.builtin.file', 'operator.pub') }}"
"""

RETURN = r"""
changed_machines:
  description: The machines whose keys changed.
  returned: success
  type: list
  elements: str
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._commands.machine_ssh_keys import machine_ssh_keys
from ..module_utils._commands.options import CLUSTER, NAMES, POOLS, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **POOLS,
    **NAMES,
    **RUN_ID,
    "public_keys": {"type": "list", "elements": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


MODULE = Module(machine_ssh_keys, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
