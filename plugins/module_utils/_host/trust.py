"""The phase `trust`: CA certificates and the HTTP proxy."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from .._base.errors import InvalidInput, require_library
from .._model.credentials import Credentials
from .._model.spec import ClusterSpec
from .preparation import BASICS, PACKAGE_MANAGER, PROXY_FILE, SERVICES
from .script import Script

MAX_CA_BYTES = 1 << 20

_APPLY = r"""
set_file $PROXY_FILE "$PROXY_VARIABLES" 600 containerd
set_file /etc/systemd/system/containerd.service.d/machinist-proxy.conf "$PROXY_DROP_IN" 644 containerd
if [ "$family" = debian ]; then set_file /etc/apt/apt.conf.d/90machinist-proxy "$APT_PROXY" "$APT_PROXY_MODE"; fi

anchors=/usr/local/share/ca-certificates
if has update-ca-trust; then anchors=/etc/pki/ca-trust/source/anchors; fi
for file in $anchors/machinist-*.crt; do
  name=${file##*/machinist-}
  [[ " $CA_NAMES " == *" ${name%.crt} "* ]] || set_file "$file" "" 644 certificates
done
for name in $CA_NAMES; do
  variable=CA_$name
  set_file "$anchors/machinist-$name.crt" "${!variable}" 644 certificates
done
if is_due certificates; then
  if has update-ca-trust; then
    update-ca-trust extract
  else
    has update-ca-certificates || install_packages ca-certificates
    # It would leave our links, by name and by hash, when their file is gone.
    find /etc/ssl/certs -xtype l \( -name 'machinist-*' -o -lname 'machinist-*' \) -delete
    update-ca-certificates
  fi
  # It reads the system's certificates only once.
  make_due containerd
  settle certificates
fi

if is_due containerd; then
  make_due units
  reload_units
  if systemctl -q is-active containerd.service; then systemctl restart containerd.service; fi
  settle containerd
fi
"""

UNDO_TRUST = f"""
undo_trust() {{
local PROXY_VARIABLES='' PROXY_DROP_IN='' APT_PROXY='' APT_PROXY_MODE=644 CA_NAMES=''
{_APPLY}
}}
"""


def trust_script(
    cluster: ClusterSpec, credentials: Credentials, certificates: Sequence[str], no_proxy: Sequence[str]
) -> Script:
    """The proxy stays out of /etc/environment, from where kubeadm would copy it into the static pods."""
    proxies = _proxies(cluster, credentials)
    environment = {f"{scheme}_proxy": url for scheme, url in proxies.items()}
    apt = [f'Acquire::{scheme}::Proxy "{url}";\n' for scheme, url in proxies.items()]
    if proxies:
        environment["no_proxy"] = ",".join(no_proxy).replace("'", "")
        hosts = [entry for entry in no_proxy if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", entry)]
        apt += [f'Acquire::{scheme}::Proxy::{host} "DIRECT";\n' for scheme in proxies for host in hosts]
    named = {hashlib.sha256(text.encode()).hexdigest()[:16]: text for text in certificates}
    variables = {
        # Read by both bash and systemd.
        "PROXY_VARIABLES": "".join(f"{key}='{value}'\n{key.upper()}='{value}'\n" for key, value in environment.items()),
        "PROXY_DROP_IN": f"[Service]\nEnvironmentFile=-{PROXY_FILE}\n" if proxies else "",
        "APT_PROXY": "".join(apt),
        "APT_PROXY_MODE": "600" if credentials.proxy_login else "644",
        "CA_NAMES": " ".join(sorted(named)),
        **{f"CA_{name}": text for name, text in sorted(named.items())},
    }
    return Script("trust", BASICS + PACKAGE_MANAGER + SERVICES + _APPLY, variables)


def no_proxy(cluster: ClusterSpec, extra: Sequence[str]) -> list[str]:
    """What is reached directly. `extra` takes what the declaration does not tell, such as the machines' addresses."""
    network = cluster.network
    entries = [
        *("localhost", "127.0.0.1", "127.0.0.0/8", "::1"),
        *(str(cidr) for cidr in (network.pod_cidr, network.service_cidr, network.node_cidr) if cidr),
        *(".svc", f".{network.dns_domain}", ".machinist.internal"),
        cluster.api_endpoint.rpartition(":")[0],
        cluster.kube_vip.address if cluster.kube_vip else "",
        *extra,
        *(cluster.proxy.no_proxy if cluster.proxy else ()),
    ]
    # curl and apt know .example but not *.example.
    parts = (re.sub(r"^\*\.", ".", part) for entry in entries for part in entry.split(","))
    return list(dict.fromkeys(part for part in parts if part))


def load_certificates(cluster: ClusterSpec) -> list[str]:
    """One PEM text for each certificate, without repeats."""
    found = [
        certificate
        for index, entry in enumerate(cluster.trusted_cas)
        for certificate in _certificates_in(entry, f"trusted_cas[{index}]")
    ]
    return list(dict.fromkeys(found))


def _proxies(cluster: ClusterSpec, credentials: Credentials) -> dict[str, str]:
    if cluster.proxy is None:
        return {}
    login = ":".join(quote(part, safe="") for part in credentials.proxy_login.split(":", 1))
    urls = {"http": cluster.proxy.http, "https": cluster.proxy.https or cluster.proxy.http}
    return {scheme: url.replace("://", f"://{login}@", 1) if login else url for scheme, url in urls.items() if url}


def _certificates_in(entry: str, field: str) -> list[str]:
    require_library("cryptography", "cryptography")
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    data = entry.encode() if "-----BEGIN" in entry else _read(entry.strip(), field)
    if len(data) > MAX_CA_BYTES:
        raise InvalidInput(field, "is larger than 1 MiB.", hint="Give only your own CA certificates.")
    if b"PRIVATE KEY-----" in data:
        raise InvalidInput(field, "holds a private key.", hint="Give the certificate alone.")
    try:
        is_pem = b"-----BEGIN" in data
        certificates = x509.load_pem_x509_certificates(data) if is_pem else [x509.load_der_x509_certificate(data)]
    except (ValueError, x509.InvalidVersion) as error:
        hint = "Give PEM text with its line breaks, or the path of a PEM or DER file."
        raise InvalidInput(field, "holds no valid certificate.", hint=hint) from error
    return [certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates]


def _read(path: str, field: str) -> bytes:
    try:
        file = Path(path).expanduser()
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(MAX_CA_BYTES + 1)
        reason = "no such file"
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "not a path"
    raise InvalidInput(field, f"{path[:100]!r} is neither PEM text nor a readable file ({reason}).")
