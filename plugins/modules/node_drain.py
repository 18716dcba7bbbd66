#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_drain
short_description: Drain, cordon or uncordon a Kubernetes node
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Cordons a node of any cluster, evicts its pods side by side within their disruption budgets, and waits until they
    are gone. Success means that no pod that should go is left, including any that arrived meanwhile.
  - DaemonSet pods, mirror pods and pods labelled C(cluster.x-k8s.io/drain=skip) stay. Pods labelled
    C(cluster.x-k8s.io/drain=wait-completed) are waited for and not evicted.
  - On a node that has stopped reporting, pods are evicted but neither waited for nor deleted by force.
extends_documentation_fragment:
  - machinist.k8s.kube_auth
attributes:
  check_mode:
    description: Returns the pods that could go at once and those that would block. Refuses what a real run refuses.
    support: full
  diff_mode:
    description: Shows the cordon and the pods on the node, before and after.
    support: full
options:
  name:
    description: The name of the node.
    type: str
    required: true
  state:
    description: What the node should be. A drained node is also cordoned.
    type: str
    choices: [drained, cordoned, uncordoned]
    default: drained
  timeout:
    description: Seconds for the whole drain, at most a week. The task then fails, naming each pod and what blocks it.
    type: float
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
      - Seconds that each pod gets to stop, instead of its own C(terminationGracePeriodSeconds).
      - With V(0), pods are removed without waiting for the kubelet. On a node that has stopped reporting it counts
        as V(1).
    type: int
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
    name: worker-3
    kubeconfig: ~/.kube/shop.yaml
    delete_emptydir_data: true
    timeout: 600

- name: Move only the web tier, and wait for its volumes
  machinist.k8s.node_drain:
    name: worker-3
    pod_selector: tier in (web,cache),!canary
    wait_for_volumes: true

- name: Return the node to service, unless somebody else had cordoned it
  machinist.k8s.node_drain:
    name: worker-3
    state: uncordoned
    keep_foreign_cordon: true
"""

RETURN = r"""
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
  description: Whether the node is cordoned after the task.
  returned: success, and when a drain is refused or runs out of time
  type: bool
node_dead:
  description: Whether the node has stopped reporting, which means that its C(Ready) condition is C(Unknown).
  returned: success, and when a drain is refused or runs out of time
  type: bool
"""

from dataclasses import fields

from ..module_utils._call import ModuleCall, ModuleResult
from ..module_utils._commands.node_drain import ensure_cordoned, ensure_drained, ensure_uncordoned
from ..module_utils._kube.drain.model import DrainOptions
from ..module_utils._kube_auth import KUBE_AUTH_OPTIONS, connect_with_options
from ..module_utils._module import Module

OPTIONS = {
    **KUBE_AUTH_OPTIONS,
    "name": {"type": "str", "required": True},
    "state": {"type": "str", "choices": ["drained", "cordoned", "uncordoned"], "default": "drained"},
    "timeout": {"type": "float", "default": 300},
    "force": {"type": "bool", "default": False},
    "delete_emptydir_data": {"type": "bool", "default": False},
    "pod_selector": {"type": "raw"},
    "grace_period": {"type": "int"},
    "wait_for_volumes": {"type": "bool", "default": False},
    "uncordon_on_failure": {"type": "bool", "default": False},
    "keep_foreign_cordon": {"type": "bool", "default": False},
}


def node_drain(call: ModuleCall) -> ModuleResult:
    name, state = call.params["name"], call.params["state"]
    options = DrainOptions(
        **{field.name: call.params[field.name] for field in fields(DrainOptions) if field.name in OPTIONS}
    )
    with connect_with_options(call.params) as client:
        if state == "cordoned":
            return ensure_cordoned(client, name, check_mode=call.check_mode)
        if state == "uncordoned":
            keep_foreign = call.params["keep_foreign_cordon"]
            return ensure_uncordoned(client, name, keep_foreign=keep_foreign, check_mode=call.check_mode)
        return ensure_drained(client, name, options, call.progress, check_mode=call.check_mode)


MODULE = Module(node_drain, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
