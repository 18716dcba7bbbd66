#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_kubeconfig
short_description: Fetch a cluster's kubeconfig to a file or a Secret
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Takes the administrator's kubeconfig from any control plane. The file has mode 0600 and an address that answers
    from the controller; where none does, it opens an SSH tunnel on demand.
  - Only our own entries of the file are added or changed. Its current context stays, if it has one.
  - The content is never returned.
options:
  path:
    description: The file to write. Without it and O(secret), the declaration's C(kubeconfig).
    type: path
  secret:
    description: A Secret to write it to, in any cluster.
    type: dict
    suboptions:
      name:
        description: The Secret's name.
        type: str
        required: true
      namespace:
        description: Its namespace.
        type: str
        default: default
      key:
        description: The key that holds the kubeconfig.
        type: str
        default: value
      kubeconfig:
        description: Path or content of a kubeconfig for the cluster with the Secret. Required outside a pod.
        type: raw
      context:
        description: The context to use in it; required if it has several.
        type: str
extends_documentation_fragment:
  - machinist.k8s.cluster
"""

EXAMPLES = r"""
- name: Write a file
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    path: shop.kubeconfig

- name: Keep it in the hosting cluster
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    secret:
      name: shop-kubeconfig
      namespace: shop
      kubeconfig: infra.kubeconfig
"""

RETURN = r"""
path:
  description: The file's absolute path.
  returned: success
  type: str
server:
  description: The API's address in the file.
  returned: success
  type: str
secret:
  description: The C(server), C(namespace) and C(name) of the Secret.
  returned: success
  type: dict
"""

from ..module_utils._commands.cluster_kubeconfig import cluster_kubeconfig
from ..module_utils._commands.options import CLUSTER, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    **CLUSTER,
    "path": {"type": "path"},
    "secret": {
        "type": "dict",
        "options": {
            "name": {"type": "str", "required": True},
            "namespace": {"type": "str", "default": "default"},
            "key": {"type": "str", "default": "value", "no_log": False},
            "kubeconfig": {"type": "raw"},
            "context": {"type": "str"},
        },
    },
}


MODULE = Module(cluster_kubeconfig, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
