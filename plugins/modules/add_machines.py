#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: add_machines
short_description: Add a cluster's machines to the running playbook's inventory
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Does for all machines in one task what M(ansible.builtin.add_host) does for one. Those that the inventory already
    has with the same groups and variables are passed over.
  - A host that came from C(hosts_from) keeps its inventory name and its connection variables.
  - It is an action plugin, and cannot be used in a loop.
options:
  hosts:
    description: The C(hosts) that M(machinist.k8s.machine_inventory) returned.
    type: list
    elements: dict
    required: true
attributes:
  check_mode:
    description: It adds them as in a real run, since no machine changes.
    support: full
  diff_mode:
    description: There is nothing to show.
    support: none
"""

EXAMPLES = r"""
- name: List the machines
  machinist.k8s.machine_inventory:
    cluster: "{{ machinist_cluster }}"
  register: listed

- name: Let later plays use them
  machinist.k8s.add_machines:
    hosts: "{{ listed.hosts }}"
"""

RETURN = r"""
added:
  description: How many hosts were added or brought up to date.
  returned: success
  type: int
"""
