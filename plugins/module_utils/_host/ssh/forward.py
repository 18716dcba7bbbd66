"""A port on the controller's loopback whose connections go through SSH."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from paramiko import Channel

from ..._base.errors import MachinistError
from .connection import LOST
from .session import PACKET_BYTES


class Forward:
    """Costs one thread, and two for each open connection."""

    def __init__(self, open_channel: Callable[[], Channel]) -> None:
        self._open_channel = open_channel
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.settimeout(1)  # Not every system wakes `accept` when the socket is shut down.
        self._clients: set[socket.socket] = set()
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in (self._listener, *self._clients.copy()):
            _shut(each, socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            with suppress(OSError):
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        """A failure shows as a closed connection, as it would without the tunnel."""
        self._clients.add(client)
        with client, suppress(MachinistError, *LOST), self._open_channel() as channel:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sender = threading.Thread(target=_send, args=(client, channel), daemon=True)
            sender.start()
            while data := channel.recv(2**18):
                client.sendall(data)
            _shut(client, socket.SHUT_WR)
            while sender.is_alive() and not channel.closed:
                sender.join(1)
            _shut(client, socket.SHUT_RDWR)
        self._clients.discard(client)


def _send(client: socket.socket, channel: Channel) -> None:
    try:
        while data := client.recv(PACKET_BYTES):
            channel.sendall(data)
        channel.shutdown_write()
    except LOST:
        with suppress(*LOST):
            channel.close()


def _shut(stream: socket.socket, how: int) -> None:
    with suppress(OSError):
        stream.shutdown(how)
