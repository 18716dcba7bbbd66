#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_setup_info
short_description: Read a machine setup file
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Returns the items of a machine setup file, which holds the scripts of pools with C(bootstrap) set to V(scripts).
  - Given versions, it also picks the item that such a pool would use, and fails if none or several match.
  - The scripts are returned in full. Set C(no_log) on the task if they hold secrets.
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Changes nothing, so there is no difference to show.
    support: N/A
    details: The module only reads.
options:
  path:
    description: The file, of at most 4 MiB.
    type: path
    required: true
  kubelet_version:
    description: Picks the item with this C(versions.kubelet). Write it in quotes.
    type: raw
  control_plane_version:
    description: The C(versions.controlPlane) of the item to pick. Leave it out for a worker.
    type: raw
  roles:
    description:
      - All roles of the item to pick, in any order.
      - The default is V(Node), or with O(control_plane_version) V(Master), and failing that V(Master) with V(Etcd).
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Read all items
  machinist.k8s.machine_setup_info:
    path: machine-setup.yml
  register: setup

- name: See that the file is ready for a control plane of the next version
  machinist.k8s.machine_setup_info:
    path: machine-setup.yml
    kubelet_version: "1.34.3"
    control_plane_version: "1.34.3"
"""

RETURN = r"""
setups:
  description: The file's items, in its order.
  returned: success
  type: list
  elements: dict
  contains:
    index:
      description: The item's position, from 0.
      type: int
    label:
      description: How plans and errors name the item.
      type: str
      sample: items[1] (Node, kubelet 1.34.3)
    roles:
      description: Its roles, as written.
      type: list
      elements: str
    kubelet_version:
      description: Without a leading v.
      type: str
    control_plane_version:
      description: Without a leading v; empty for a worker.
      type: str
    startup_script:
      description: Empty if the item has none.
      type: str
    upgrade_script:
      description: Empty if the item has none.
      type: str
    shutdown_script:
      description: Empty if the item has none.
      type: str
picked:
  description: The entry of RV(setups) that matches.
  returned: when O(kubelet_version) is given
  type: dict
"""

from ..module_utils._commands.machine_setup_info import describe_setup_file
from ..module_utils._task.module import Module

OPTIONS = {
    "path": {"type": "path", "required": True},
    "kubelet_version": {"type": "raw"},
    "control_plane_version": {"type": "raw"},
    "roles": {"type": "list", "elements": "str"},
}


MODULE = Module(
    lambda call: describe_setup_file(**call.params),
    OPTIONS,
    {"required_by": {"roles": "kubelet_version", "control_plane_version": "kubelet_version"}},
)

if __name__ == "__main__":
    MODULE.main()
