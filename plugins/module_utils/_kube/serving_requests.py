"""Kubelets' requests for serving certificates, which nothing in Kubernetes approves."""

from __future__ import annotations

import base64

from .._model.certificates import ServingRequest
from .client import Json, KubeClient, segment

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
SIGNER = "kubernetes.io/kubelet-serving"
_NODE_USER = "system:node:"


def newest_requests(client: KubeClient) -> dict[str, Json]:
    """By the node that has sent it. A kubelet that gets no answer asks again, and waits only for that one."""
    items = client.list(REQUESTS, fields={"spec.signerName": SIGNER})
    return {
        item["spec"]["username"].removeprefix(_NODE_USER): item
        for item in sorted(items, key=lambda item: item["metadata"]["creationTimestamp"])
        if item["spec"].get("username", "").startswith(_NODE_USER)
    }


def parse_request(item: Json) -> ServingRequest:
    spec, answers = item["spec"], {entry["type"] for entry in (item.get("status") or {}).get("conditions") or ()}
    subject, names = ((), ()) if answers else _contents(spec["request"])
    return ServingRequest(
        name=item["metadata"]["name"],
        pending=not answers,
        groups=spec.get("groups") or (),
        usages=spec.get("usages") or (),
        subject=subject,
        names=names,
    )


def approve(client: KubeClient, item: Json) -> None:
    """Its version is in the write, so it fails for any other request that has taken the name."""
    condition = {"type": "Approved", "status": "True", "reason": "MachinistApprove", "message": "It is of our machine."}
    body = {**item, "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    path = f"{REQUESTS}/{segment(item['metadata']['name'])}/approval"
    client.replace(path, {**body, "status": {"conditions": [condition]}})


def _contents(encoded: str) -> tuple[list[str], list[str]]:
    from cryptography import x509

    kinds: dict[type, str] = {x509.DNSName: "DNS", x509.IPAddress: "IP"}
    try:
        request = x509.load_pem_x509_csr(base64.b64decode(encoded))
        lists = [each.value for each in request.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        names = [f"{kinds.get(type(name), 'other')}:{str(name.value).lower()}" for listed in lists for name in listed]
        return [f"{part.rfc4514_attribute_name}={part.value!s}" for part in request.subject], names
    except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType, x509.InvalidVersion):
        return [], []
