"""Host certificates, judged as OpenSSH does."""

from __future__ import annotations

import base64
import fnmatch
import time
from collections.abc import Collection


def flaw_of(certificate: bytes, name: str, authorities: Collection[str]) -> str:
    """Why it does not vouch for the host `name`; empty if it does. `authorities` are keys as "TYPE BASE64"."""
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    kind = certificate[4 : 4 + int.from_bytes(certificate[:4], "big")]
    try:
        parsed = formats.load_ssh_public_identity(kind + b" " + base64.b64encode(certificate))
        if not isinstance(parsed, formats.SSHCertificate) or parsed.type is not formats.SSHCertificateType.HOST:
            return "is not one for hosts"
        parsed.verify_cert_signature()
        signer = parsed.signature_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return "cannot be verified"
    names = [principal.decode(errors="replace") for principal in parsed.valid_principals]
    flaws = {
        "is signed by no @cert-authority of that host": signer not in authorities,
        "has expired or is not valid yet": not parsed.valid_after <= time.time() < parsed.valid_before,
        f"does not name {name}": bool(names) and not any(fnmatch.fnmatchcase(name, each) for each in names),
        "has critical options": bool(parsed.critical_options),
    }
    return next((flaw for flaw, holds in flaws.items() if holds), "")
