"""Made-up snapshots, in the shape that etcd gives them."""

import hashlib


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
