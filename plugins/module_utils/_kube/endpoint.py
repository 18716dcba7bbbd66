"""Where an API server is and who we are to it, by the kubernetes library. All that we override of it is in this file.

Importing it takes longer than most of our requests together, so only those who connect do.
"""

from __future__ import annotations

import base64
import json
import math
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import kube_config
from kubernetes.config.exec_provider import ExecProvider

from .._base.errors import Denied, InvalidInput, MachinistError, require_library
from .._base.folders import MEMORY_FOLDER
from .kubeconfig import KubeContext

CONNECTIONS_KEPT = 32
PLUGIN_SECONDS = 120
EXPIRY_MARGIN_SECONDS = 10
_LOOPBACK = "localhost,127.0.0.1,::1"
_loading = threading.Lock()  # The library keeps its key files in one table for the whole process.


@dataclass(frozen=True)
class Identity:
    """`authorization` is the whole value of that header. `pool` has our certificate, which `tls` holds."""

    authorization: str = field(repr=False)
    tls: ssl.SSLContext
    pool: Any
    expiry: float


class Endpoint:
    """`field` names the kubeconfig in errors, which never quote it."""

    def __init__(self, context: KubeContext, field: str) -> None:
        self._cluster, self._user, self._field = context.cluster, dict(context.user), field
        # As in kubectl, a file wins over a token, and any static credentials over a plugin.
        self._user.pop("token" if "tokenFile" in self._user else "", None)
        if self._user.keys() & {"token", "tokenFile", "client-certificate", "client-certificate-data"}:
            self._user.pop("exec", None)
        server = urlsplit(self._cluster.get("server", ""))
        if server.scheme not in ("https", "http") or not server.hostname or server.username or server.port == 0:
            raise InvalidInput(field, "the server must be an address such as https://HOST:6443.")
        self.url = server.geturl().rstrip("/")
        self.server_name: str | None = self._cluster.get("tls-server-name")
        self.proxy = self._choose_proxy()
        self.headers = [("Impersonate-Group", str(group)) for group in self._user.get("as-groups") or ()]
        names = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
        self.headers += [(header, str(self._user[key])) for key, header in names.items() if key in self._user]
        self.renews = "exec" in self._user or "tokenFile" in self._user
        self._lock = threading.Lock()
        self._identity = self._load()

    def identity(self) -> Identity:
        with self._lock:
            if time.time() >= self._identity.expiry - EXPIRY_MARGIN_SECONDS:
                self._identity = self._load()
            return self._identity

    def renew(self) -> None:
        """After the credentials were rejected."""
        with self._lock:
            self._identity = self._load()

    def close(self) -> None:
        self._identity.pool.clear()

    def _choose_proxy(self) -> str | None:
        """As in kubectl, a proxy from the environment is not for this machine's own addresses."""
        proxy, exceptions = self._cluster.get("proxy-url"), self._cluster.get("no-proxy")
        if not proxy:
            settings = Configuration(host=self.url)
            proxy, exceptions = settings.proxy, f"{exceptions or settings.no_proxy or ''},{_LOOPBACK}"
        if not proxy or should_bypass_proxies(self.url, (exceptions or "").replace("*.", ".")):
            return None
        address = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme not in ("http", "https", "socks5") or not address.hostname or address.port == 0:
            raise InvalidInput(self._field, "the proxy must be an http, https or socks5 URL.")
        login, at, place = address.netloc.rpartition("@")  # urllib3 would take a backslash in it for the host's end.
        return str(address._replace(netloc=quote(login, safe="%:") + at + place).geturl())

    def _load(self) -> Identity:
        """The library writes inline keys to files. They are private, in memory if possible, and gone in a moment."""
        user, expiry = self._credentials()
        document = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": self._cluster}],
            "users": [{"name": "only", "user": user}] if user else [],
        }
        settings = Configuration(host=self.url, retries=False)
        with _loading:
            folder = tempfile.mkdtemp(dir=MEMORY_FOLDER)
            try:
                kube_config.KubeConfigLoader(document, "only", temp_file_path=folder).load_and_set(settings)
                tls = self._tls(settings)
            except MachinistError:
                raise
            except Exception:
                # Each provider's SDK has exceptions of its own, and any of these messages may quote a key.
                raise self._why_not(user) from None
            finally:
                kube_config._cleanup_temp_files()
                shutil.rmtree(folder)
        authorization = next(iter(settings.api_key.values()), "").strip()
        if "auth-provider" in user and not authorization:
            raise self._why_not(user)
        return Identity(authorization, tls, self._pool(settings, tls), expiry)

    def _why_not(self, user: dict[str, Any]) -> MachinistError:
        if "auth-provider" in user:
            return Denied(
                f"{self._field}: the auth-provider gave no token.", hint="Log in again, or use an exec plugin."
            )
        return InvalidInput(self._field, "a file that it names cannot be read, or a -data value is not base64.")

    def _credentials(self) -> tuple[dict[str, Any], float]:
        """The user section with what its plugin gives, and when that ends."""
        if "exec" not in self._user:
            # The kubelet rotates a service account's token.
            return self._user, time.time() + 60 if "tokenFile" in self._user else math.inf
        try:
            status = json.loads(self._run_plugin())["status"]
            user = {"token": status["token"]} if status.get("token") else {}
            if status.get("clientCertificateData") or not user:
                for name, key in (("certificate", "clientCertificateData"), ("key", "clientKeyData")):
                    user[f"client-{name}-data"] = base64.b64encode(status[key].encode()).decode()
            ends = status.get("expirationTimestamp")
            return user, datetime.fromisoformat(ends).timestamp() if ends else math.inf
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self._plugin_failure("printed no ExecCredential with a token or a certificate") from None

    def _run_plugin(self) -> bytes:
        """The library's own `run` has no deadline and may take the terminal, and its failure is only logged."""
        try:
            cluster = kube_config.ConfigNode("cluster", self._cluster)
            plugin = ExecProvider(kube_config.ConfigNode("exec", self._user["exec"]), None, cluster)
        except Exception:
            raise InvalidInput(self._field, "the context's cluster or user section is malformed.") from None
        spec: dict[str, Any] = {"interactive": False}
        if plugin.cluster:
            extensions = {entry["name"]: entry["extension"] for entry in self._cluster.get("extensions") or ()}
            spec["cluster"] = {**self._cluster, "config": extensions.get("client.authentication.k8s.io/exec")}
        request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
        environment = {name: str(value) for name, value in plugin.env.items()} | {"KUBERNETES_EXEC_INFO": request}
        try:
            done = subprocess.run(
                list(map(str, plugin.args)),
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PLUGIN_SECONDS,
                check=False,
            )
        except OSError as error:
            raise self._plugin_failure(f"cannot be started: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise self._plugin_failure(f"did not finish in {PLUGIN_SECONDS} s") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-500:].rstrip(".")
            raise self._plugin_failure(f"exited with {done.returncode}: {complaint}")
        return done.stdout

    def _plugin_failure(self, problem: str) -> Denied:
        return Denied(f"{self._field}: the credential plugin {self._user['exec']['command']} {problem}.")

    def _tls(self, settings: Configuration) -> ssl.SSLContext:
        """Loaded at once: the files go, and a damaged key would otherwise look like a server that does not answer."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, the cluster's CA need not be a root.
        settings.verify_ssl = self._cluster.get("insecure-skip-tls-verify") is not True
        if not settings.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        try:
            tls.load_verify_locations(settings.ssl_ca_cert) if settings.ssl_ca_cert else tls.load_default_certs()
        except OSError:
            raise InvalidInput(self._field, "the certificate authority is not a PEM certificate.") from None
        try:
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError:
            problem = "the client certificate and key are not a matching, unencrypted PEM pair."
            raise InvalidInput(self._field, problem) from None
        return tls

    def _pool(self, settings: Configuration, tls: ssl.SSLContext) -> Any:
        settings.ssl_ca_cert = settings.cert_file = settings.key_file = None
        settings.connection_pool_maxsize, settings.no_proxy = CONNECTIONS_KEPT, ""
        # As in kubectl, a SOCKS proxy resolves the server's name.
        settings.proxy = self.proxy and self.proxy.replace("socks5:", "socks5h:", 1)
        if self.proxy and self.proxy.startswith("socks"):
            require_library("socks", "PySocks")
        elif self.proxy and (login := urllib3.util.parse_url(self.proxy).auth):
            settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(login))
        pool = ApiClient(settings).rest_client.pool_manager
        pool.connection_pool_kw["ssl_context"] = tls
        return pool
