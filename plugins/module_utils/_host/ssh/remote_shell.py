"""The Shell of one machine, over a connection that is made again when it is lost."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from paramiko import Channel

from ..._base.errors import Denied, MachinistError, TimedOut, Unreachable
from .. import jobs
from ..script import Script
from ..shell import Login, Result, ScriptFailed
from .connection import LOST, Connection
from .forward import Forward
from .network import Network
from .session import Deadline, RootSession
from .target import resolve
from .upload import pack

SESSIONS_AT_ONCE = 8  # sshd allows ten by default.
SUDO_SECONDS = 120
TUNNEL_SECONDS = 60


class RemoteShell:
    def __init__(self, network: Network, login: Login) -> None:
        self._network = network
        self._endpoint = resolve(login)
        own = login.credentials.hosts.get(login.name)
        self._sudo_password = (own and own.sudo_password) or login.credentials.sudo_password
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(SESSIONS_AT_ONCE)
        self._forwards: dict[tuple[str, int], Forward] = {}
        self._closed = False
        self.forwards = True
        self._connection = network.connect(login, self._endpoint)
        self._login = replace(login, host_key=self._connection.host_key)
        try:
            # Proves that we can become root, and then serves the scripts, so that the proof costs nothing.
            self._idle = [RootSession(self._connection, self._sudo_password, Deadline(SUDO_SECONDS, "sudo"))]
        except BaseException as error:
            self._connection.close()
            if isinstance(error, TimedOut):
                raise self._connection.lost(f"no root shell started in {SUDO_SECONDS} s") from error
            raise

    @property
    def host_key(self) -> str:
        return self._connection.host_key

    @property
    def closed(self) -> bool:
        return self._closed

    def run(self, script: Script, *, timeout: float) -> Result:
        return self._execute(script, None, timeout)

    def feed(self, script: Script, data: Iterable[bytes], *, timeout: float) -> Result:
        return self._execute(script, data, timeout)

    def stream(self, script: Script, *, timeout: float) -> Iterator[bytes]:
        deadline = Deadline(timeout, f"{script.name} on {self._login.name}")
        session = RootSession(self._connected(), self._sudo_password, deadline)
        if (result := (yield from session.stream(script.text(), deadline))).status:
            raise ScriptFailed(script.name, result)

    def upload(self, files: Sequence[tuple[Path, str]], *, timeout: float) -> None:
        if files:
            result = self._execute(*pack(files), timeout)
            if result.status:
                raise ScriptFailed(f"The upload to {self._login.name}", result)

    def forward(self, host: str, port: int) -> int:
        def open_channel() -> Channel:
            if self.forwards or not self._endpoint.jump:
                try:
                    return self._connected().tunnel(host, port, TUNNEL_SECONDS)
                except Denied:
                    self.forwards = False
                    if not (self._endpoint.jump and host == "127.0.0.1"):
                        raise
            jump = self._network.jump_host(self._login, self._endpoint.jump)
            return jump.tunnel(self._endpoint.host, port, TUNNEL_SECONDS)

        if (host, port) not in self._forwards:
            self._connected()
            # Only a ban is an error here: the port may well open later.
            with suppress(Unreachable, *LOST):
                open_channel().close()
        with self._lock:
            if (host, port) not in self._forwards:
                self._forwards[host, port] = Forward(open_channel)
            return self._forwards[host, port].port

    def close(self) -> None:
        self._closed = True
        while self._forwards:
            self._forwards.popitem()[1].close()
        self._connection.close()

    def _execute(self, script: Script, data: Iterable[bytes] | None, timeout: float) -> Result:
        program = jobs.program(script)
        if "\0" in program:
            raise MachinistError(f"{script.name} for {self._login.name} holds a NUL character, which bash cannot take.")
        deadline = Deadline(timeout, f"{script.name} on {self._login.name}")
        while not self._slots.acquire(timeout=deadline.remaining()):
            pass
        try:
            with self._lock:
                session = self._idle.pop() if self._idle else None
            if session is None or not session.usable:
                session = RootSession(self._connected(), self._sudo_password, deadline)
            result = session.run(program, deadline) if data is None else session.feed(program, data, deadline)
            if session.usable:
                self._idle.append(session)
            return result
        finally:
            self._slots.release()

    def _connected(self) -> Connection:
        with self._lock:
            if not self._closed and not self._connection.alive:
                self._connection.close()
                self._connection = self._network.connect(self._login, self._endpoint)
            if self._closed:
                self._connection.close()
                raise MachinistError(f"The SSH connection to {self._login.name} has been closed.")
            return self._connection
