"""From a kubeconfig, or the service account of the pod that we run in, to a client."""

from __future__ import annotations

import base64
import ipaddress
import os
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from .._errors import Denied, InvalidInput, require_library
from .client import KubeClient
from .endpoint import Endpoint, Identity
from .exec_plugin import ExecPlugin
from .key_files import key_file
from .kubeconfig import FILE_KEYS, Context, default_paths, read_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# As in kubectl, any of these makes an exec plugin unnecessary.
STATIC_KEYS = {"token", "tokenFile", "client-certificate"}
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def connect(
    kubeconfig: str | Mapping[str, Any] | None, *, context: str | None = None, field: str = "kubeconfig"
) -> KubeClient:
    """`kubeconfig` is a path, YAML text, a mapping, or None for the default. Sends no request."""
    return client_for(find_context(kubeconfig, context, field), field)


def find_context(kubeconfig: str | Mapping[str, Any] | None, name: str | None, field: str) -> Context:
    if kubeconfig is not None or default_paths():
        return read_context(kubeconfig, name, field)
    own = None if name else pod_kubeconfig()
    if own is None:
        raise InvalidInput(
            field,
            "is not set, and there is no file at $KUBECONFIG or ~/.kube/config.",
            hint="Give a kubeconfig's path or content.",
        )
    return read_context(own, None, field)


def pod_kubeconfig() -> dict[str, Any] | None:
    """For the service account of the pod that we run in, if we do."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").is_file()):
        return None
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    file = SERVICE_ACCOUNT / "namespace"
    namespace = file.read_text(encoding="utf-8").strip() if file.is_file() else "default"
    return {
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": str(SERVICE_ACCOUNT / "token")}}],
    }


def client_for(context: Context, field: str) -> KubeClient:
    require_library("urllib3", "kubernetes")
    try:
        endpoint = _endpoint(context, field)
    except (KeyError, TypeError, ValueError, AttributeError):
        # These messages may quote the content.
        raise InvalidInput(field, "the context's cluster or user section is malformed.") from None
    # Broken credentials should fail now, before anything has changed.
    endpoint.identity()
    return KubeClient(endpoint, namespace=context.namespace)


def _endpoint(context: Context, field: str) -> Endpoint:
    cluster, user = _with_files(context.cluster, field), _with_files(context.user, field)
    server = urlsplit(cluster.get("server", ""))
    if server.scheme not in ("https", "http") or not server.hostname or server.username or server.port == 0:
        raise InvalidInput(field, "the server must be an address such as https://HOST:6443.")
    _check_tls_files(cluster, user, field)
    plugin = (
        ExecPlugin(user["exec"], context.cluster, field) if "exec" in user and not STATIC_KEYS & user.keys() else None
    )
    return Endpoint(
        url=server.geturl().rstrip("/"),
        identity=plugin.identity if plugin else _identity(user, field),
        renew=plugin.expire if plugin else None,
        ca_file=cluster.get("certificate-authority"),
        verify=cluster.get("insecure-skip-tls-verify") is not True,
        server_name=cluster.get("tls-server-name"),
        proxy=_proxy(cluster, server, field),
        headers=_impersonation(user),
    )


def _identity(user: Mapping[str, Any], field: str) -> Callable[[], Identity]:
    with_header = partial(Identity, cert_file=user.get("client-certificate"), key_file=user.get("client-key"))
    if "tokenFile" in user:
        # Read for each request, because the kubelet rotates a service account's token.
        return lambda: with_header(f"Bearer {_read_token(user['tokenFile'], field)}")
    if "token" in user:
        return partial(with_header, f"Bearer {user['token'].strip()}")
    if "username" in user:
        login = f"{user['username']}:{user.get('password', '')}"
        return partial(with_header, f"Basic {base64.b64encode(login.encode()).decode()}")
    if "auth-provider" in user:
        return partial(with_header, _provider_token(user["auth-provider"], field))
    return with_header


def _provider_token(provider: Mapping[str, Any], field: str) -> str:
    """The library knows the providers that came before exec plugins, and refreshes an OIDC token that has expired."""
    require_library("kubernetes", "kubernetes")
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"name": "only"}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    configuration = Configuration()
    try:
        KubeConfigLoader(document, active_context="only").load_and_set(configuration)
        return str(configuration.auth_settings()["BearerToken"]["value"])
    except Exception:
        # Each provider's SDK has exceptions of its own, and their messages may quote tokens.
        raise Denied(
            f"{field}: the auth-provider gave no token.", hint="Log in again, or use an exec plugin."
        ) from None


def _proxy(cluster: Mapping[str, Any], server: SplitResult, field: str) -> str | None:
    host = str(server.hostname)
    proxy, exceptions = cluster.get("proxy-url"), cluster.get("no-proxy")
    # As in kubectl, a proxy from the environment is not for this machine's own addresses.
    if not proxy and host not in LOOPBACK_HOSTS:
        proxy = _variable(f"{server.scheme}_proxy")
        exceptions = exceptions or _variable("no_proxy")
    if not proxy or any(_covers(entry.strip().lower(), host, server.netloc) for entry in (exceptions or "").split(",")):
        return None
    address = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if address.scheme not in ("http", "https", "socks5") or not address.hostname or address.port == 0:
        raise InvalidInput(field, "the proxy must be an http, https or socks5 URL.")
    return address.geturl()


def _variable(name: str) -> str | None:
    return os.environ.get(name.upper()) or os.environ.get(name)


def _covers(no_proxy_entry: str, host: str, host_and_port: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(no_proxy_entry, strict=False)
    except ValueError:
        domain = no_proxy_entry.lstrip("*.")
        return no_proxy_entry == "*" or any(f".{name}".endswith(f".{domain}") for name in (host, host_and_port))


def _with_files(section: Mapping[str, Any], field: str) -> dict[str, Any]:
    """The section with paths in place of its inline certificates and keys."""
    result = dict(section)
    for key in FILE_KEYS:
        if data := result.pop(f"{key}-data", None):
            try:
                result[key] = key_file(base64.b64decode(data))
            except ValueError:
                raise InvalidInput(field, f"{key}-data is not base64.") from None
        elif key in result and not os.access(result[key], os.R_OK):
            raise InvalidInput(field, f"cannot read the file that {key} names.")
    return result


def _check_tls_files(cluster: Mapping[str, Any], user: Mapping[str, Any], field: str) -> None:
    """A damaged key would otherwise look like a server that does not answer."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if "certificate-authority" in cluster:
            tls.load_verify_locations(cluster["certificate-authority"])
    except OSError:
        raise InvalidInput(field, "the certificate authority is not a PEM certificate.") from None
    try:
        if "client-certificate" in user:
            tls.load_cert_chain(user["client-certificate"], user.get("client-key"), password="")
    except OSError:
        raise InvalidInput(field, "the client certificate and key are not a matching, unencrypted PEM pair.") from None


def _read_token(path: str, field: str) -> str:
    try:
        return Path(path).read_text(encoding="ascii").strip()
    except (OSError, ValueError):
        raise InvalidInput(field, f"cannot read a token from {path}.") from None


def _impersonation(user: Mapping[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-Group", str(group)) for group in user.get("as-groups") or ()]
    names = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
    return headers + [(header, str(user[key])) for key, header in names.items() if key in user]
