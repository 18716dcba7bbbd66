"""A relay to one loopback port, whose connections a test can cut. It can also act as an HTTP proxy for that port."""

import contextlib
import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """As a proxy it records each CONNECT request in `tunnels`, and goes to `port` whatever was asked for."""

    daemon_threads = True

    def __init__(self, port, *, proxy=False):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.tunnels = []
        self.down = False
        self.refusals = 0
        self._port = port
        self._proxy = proxy
        self._connections = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self):
        while self._connections:
            with contextlib.suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        self._connections.append(request)
        if self.down:
            self.refusals += 1
            return
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as upstream:
            if self._proxy:
                with request.makefile("rb") as lines:
                    self.tunnels.append(b"".join(iter(lambda: lines.readline().rstrip(), b"")).decode())
                request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {request: upstream, upstream: request}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                other[source].sendall(data)
