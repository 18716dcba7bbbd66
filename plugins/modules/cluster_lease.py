#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_lease
short_description: Hold or release a cluster's Lease
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - One run at a time changes a cluster. This ends a run that M(machinist.k8s.cluster_plan) began, or begins one of
    your own.
  - A Lease that nobody renews expires after a minute. Another run's Lease is never released.
options:
  state:
    description: Whether this run holds the Lease afterwards.
    type: str
    choices: [held, released]
    default: released
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: End the run
  machinist.k8s.cluster_lease:
    cluster: "{{ machinist_cluster }}"
    run_id: "{{ plan.run_id }}"
"""

RETURN = r"""
held:
  description: Whether this run holds the Lease. False where there is no cluster.
  returned: success
  type: bool
run_id:
  description: The run's identity.
  returned: success
  type: str
"""

from ..module_utils._commands.cluster_lease import cluster_lease
from ..module_utils._commands.options import CLUSTER, RUN_ID, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    **RUN_ID,
    "state": {"type": "str", "choices": ["held", "released"], "default": "released"},
}


MODULE = Module(cluster_lease, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
