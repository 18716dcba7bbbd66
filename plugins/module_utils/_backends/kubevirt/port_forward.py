"""A TCP connection to a guest through KubeVirt's WebSocket, as an ordinary socket."""

from __future__ import annotations

import contextlib
import json
import selectors
import socket
import ssl
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from ..._base.errors import Denied, MachinistError, Unreachable, require_library
from ..._kube.client import segment
from .api import Namespace

if TYPE_CHECKING:
    from ..._kube.endpoint import Endpoint

SUBPROTOCOL = "plain.kubevirt.io"
CONNECT_SECONDS = 20
# The server pings every second.
SILENCE_SECONDS = 60
CHUNK = 64 * 1024


def open_socket(namespace: Namespace, name: str, port: int) -> socket.socket:
    """Closing it ends the tunnel and its thread."""
    require_library("websocket", "websocket-client")
    path = f"/apis/subresources.kubevirt.io/v1/namespaces/{namespace.name}/virtualmachineinstances/{segment(name)}"
    endpoint, what = namespace.client.endpoint, f"the port-forward to port {port} of {name}"
    try:
        tunnel = _connect(endpoint, f"{path}/portforward/{port}", what)
    except Denied:
        if not endpoint.renews:
            raise
        endpoint.renew()
        tunnel = _connect(endpoint, f"{path}/portforward/{port}", what)
    near, far = socket.socketpair()
    threading.Thread(target=_relay, args=(tunnel, far), name=f"port-forward {name}", daemon=True).start()
    return near


def _connect(endpoint: Endpoint, path: str, what: str) -> Any:
    import websocket

    identity = endpoint.identity()
    headers = [*endpoint.headers, *([("Authorization", identity.authorization)] if identity.authorization else [])]
    try:
        tunnel = websocket.create_connection(
            endpoint.url.replace("http", "ws", 1) + path,
            timeout=CONNECT_SECONDS,
            subprotocols=[SUBPROTOCOL],
            header=[f"{key}: {value}" for key, value in headers],
            sslopt={"context": identity.tls, "server_hostname": endpoint.server_name},
            suppress_origin=True,
            # A redirect would carry the credentials elsewhere.
            redirect_limit=0,
            **_proxy_options(endpoint.proxy),
        )
    except websocket.WebSocketBadStatusException as error:
        message = f"KubeVirt answered {what} with {error.status_code}{_explanation(error)}."
        if error.status_code in (401, 403):
            raise Denied(message, hint="It takes the right to get virtualmachineinstances/portforward.") from None
        raise Unreachable(message) from None
    except (websocket.WebSocketException, OSError) as error:
        raise Unreachable(f"The Kubernetes API at {endpoint.url} did not answer {what}: {error}.") from None
    if tunnel.getstatus() != 101:
        tunnel.shutdown()
        raise Unreachable(f"KubeVirt answered {what} with {tunnel.getstatus()}.")
    tunnel.settimeout(SILENCE_SECONDS)
    return tunnel


def _explanation(error: Any) -> str:
    try:
        return f": {json.loads(error.resp_body)['message'][:300].rstrip('.')}"
    except (ValueError, KeyError, TypeError, AttributeError):
        return ""


def _proxy_options(proxy: str | None) -> dict[str, Any]:
    """The endpoint has already weighed the environment, so the library must not."""
    if not proxy:
        return {"http_no_proxy": ["*"]}
    address = urlsplit(proxy)
    if address.scheme == "https":
        raise MachinistError("A port-forward cannot pass an https proxy.", hint="Use an http or socks5 proxy.")
    if address.scheme == "socks5":
        require_library("python_socks", "python-socks")
    return {
        "proxy_type": "http" if address.scheme == "http" else "socks5h",
        "http_proxy_host": address.hostname,
        "http_proxy_port": address.port or (80 if address.scheme == "http" else 1080),
        "http_proxy_auth": (unquote(address.username), unquote(address.password or "")) if address.username else None,
        "http_no_proxy": ["none.invalid"],
    }


def _relay(tunnel: Any, local: socket.socket) -> None:
    """One thread for both ways, since a TLS connection must not be used from two. Any fault shows as an end of file."""
    from websocket import ABNF, WebSocketException

    with local, selectors.DefaultSelector() as selector, contextlib.suppress(WebSocketException, OSError):
        remote = tunnel.sock
        selector.register(local, selectors.EVENT_READ)
        selector.register(remote, selectors.EVENT_READ)
        while True:
            # What TLS has already decrypted does not wake a selector.
            buffered = isinstance(remote, ssl.SSLSocket) and remote.pending()
            ready = [remote] if buffered else [key.fileobj for key, _ in selector.select(SILENCE_SECONDS)]
            if not ready:
                break
            if remote in ready:
                # This also answers pings.
                opcode, data = tunnel.recv_data(control_frame=True)
                if opcode == ABNF.OPCODE_CLOSE:
                    break
                if opcode == ABNF.OPCODE_BINARY:
                    local.sendall(data)
            if local in ready:
                if not (data := local.recv(CHUNK)):
                    tunnel.close()
                    break
                tunnel.send_binary(data)
    tunnel.shutdown()
