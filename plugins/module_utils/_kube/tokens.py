"""Join tokens: made when needed, short-lived, and marked so that any later run can revoke them."""

from __future__ import annotations

import base64
import hashlib
import secrets
import string

from .._model.machine import CLUSTER_LABEL, PREFIX
from .client import ApiError, KubeClient
from .times import seconds_of, timestamp_of

SECRETS = "/api/v1/namespaces/kube-system/secrets"
PURPOSE_LABEL = PREFIX + "purpose"
REQUESTED_LABEL = PREFIX + "requested-for"  # In place of the cluster's label, so that no run revokes the token.
FOR_WORKERS = "for.workers"
FOR_CONTROL_PLANE = "for.control-plane"


def new_token() -> str:
    characters = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
    return f"{characters[:6]}.{characters[6:]}"


def secret_name(token: str) -> str:
    return f"bootstrap-token-{token[:6]}"


def publish(
    client: KubeClient, token: str, *, cluster: str, purpose: str, seconds: float, label: str = CLUSTER_LABEL
) -> None:
    """`purpose` is one of the two constants, a requested token's name, or that of the machine with it in user data."""
    identifier, _, secret = token.partition(".")
    body = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": secret_name(token), "labels": {label: cluster, PURPOSE_LABEL: purpose}},
        "stringData": {
            "token-id": identifier,
            "token-secret": secret,
            "expiration": timestamp_of(client.now() + seconds),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }
    try:
        client.create(SECRETS, body)
    except ApiError as error:
        if error.status != 409:  # It is there if the reply to an earlier try was lost.
            raise


def list_tokens(client: KubeClient, cluster: str) -> dict[str, str]:
    """The purpose of each of ours, by its Secret's name."""
    items = client.list(SECRETS, labels={CLUSTER_LABEL: cluster}, fields={"type": "bootstrap.kubernetes.io/token"})
    return {item["metadata"]["name"]: item["metadata"]["labels"].get(PURPOSE_LABEL, "") for item in items}


def list_requested(client: KubeClient, cluster: str, name: str) -> dict[str, float]:
    """When each token of that name ends."""
    found = {}
    for item in client.list(SECRETS, labels={REQUESTED_LABEL: cluster, PURPOSE_LABEL: name}):
        data = {key: base64.b64decode(value).decode() for key, value in item["data"].items()}
        found[f"{data['token-id']}.{data['token-secret']}"] = seconds_of(data.get("expiration"))
    return found


def revoke(client: KubeClient, name: str, purpose: str) -> None:
    if purpose == FOR_CONTROL_PLANE and (certificates := client.get(f"{SECRETS}/kubeadm-certs")):
        # It holds the CA keys, encrypted. Its owner is a token that kubeadm made only to time it out.
        for owner in certificates["metadata"].get("ownerReferences") or ():
            if owner["name"].startswith("bootstrap-token-"):
                client.delete(f"{SECRETS}/{owner['name']}")
        client.delete(f"{SECRETS}/kubeadm-certs")
    client.delete(f"{SECRETS}/{name}")


def ca_hash(ca: str) -> str:
    """kubeadm's pin of a CA, from its PEM in base64."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_pem_x509_certificate(base64.b64decode(ca)).public_key()
    return "sha256:" + hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()
