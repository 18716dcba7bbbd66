"""NetworkPolicy on the built-in network: upstream's kube-network-policies enforces it, or the API refuses it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .client import KubeClient

IMAGE = "registry.k8s.io/networking/kube-network-policies:v1.1.1"
NAME = "machinist-network-policies"
POLICIES = "/apis/networking.k8s.io/v1/networkpolicies"
DAEMON_SET = f"/apis/apps/v1/namespaces/kube-system/daemonsets/{NAME}"
_ADMISSION = "admissionregistration.k8s.io/v1"
_REFUSAL = (
    "Nothing in this cluster would enforce a NetworkPolicy, as its nodes reach no registry. Let them pull "
    f"{IMAGE} and set network.policies to enforce, or set it to ignore; then run provision."
)


def apply_mode(client: KubeClient, mode: str) -> None:
    """`mode` is a value of network.policies. What another has installed goes afterwards, so there is no gap."""
    objects = {"enforce": _enforcer(), "refuse": _guard()}
    for manifest in objects.pop(mode, ()):
        client.apply(_path(manifest), manifest)
    for path in (_path(manifest) for manifests in objects.values() for manifest in reversed(manifests)):
        if client.get(path):
            client.delete(path)


def _path(manifest: Mapping[str, Any]) -> str:
    version, plural = manifest["apiVersion"], f"{manifest['kind'].lower()}s".replace("policys", "policies")
    scope = "/namespaces/kube-system" * ("namespace" in manifest["metadata"])
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{NAME}"


def unenforced(client: KubeClient) -> tuple[list[str], str]:
    """The policies that are not enforced on every node, and why."""
    names = [f"{item['metadata']['namespace']}/{item['metadata']['name']}" for item in client.list(POLICIES)]
    agents = client.get(DAEMON_SET) if names else None
    if agents is None:
        return names, "nothing enforces them"
    ready, wanted = (agents.get("status", {}).get(key, 0) for key in ("numberReady", "desiredNumberScheduled"))
    return (
        ([], "") if ready and ready >= wanted else (names, f"{ready} of {wanted} pods of kube-system/{NAME} are ready")
    )


def _enforcer() -> list[Mapping[str, Any]]:
    here, rbac = {"name": NAME, "namespace": "kube-system"}, "rbac.authorization.k8s.io"
    watched = {"": ["namespaces", "pods"], "networking.k8s.io": ["networkpolicies"]}
    rules = [{"apiGroups": [group], "resources": kinds, "verbs": ["list", "watch"]} for group, kinds in watched.items()]
    folders = {"nri": "/var/run/nri", "netns": "/var/run/netns"}
    container = {
        "name": "agent",
        "image": IMAGE,
        "args": ["/bin/netpol", "--hostname-override=$(NODE)", "--nfqueue-id=98"],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"requests": {"cpu": "100m", "memory": "50Mi"}},
        "securityContext": {"privileged": True},
        "volumeMounts": [
            {"name": name, "mountPath": path, "mountPropagation": "HostToContainer"} for name, path in folders.items()
        ],
    }
    pod = {
        "containers": [container],
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "serviceAccountName": NAME,
        "tolerations": [{"operator": "Exists"}],
        "volumes": [
            {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}} for name, path in folders.items()
        ],
    }
    labels = {"k8s-app": NAME}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": here},
        {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": {"name": NAME}, "rules": rules},
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", **here}],
        },
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": here,
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        },
    ]


def _guard() -> list[Mapping[str, Any]]:
    common = {"apiVersion": _ADMISSION, "metadata": {"name": NAME}}
    rule = {
        "apiGroups": ["networking.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": ["networkpolicies"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": _REFUSAL}],
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        {**common, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
