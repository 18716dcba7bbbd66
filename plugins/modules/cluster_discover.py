#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_discover
short_description: Write the declaration of a cluster that kubeadm or Kubespray has built
version_added: 0.2.0
author: The machinist.k8s contributors
description:
  - Reads kubeadm's ConfigMaps, the Nodes and what the control planes really run with. It changes nothing there.
  - With O(ssh), O(hosts) or O(hosts_from) it also reads the kubelets' settings and the patches, which
    M(machinist.k8s.cluster_adopt) will compare.
  - A value that looks like a secret is written as a variable, which you must define.
options:
  name:
    description: The name that the cluster is to have with us.
    type: str
    required: true
  kubeconfig:
    description: An administrator's kubeconfig, as a path or its content. Or give C(join_kubeconfig) in O(credentials).
    type: raw
  context:
    description: The context to use in it; needed if it has several.
    type: str
  ssh:
    description: How to log in, as under C(ssh) in a declaration. Alone, it logs in at each Node's internal address.
    type: dict
  hosts:
    description: Where to log in, as a pool's C(hosts). Each host itself tells which Node it is.
    type: list
    elements: raw
  hosts_from:
    description: Groups of the inventory whose hosts and logins are used, such as C(kube_node).
    type: list
    elements: str
  credentials:
    description: Secrets, as for M(machinist.k8s.cluster_apply).
    type: raw
  output:
    description: The file to write. One that exists and says something else is never replaced.
    type: str
attributes:
  check_mode:
    description: Writes no file.
    support: full
  diff_mode:
    description: Shows the file.
    support: full
"""

EXAMPLES = r"""
- name: Describe a cluster
  machinist.k8s.cluster_discover:
    name: shop
    kubeconfig: ~/.kube/shop
    ssh:
      user: ubuntu
    output: shop.yml
"""

RETURN = r"""
declaration:
  description: The value for C(machinist_cluster).
  returned: success
  type: dict
text:
  description: The same as a file of variables, with the lists below as comments.
  returned: success
  type: str
refusals:
  description: Why it cannot be adopted as it is.
  returned: success
  type: list
  elements: str
limits:
  description: What we will not do in it.
  returned: success
  type: list
  elements: str
unexpressed:
  description: What no declaration can say, and our first upgrade would change.
  returned: success
  type: list
  elements: str
notes:
  description: What you must add, or what was not read.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._commands.cluster_discover import cluster_discover
from ..module_utils._commands.options import CLUSTER, Options
from ..module_utils._task.module import Module

OPTIONS: Options = {
    "name": {"type": "str", "required": True},
    "kubeconfig": {"type": "raw"},
    "context": {"type": "str"},
    "ssh": {"type": "dict"},
    "hosts": {"type": "list", "elements": "raw"},
    "hosts_from": {"type": "list", "elements": "str"},
    "credentials": CLUSTER["credentials"],
    "output": {"type": "str"},
}

MODULE = Module(cluster_discover, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
