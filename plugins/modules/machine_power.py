#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: machine_power
short_description: Switch machines on or off, or restart them
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Acts on the machines at once and drains nothing; see M(machinist.k8s.node_drain). A host of the ssh backend can
    only be restarted.
options:
  state:
    description: V(on), V(off) or V(restarted). The booleans that YAML makes of the first two work too.
    type: raw
    required: true
  wait:
    description: Wait until the backend shows that state.
    type: bool
    default: true
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Restart one machine
  machinist.k8s.machine_power:
    cluster: "{{ machinist_cluster }}"
    names: [shop-work-1]
    state: restarted

- name: Switch all off
  machinist.k8s.machine_power:
    cluster: "{{ machinist_cluster }}"
    state: "off"
"""

RETURN = r"""
machines:
  description: The machines, as M(machinist.k8s.machine_info) describes them.
  returned: success
  type: list
  elements: dict
failures:
  description: The C(machine), C(phase) and C(message) of each machine that failed.
  returned: when a machine failed
  type: list
  elements: dict
"""

from ..module_utils._module import run
from ..module_utils._options import CLUSTER, NAMES, RUN_ID, Options
from ..module_utils._workflows.power import machine_power

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **RUN_ID,
    "state": {"type": "raw", "required": True},
    "wait": {"type": "bool", "default": True},
}


def main() -> None:
    run(machine_power, OPTIONS)


if __name__ == "__main__":
    main()
