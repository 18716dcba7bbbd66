"""Made-up snapshots, in the shape that etcd gives them, and what else an archive has."""

import hashlib

from ansible_collections.machinist.k8s.plugins.module_utils._host.holding import AUTHORITIES
from ansible_collections.machinist.k8s.plugins.module_utils._model.backup import Origin

FILES = {path: f"made up for {path}".encode() for path in AUTHORITIES}
ORIGIN = Origin(
    cluster="shop",
    machine="shop-cp-0",
    authority="0123456789abcdef",
    version="1.34.3",
    endpoint="api.shop.machinist.internal:6443",
    pod_cidr="10.244.0.0/16",
    service_cidr="10.96.0.0/12",
    dns_domain="cluster.local",
    members=["shop-cp-0"],
    revision=7,
    taken=1_798_000_000,
)


def snapshot_of(content):
    padded = content + b" " * (-len(content) % 512)
    return padded + hashlib.sha256(padded).digest()


def as_grpc(snapshot, size=4096):
    """A message for each part, with the bytes that remain; the checksum comes last, and is not counted."""
    body = snapshot[:-32]
    parts = [(max(0, len(body) - start - size), body[start : start + size]) for start in range(0, len(body), size)]
    messages = [
        b"\x10" + _number(left) + b"\x1a" + _number(len(blob)) + blob for left, blob in (*parts, (0, snapshot[-32:]))
    ]
    return [b"\0" + len(message).to_bytes(4) + message for message in messages]


def _number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)
