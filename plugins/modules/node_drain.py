#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_drain
short_description: Drain, cordon or uncordon Kubernetes nodes
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Cordons a node of any cluster, evicts its pods side by side within their disruption budgets, and waits until they
    are gone. Success means that no pod that should go is left, including any that arrived meanwhile.
  - Of several nodes, all are cordoned first and then drained side by side. If one must be refused, none is touched.
  - DaemonSet pods, mirror pods and pods labelled C(cluster.x-k8s.io/drain=skip) stay. Pods labelled
    C(cluster.x-k8s.io/drain=wait-completed) are waited for and not evicted.
  - On a node that has stopped reporting, pods are evicted but neither waited for nor deleted by force.
extends_documentation_fragment:
  - machinist.k8s.kube_auth
notes:
  - Coming from C(kubernetes.core.k8s_drain), write V(drained) for C(drain), and lift C(delete_options) up a level.
  - C(terminate_grace_period) is O(grace_period), C(wait_timeout) is O(timeout), C(pod_selectors) is O(pod_selector).
  - C(ignore_daemonsets) is always true, and C(wait_sleep) is not needed. docs/drain.md has the whole table.
attributes:
  check_mode:
    description: Returns the pods that could go at once and those that would block. Refuses what a real run refuses.
    support: full
  diff_mode:
    description: Shows the cordon and the pods on the node, before and after.
    support: full
options:
  name:
    description: The name of the node. Give this, O(names) or O(node_selector).
    type: str
  names:
    description: Several nodes. An empty list is none.
    type: list
    elements: str
    version_added: 0.2.0
  node_selector:
    description: The nodes that match. A label selector as kubectl takes it, or a mapping of labels.
    type: raw
    version_added: 0.2.0
  cluster:
    description: A declaration, in place of O(kubeconfig) and the like. Its C(drain) settings are not used.
    type: raw
    version_added: 0.2.0
  credentials:
    description: The secrets for O(cluster), as for M(machinist.k8s.cluster_apply).
    type: raw
    version_added: 0.2.0
  state:
    description: What the node should be. A drained node is also cordoned.
    type: str
    choices: [drained, cordoned, uncordoned]
    default: drained
  timeout:
    description: For the whole task, in seconds or as in V(10m), and at most a week. It then fails, naming each pod and
      what blocks it.
    type: raw
    default: 300
  force:
    description:
      - Also evict pods that have no controller to replace them. Otherwise such a pod fails the task before any change.
      - Disruption budgets still apply.
    type: bool
    default: false
  delete_emptydir_data:
    description:
      - Also evict pods with an emptyDir volume, whose data is lost. Otherwise such a pod fails the task before any
        change.
    type: bool
    default: false
  pod_selector:
    description: Evict only the pods that match. A label selector as kubectl takes it, or a mapping of labels.
    type: raw
  grace_period:
    description:
      - How long each pod gets to stop, instead of its own C(terminationGracePeriodSeconds).
      - With V(0), pods are removed without waiting for the kubelet. On a node that has stopped reporting it counts
        as V(1).
    type: raw
  disable_eviction:
    description: Delete pods instead of evicting them. That passes over their disruption budgets.
    type: bool
    default: false
    version_added: 0.2.0
  wait_for_volumes:
    description: Also wait until the node's volumes are detached, except those of pods that stay.
    type: bool
    default: false
  uncordon_on_failure:
    description:
      - If the drain fails, lift the cordon that this task set. By default it stays, so that another try goes on where
        this one stopped.
      - A drain that is refused before any eviction always leaves the node as it was.
    type: bool
    default: false
  keep_foreign_cordon:
    description: With O(state=uncordoned), lift the cordon only if this module set it.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Drain a node
  machinist.k8s.node_drain:
    name: worker-1
    kubeconfig: shop.kubeconfig
    delete_emptydir_data: true
    timeout: 10m

- name: Drain a rack side by side, but only its web tier, and wait for the volumes
  machinist.k8s.node_drain:
    node_selector: rack=7
    kubeconfig: shop.kubeconfig
    pod_selector: tier in (web,cache),!canary
    wait_for_volumes: true

- name: Return nodes of a declared cluster to service, unless somebody else had cordoned them
  machinist.k8s.node_drain:
    names: [worker-3, worker-4]
    cluster: "{{ machinist_cluster }}"
    state: uncordoned
    keep_foreign_cordon: true
"""

RETURN = r"""
server:
  description: The URL of the API server that it acted on.
  returned: success, and when a drain is refused or runs out of time
  type: str
nodes:
  description: For each node its C(name), and its own share of the other results.
  returned: success, and when a drain is refused or runs out of time
  type: list
  elements: dict
evicted:
  description: The pods that this task evicted, as C(namespace/name). In check mode, those that could go at once.
  returned: success, and when a drain is refused or runs out of time
  type: list
  elements: str
  sample: [shop/web-5d8f7c9b6-x2k4q]
terminating:
  description: Pods that are being deleted and are still there. After a success, only on a node that stopped reporting.
  returned: success, and when a drain is refused or runs out of time
  type: list
  elements: str
ignored:
  description: The pods that stay on purpose.
  returned: success, and when a drain is refused or runs out of time
  type: list
  elements: dict
  sample: [{pod: kube-system/kube-proxy-7tq2m, reason: DaemonSet pod}]
blocked:
  description: The pods that kept the drain from finishing or, in check mode, would hold it up.
  returned: success, and when a drain is refused or runs out of time
  type: list
  elements: dict
  contains:
    pod:
      description: The pod, as C(namespace/name).
      type: str
    reason:
      description: Why it has not gone.
      type: str
    budgets:
      description: The disruption budgets in its namespace that block it.
      type: list
      elements: str
    finalizers:
      description: The finalizers that hold it.
      type: list
      elements: str
cordoned:
  description: Whether the node, or every one, is cordoned after the task.
  returned: success, and when a drain is refused or runs out of time
  type: bool
node_dead:
  description: Whether the node, or any, has stopped reporting, which means that its C(Ready) condition is C(Unknown).
  returned: success, and when a drain is refused or runs out of time
  type: bool
"""

from ..module_utils._base.call import ModuleCall, ModuleResult
from ..module_utils._commands.node_drain import node_drain
from ..module_utils._commands.options import NAMES, OPTIONAL_CLUSTER
from ..module_utils._task.kube_auth import KUBE_AUTH_OPTIONS, connect_with_options, refuse_beside_declaration
from ..module_utils._task.module import Module

OPTIONS = {
    **KUBE_AUTH_OPTIONS,
    **OPTIONAL_CLUSTER,
    **NAMES,
    "name": {"type": "str"},
    "node_selector": {"type": "raw"},
    "state": {"type": "str", "choices": ["drained", "cordoned", "uncordoned"], "default": "drained"},
    "timeout": {"type": "raw", "default": 300},
    "force": {"type": "bool", "default": False},
    "delete_emptydir_data": {"type": "bool", "default": False},
    "pod_selector": {"type": "raw"},
    "grace_period": {"type": "raw"},
    "disable_eviction": {"type": "bool", "default": False},
    "wait_for_volumes": {"type": "bool", "default": False},
    "uncordon_on_failure": {"type": "bool", "default": False},
    "keep_foreign_cordon": {"type": "bool", "default": False},
}


def with_credentials(call: ModuleCall) -> ModuleResult:
    refuse_beside_declaration(call.params)
    return node_drain(call, lambda: connect_with_options(call.params))


MODULE = Module(with_credentials, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
