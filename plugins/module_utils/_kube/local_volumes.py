"""Persistent volumes whose data is on a node's own disk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from .._model.node import Node
from .client import Json, KubeClient, segment
from .drain.model import read_pod
from .drain.selector import selector_from_object

VOLUMES = "/api/v1/persistentvolumes"
HOSTNAME_LABEL = "kubernetes.io/hostname"


def read_local_volumes(client: KubeClient, nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    """Those that hold data, each as its claim, by the name of a node. That node may be gone."""
    held, users = defaultdict[str, set[str]](set), dict[str, dict[str, set[str]]]()
    for volume in filter(_holds_data, client.list(VOLUMES)):
        spec, claim = volume["spec"], volume["spec"]["claimRef"]
        terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or ()
        names = {name for term in terms for name in _named_in(term)}
        if not names and spec.keys() & {"local", "hostPath"}:
            names = {node.name for term in terms for node in _matching(term, nodes)}
        if not terms and "hostPath" in spec:
            # Its data is wherever its pods run.
            if claim["namespace"] not in users:
                users[claim["namespace"]] = _nodes_by_claim(client, claim["namespace"])
            names = users[claim["namespace"]].get(claim["name"], set())
        for name in names:
            held[name].add(f"{claim['namespace']}/{claim['name']}")
    for node in nodes.values():
        if (hostname := node.labels.get(HOSTNAME_LABEL, "")) in held:
            held[node.name] |= held[hostname]
    return {name: sorted(claims) for name, claims in held.items()}


def _holds_data(volume: Json) -> bool:
    """It is bound, or has been released and is to be kept."""
    spec, phase = volume["spec"], (volume.get("status") or {}).get("phase")
    kept = spec.get("persistentVolumeReclaimPolicy") == "Retain"
    return bool(spec.get("claimRef")) and (phase == "Bound" or (phase == "Released" and kept))


def _named_in(term: Json) -> Sequence[str]:
    """CSI drivers of local disks have keys of their own, such as topology.topolvm.io/node and openebs.io/nodename."""
    return [
        value
        for rule in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ()))
        if rule["operator"] == "In" and rule["key"].lower().endswith(("hostname", "node", "nodename", "metadata.name"))
        for value in rule["values"]
    ]


def _matching(term: Json, nodes: Mapping[str, Node]) -> Sequence[Node]:
    """Rules that compare numbers count as met, which errs on the side of asking."""
    rules = [rule for rule in term.get("matchExpressions") or () if rule["operator"] not in ("Gt", "Lt")]
    selector = selector_from_object({"matchExpressions": rules})
    return [node for node in nodes.values() if selector.matches(node.labels)]


def _nodes_by_claim(client: KubeClient, namespace: str) -> dict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for pod in client.list(f"/api/v1/namespaces/{segment(namespace)}/pods"):
        for claim in read_pod(pod).claims if pod["spec"].get("nodeName") else ():
            found[claim].add(pod["spec"]["nodeName"])
    return found
