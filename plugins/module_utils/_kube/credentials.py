"""From a kubeconfig, or the service account of the pod that we run in, to a client."""

from __future__ import annotations

import base64
import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._errors import InvalidInput, require_library
from .client import KubeClient
from .exec_plugin import ExecPlugin, set_token
from .key_files import key_file
from .kubeconfig import FILE_KEYS, Context, default_paths, read_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CONNECTIONS_KEPT = 32
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def connect(
    kubeconfig: str | Mapping[str, Any] | None, *, context: str | None = None, field: str = "kubeconfig"
) -> KubeClient:
    """`kubeconfig` is a path, YAML text, a mapping, or None for the default. Sends no request."""
    return client_for(find_context(kubeconfig, context, field), field)


def find_context(kubeconfig: str | Mapping[str, Any] | None, name: str | None, field: str) -> Context:
    if kubeconfig is not None or default_paths():
        return read_context(kubeconfig, name, field)
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if name or not (host and port and (SERVICE_ACCOUNT / "token").is_file()):
        raise InvalidInput(
            field,
            "is not set, and there is no file at $KUBECONFIG or ~/.kube/config.",
            hint="Give a kubeconfig's path or content.",
        )
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        cluster={
            "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
        },
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
        namespace=namespace.read_text(encoding="utf-8").strip() if namespace.is_file() else "default",
    )


def client_for(context: Context, field: str) -> KubeClient:
    require_library("kubernetes", "kubernetes")
    from kubernetes.config import ConfigException

    try:
        return _client(context, field)
    except (ConfigException, KeyError, TypeError, ValueError, AttributeError):
        # These messages may quote the content.
        raise InvalidInput(field, "the context's cluster or user section is malformed.") from None


def _client(context: Context, field: str) -> KubeClient:
    cluster, user = _with_files(context.cluster, field), _with_files(context.user, field)
    server = urlsplit(cluster.get("server", ""))
    if server.scheme not in ("https", "http") or not server.hostname or server.username or server.port == 0:
        raise InvalidInput(field, "the server must be an address such as https://HOST:6443.")
    _check_tls_files(cluster, user, field)
    plugin_section, token_file = user.pop("exec", None), user.pop("tokenFile", None)
    configuration = _configuration(cluster, user)
    if "proxy-url" in cluster:
        configuration.proxy, configuration.no_proxy = cluster["proxy-url"], cluster.get("no-proxy")
    elif server.hostname in LOOPBACK_HOSTS:
        # As in kubectl, a proxy from the environment is not for this machine's own addresses.
        configuration.proxy = None

    renew = None
    if token_file:
        # Read for each request, because the kubelet rotates a service account's token.
        configuration.refresh_api_key_hook = lambda target: set_token(target, _read_token(token_file, field))
        configuration.refresh_api_key_hook(configuration)
    elif plugin_section and "token" not in user:
        plugin = ExecPlugin(plugin_section, context.cluster, field)
        configuration.refresh_api_key_hook, renew = plugin.refresh, plugin.expire
        plugin.refresh(configuration)
    return KubeClient(configuration, namespace=context.namespace, headers=_impersonation(user), renew=renew)


def _configuration(cluster: Mapping[str, Any], user: Mapping[str, Any]) -> Any:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    document = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": user}],
    }
    configuration = Configuration()
    KubeConfigLoader(document).load_and_set(configuration)
    if "auth-provider" not in user:
        # The library's hook would put back, before each request, what the caller sets from here on.
        configuration.refresh_api_key_hook = None
    configuration.connection_pool_maxsize = CONNECTIONS_KEPT
    return configuration


def _with_files(section: Mapping[str, Any], field: str) -> dict[str, Any]:
    """Inline keys become files of ours, since the library would write them to disk."""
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
