"""Makes logged-in connections, over jump hosts that all machines share."""

from __future__ import annotations

import socket
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

from ..._base.errors import MachinistError, Unreachable
from ..shell import Login
from .connection import Connection, log_in
from .host_keys import KnownHosts, Pinned, rule_for
from .keyring import Keyring
from .target import SshTarget
from .wire import CONNECT_SECONDS, CommandWire, Wire

HANDSHAKES_PER_JUMP = 32
JUMP_RETRY_SECONDS = 2
BANNER_SECONDS = 60
# QEMU accepts a connection before its guest listens, and then retries ever more rarely: a new one gets through sooner.
DIRECT_BANNER_SECONDS = 10
PATIENT_ATTEMPT = 12


@dataclass
class _Jump:
    lock: threading.Lock = field(default_factory=threading.Lock)
    slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(HANDSHAKES_PER_JUMP))
    connection: Connection | None = None
    failure: MachinistError | None = None
    failed_at: float = 0


class Network:
    def __init__(self) -> None:
        self._keyring = Keyring()
        self._jumps: dict[SshTarget, _Jump] = {}
        self._silent_attempts: Counter[str] = Counter()

    def connect(self, login: Login, endpoint: SshTarget) -> Connection:
        return self._connect(login, endpoint, is_jump=False)

    def jump_host(self, login: Login, endpoint: SshTarget) -> Connection:
        return self._shared(self._jumps.setdefault(endpoint, _Jump()), login, endpoint)

    def close(self) -> None:
        while self._jumps:
            _, jump = self._jumps.popitem()
            if jump.connection:
                jump.connection.close()

    def _connect(self, login: Login, endpoint: SshTarget, *, is_jump: bool) -> Connection:
        if endpoint.jump is None:
            return self._log_in(login, endpoint, None, is_jump)
        jump = self._jumps.setdefault(endpoint.jump, _Jump())
        via = self._shared(jump, login, endpoint.jump)
        with jump.slots:
            return self._log_in(login, endpoint, via, is_jump)

    def _shared(self, jump: _Jump, login: Login, endpoint: SshTarget) -> Connection:
        """A failure is shared too, or each waiting machine would try the same login in turn."""
        with jump.lock:
            if jump.connection and jump.connection.alive:
                return jump.connection
            if jump.failure and time.monotonic() - jump.failed_at < JUMP_RETRY_SECONDS:
                raise jump.failure.with_traceback(None)
            try:
                jump.connection = self._connect(login, endpoint, is_jump=True)
            except MachinistError as error:
                jump.failure, jump.failed_at = error, time.monotonic()
                raise
            return jump.connection

    def _log_in(self, login: Login, endpoint: SshTarget, via: Connection | None, is_jump: bool) -> Connection:
        rule: Pinned | KnownHosts
        if is_jump:
            name, password = f"the jump host {endpoint.alias}", ""
            rule = KnownHosts(endpoint)
            hint = "A jump host needs a key; see ssh.proxy_key_file. Name its user in ssh.proxy_jump, as in user@host."
        else:
            own = login.credentials.hosts.get(login.name)
            name, password = login.name, (own and own.ssh_password) or login.credentials.ssh_password
            rule = rule_for(login, endpoint)
            hint = "Check ssh.user, and ssh.private_key_file or credentials.ssh_password."
        label = f"{name} ({endpoint.host}:{endpoint.port})"

        def dial() -> Connection:
            wire = self._wire(label, login, endpoint, via)
            try:
                return Connection(label, wire, rule)
            finally:
                self._silent_attempts[label] = 0 if wire.has_spoken else self._silent_attempts[label] + 1

        with closing(self._keyring.offers(login, endpoint, is_jump=is_jump)) as offers:
            passwords = [("the password", password)] if password else []
            return log_in(dial, endpoint.user, chain(offers, passwords), hint)

    def _wire(self, label: str, login: Login, endpoint: SshTarget, via: Connection | None) -> Wire:
        # Now and then an attempt waits in full, for a guest so slow that it never greets in time.
        hurried = login.route.direct and (self._silent_attempts[label] + 1) % PATIENT_ATTEMPT
        patience = DIRECT_BANNER_SECONDS if hurried else BANNER_SECONDS
        try:
            if via:
                return Wire(via.tunnel(endpoint.host, endpoint.port, CONNECT_SECONDS), patience)
            if login.route.open_socket:
                return Wire(login.route.open_socket(), patience)
            if endpoint.proxy_command:
                return CommandWire(endpoint.expand(endpoint.proxy_command), patience)
            return Wire(socket.create_connection((endpoint.host, endpoint.port), CONNECT_SECONDS), patience)
        except OSError as error:
            raise Unreachable(f"No SSH to {label}: {error.strerror or error}.") from error
