#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: provider_id
short_description: Set a Node's provider ID
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - With O(name), sets the ID of that Node of any cluster. It is O(provider_id), or what O(backend) knows of the
    machine, whoever made that.
  - With O(cluster) alone, sets those of its machines. Bootstrapping does that by itself, so it is for Nodes that joined
    in another way.
  - A Node with another ID fails the task, since Kubernetes never lets it change.
options:
  name:
    description: The Node. Its cluster is that of O(kubeconfig) and the like, or O(cluster).
    type: str
    version_added: 0.2.0
  provider_id:
    description: With O(name), the ID to set, in any provider's form.
    type: str
    version_added: 0.2.0
  machine:
    description: With O(backend), the machine's name if it is not the Node's. On V(qemu) it must stand alone.
    type: str
    version_added: 0.2.0
extends_documentation_fragment:
  - machinist.k8s.one_machine
  - machinist.k8s.cluster
  - machinist.k8s.cluster.names
  - machinist.k8s.cluster.run_id
  - machinist.k8s.kube_auth
"""

EXAMPLES = r"""
- name: Set the ID of one Node
  machinist.k8s.provider_id:
    name: worker-1
    provider_id: metal://fra-1/00000000-0000-0000-0000-ac1f6b2d34a4
    kubeconfig: shop.kubeconfig

- name: Look it up on KubeVirt
  machinist.k8s.provider_id:
    name: worker-2
    kubeconfig: shop.kubeconfig
    backend: kubevirt
    kubevirt: {namespace: databases, kubeconfig: hosting.kubeconfig}
    machine: postgres1

- name: Set those of a declaration's machines
  machinist.k8s.provider_id:
    cluster: "{{ machinist_cluster }}"
"""

RETURN = r"""
provider_ids:
  description: Each machine's provider ID, by its name.
  returned: success
  type: dict
server:
  description: The URL of the API server that it acted on.
  returned: with O(name)
  type: str
"""

from ..module_utils._base.call import ModuleCall, ModuleResult
from ..module_utils._commands.options import NAMES, ONE_MACHINE, RUN_ID, Options
from ..module_utils._commands.provider_id import of_declaration, of_one_node
from ..module_utils._observe.session import REAL_CLIENTS, Clients
from ..module_utils._task.kube_auth import KUBE_AUTH_OPTIONS, connect_with_options, refuse_beside_declaration
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **ONE_MACHINE,
    **NAMES,
    **RUN_ID,
    **KUBE_AUTH_OPTIONS,
    "provider_id": {"type": "str"},
    "machine": {"type": "str"},
}


def provider_id(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    refuse_beside_declaration(call.params)
    if call.params["name"] is None:
        return of_declaration(call, clients)
    return of_one_node(call, lambda: connect_with_options(call.params))


MODULE = Module(provider_id, OPTIONS, sweeps=True)

if __name__ == "__main__":
    MODULE.main()
