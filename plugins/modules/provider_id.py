#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: provider_id
short_description: Set each machine's provider ID on its Node
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Bootstrapping does this by itself; the module is for Nodes that joined in another way. A Node with another ID
    fails the task, since Kubernetes never lets it change.
extends_documentation_fragment:
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
"""

EXAMPLES = r"""
- name: Set the provider IDs
  machinist.k8s.provider_id:
    cluster: "{{ machinist_cluster }}"
  register: ids
"""

RETURN = r"""
provider_ids:
  description: Each machine's provider ID, by its name.
  returned: success
  type: dict
"""

from ..module_utils._commands.provider_id import provider_id
from ..module_utils._module import Module
from ..module_utils._options import CLUSTER, NAMES, RUN_ID, Options

OPTIONS: Options = {
    **CLUSTER,
    **NAMES,
    **RUN_ID,
}


MODULE = Module(provider_id, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
