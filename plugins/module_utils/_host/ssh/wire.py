"""The byte stream under an SSH connection, and the watch for a peer that has gone silent."""

from __future__ import annotations

import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

PING_SECONDS = 15
DEAD_SECONDS = 105
CONNECT_SECONDS = 10
TICK_SECONDS = 1


class Wire:
    """What paramiko takes for a socket. The watch runs in paramiko's reading thread, so it needs none of its own.

    stream: a socket, or a channel of a jump host.
    patience: seconds to wait for the server's first byte.
    """

    def __init__(self, stream: Any, patience: float) -> None:
        self.ping: Callable[[], None] | None = None
        self.has_spoken = False
        self.problem = ""
        self._closed = False
        self._stream = stream
        self._patience = patience
        self._heard = self._pinged = time.monotonic()
        stream.settimeout(TICK_SECONDS)
        if isinstance(stream, socket.socket) and stream.family in (socket.AF_INET, socket.AF_INET6):
            with suppress(OSError):
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def settimeout(self, seconds: float) -> None:
        """Ignored: paramiko would wake up ten times a second on each connection."""

    def recv(self, size: int) -> bytes:
        try:
            data: bytes = self._stream.recv(size)
        except TimeoutError:
            self._give_up_if_silent()
            if self.ping and time.monotonic() - max(self._heard, self._pinged) >= PING_SECONDS:
                self._pinged = time.monotonic()
                self.ping()
            raise
        self._heard = time.monotonic()
        self.has_spoken |= bool(data)
        return data

    def send(self, data: bytes) -> int:
        try:
            return int(self._stream.send(data))
        except TimeoutError:
            self._give_up_if_silent()
            raise

    def close(self) -> None:
        self._closed = True
        if isinstance(self._stream, socket.socket):
            with suppress(OSError):
                self._stream.shutdown(socket.SHUT_RDWR)
        with suppress(Exception):  # A channel's last message fails in many ways once its jump host is gone.
            self._stream.close()

    def _give_up_if_silent(self) -> None:
        limit = DEAD_SECONDS if self.has_spoken else self._patience
        if time.monotonic() - self._heard >= limit:
            self.problem = f"it was silent for {limit:g} s"
            self.close()
            raise EOFError


class CommandWire(Wire):
    """Through a ProxyCommand. What the command says on standard error becomes the `problem`."""

    def __init__(self, command: str, patience: float) -> None:
        ours, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (lives until close)
        with theirs:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"], stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._errors
            )
        super().__init__(ours, patience)

    def close(self) -> None:
        super().close()
        self._process.terminate()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        with suppress(ValueError), self._errors:
            self._errors.seek(0)
            if said := self._errors.read(2000).decode(errors="replace").strip():
                self.problem = f"its ProxyCommand said: {said}"
