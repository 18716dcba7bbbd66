"""Where an API server is and who we are to it.

Importing the kubernetes library takes longer than most of our requests together, so it is loaded only for those
who need its `Configuration`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from .._errors import require_library

CONNECTIONS_KEPT = 32


@dataclass(frozen=True)
class Identity:
    """`authorization` is the whole value of that header."""

    authorization: str = field(default="", repr=False)
    cert_file: str | None = None
    key_file: str | None = None


@dataclass(frozen=True)
class Endpoint:
    """`identity` is asked before each request. `renew` makes it fetch new credentials, where there are any to get."""

    url: str
    identity: Callable[[], Identity] = Identity
    renew: Callable[[], None] | None = None
    ca_file: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    headers: Sequence[tuple[str, str]] = ()

    def connection_pool(self, identity: Identity) -> Any:
        import urllib3

        settings: dict[str, Any] = {"maxsize": CONNECTIONS_KEPT}
        if self.url.startswith("https"):
            settings.update(
                cert_reqs="CERT_REQUIRED" if self.verify else "CERT_NONE",
                ca_certs=self.ca_file,
                cert_file=identity.cert_file,
                key_file=identity.key_file,
                server_hostname=self.server_name,
            )
        if not self.proxy:
            return urllib3.PoolManager(**settings)
        if self.proxy.startswith("socks"):
            require_library("socks", "PySocks")
            from urllib3.contrib.socks import SOCKSProxyManager

            # As in kubectl, the proxy resolves the server's name.
            return SOCKSProxyManager(self.proxy.replace("socks5:", "socks5h:", 1), **settings)
        login = urllib3.util.parse_url(self.proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
        return urllib3.ProxyManager(self.proxy, proxy_headers=headers, **settings)

    def configuration(self) -> Any:
        """The same settings, in the kubernetes library's form."""
        require_library("kubernetes", "kubernetes")
        from kubernetes.client import Configuration

        def refresh(target: Any) -> None:
            identity = self.identity()
            target.cert_file, target.key_file = identity.cert_file, identity.key_file
            if identity.authorization:
                # Versions of the library differ in which key they read.
                target.api_key.update(dict.fromkeys(("authorization", "BearerToken"), identity.authorization))

        configuration = Configuration(host=self.url)
        configuration.ssl_ca_cert, configuration.verify_ssl = self.ca_file, self.verify
        configuration.tls_server_name = self.server_name
        configuration.proxy, configuration.no_proxy = self.proxy, None
        configuration.refresh_api_key_hook = refresh
        refresh(configuration)
        return configuration
