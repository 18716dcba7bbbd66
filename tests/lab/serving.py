"""A kubelet's request for a serving certificate."""

import base64
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

KEY = ec.generate_private_key(ec.SECP256R1())


def names_of(node, address):
    return [x509.DNSName(node), x509.IPAddress(ipaddress.ip_address(address))]


def request_of(node, names, *, subject="", usages=("digital signature", "server auth")):
    """The spec, without what the API server adds of the sender."""
    subject = x509.Name.from_rfc4514_string(subject or f"CN=system:node:{node},O=system:nodes")
    builder = x509.CertificateSigningRequestBuilder(subject).add_extension(x509.SubjectAlternativeName(names), False)
    request = base64.b64encode(builder.sign(KEY, hashes.SHA256()).public_bytes(Encoding.PEM)).decode()
    return {"request": request, "signerName": "kubernetes.io/kubelet-serving", "usages": list(usages)}
