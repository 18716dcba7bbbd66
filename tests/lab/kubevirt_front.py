"""The door to the KubeVirt stand-in: a proxy before the real API server with admission, port-forward and faults."""

import base64
import contextlib
import hashlib
import json
import re
import secrets
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from websocket import ABNF
from websocket._abnf import frame_buffer

from tests.lab.kubevirt_admission import add_defaults, objections

SUBPROTOCOL = "plain.kubevirt.io"
WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
PORT_FORWARD = re.compile(
    r"/apis/subresources\.kubevirt\.io/v1/namespaces/([^/]+)/virtualmachineinstances/([^/]+)/portforward/(\d+)(?:/tcp)?"
)
VM_PATH = re.compile(r"/apis/kubevirt\.io/v1/namespaces/[^/]+/virtualmachines(/[^/]+)?")


class Front(ThreadingHTTPServer):
    """Passes requests that bear `token` on through `upstream`. `requests` lists (method, path and query) of each.

    `fault(method, path)` may return "down" to hang up before acting, or "lost" to hang up afterwards. The method of a
    dry run is DRY-RUN there.
    `dial(address, port)` gives a socket to a guest. `after_write()` is called after each write.
    """

    request_queue_size = 256
    block_on_close = False

    def __init__(self, folder, upstream, dial, after_write):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.token = secrets.token_hex(16)
        self.upstream, self.dial, self.after_write = upstream, dial, after_write
        self.fault = lambda method, path: None
        self.bridge_on_pod_network = True
        self.requests = []
        self.pongs = 0
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), self.tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def _serve(self):
        front, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        front.requests.append((self.command, self.path))
        fault = front.fault("DRY-RUN" if "dryRun" in url.query else self.command, url.path)
        self.close_connection = bool(fault)
        if fault == "down":
            return
        try:
            if self.headers.get("Authorization") != f"Bearer {front.token}":
                raise _refusal(401, "Unauthorized", "Unauthorized")
            if match := PORT_FORWARD.fullmatch(url.path):
                self._port_forward(*match.groups())
                return
            status, answer = 201 if self.command == "POST" else 200, self._pass_on(url, body)
        except ApiError as error:
            status, answer = error.status, error.body
        if self.command != "GET":
            front.after_write()
        if not fault:
            payload = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve  # noqa: N815

    def _pass_on(self, url, body):
        def send(**query):
            kind, query = self.headers.get("Content-Type", ""), {**dict(parse_qsl(url.query)), **query}
            return self.server.upstream.request(self.command, url.path, query=query, body=body, content_type=kind)

        if self.command in ("POST", "PUT", "PATCH") and VM_PATH.fullmatch(url.path):
            if self.command == "POST":
                add_defaults(body)
            # The schema has its say first, as before a validating webhook.
            outcome = send(dryRun="All", fieldValidation="Strict")
            if found := list(objections(outcome, bridge_on_pod_network=self.server.bridge_on_pod_network))[:10]:
                raise _refusal(422, "Invalid", f"admission webhook denied the request: {', '.join(found)}")
        return send()

    def _port_forward(self, namespace, name, port):
        upstream = self.server.upstream
        right = {"group": "subresources.kubevirt.io", "resource": "virtualmachineinstances", "verb": "get"}
        review = {"spec": {"resourceAttributes": {**right, "subresource": "portforward", "namespace": namespace}}}
        if not upstream.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"]["allowed"]:
            raise _refusal(403, "Forbidden", "portforward is forbidden")
        vmi = upstream.request("GET", f"/apis/kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances/{name}")
        status = vmi.get("status", {})
        if any(each["type"] == "Paused" for each in status.get("conditions", ())):
            raise _refusal(409, "Conflict", "VMI is paused")
        if not status.get("interfaces") or self.headers.get("Sec-WebSocket-Protocol") != SUBPROTOCOL:
            raise _refusal(400, "BadRequest", "no network interfaces are present, or the subprotocol is wrong")
        try:
            guest = self.server.dial(status["interfaces"][0]["ipAddress"], int(port))
        except OSError as error:
            raise _refusal(500, "InternalError", f"dialing VM: {error}") from None
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_SALT).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.send_header("Sec-WebSocket-Protocol", SUBPROTOCOL)
        self.end_headers()
        self.close_connection = True
        with guest:
            self._relay(guest)

    def _relay(self, guest):
        client = self.connection

        def receive(size):
            if not (data := client.recv(size)):
                raise ConnectionResetError
            return data

        def send(opcode, data):
            client.sendall(ABNF(1, 0, 0, 0, opcode, 0, data).format())

        frames = frame_buffer(receive, True)
        send(ABNF.OPCODE_PING, b"")
        while True:
            ready = [client] if client.pending() else select.select([client, guest], [], [], 1)[0]
            if not ready:
                send(ABNF.OPCODE_PING, b"")
            if guest in ready:
                if not (data := guest.recv(65536)):
                    return
                send(ABNF.OPCODE_BINARY, data)
            if client in ready:
                frame = frames.recv_frame()
                if frame.opcode == ABNF.OPCODE_CLOSE:
                    return
                if frame.opcode == ABNF.OPCODE_BINARY:
                    guest.sendall(frame.data)
                self.server.pongs += frame.opcode == ABNF.OPCODE_PONG


def _refusal(code, reason, message):
    return ApiError(code, reason, {"kind": "Status", "code": code, "reason": reason, "message": message})
