"""Keeping a login for the next step on the same machine.

One task reads a given host, claims it and reads it again, and a login costs seven round trips where a script costs one.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.errors import MachinistError
from .script import Script
from .shell import Dialer, Login, Result, Shell, output_of

IDLE_SECONDS = 900  # A worker waits for the first control plane.
ANSWER_SECONDS = 10


@dataclass(frozen=True)
class _Idle:
    login: Login
    shell: Shell
    since: float

    def serves(self, login: Login) -> bool:
        """The host is asked, so that `connect` still tells whether it can be reached now."""
        same = replace(login, host_key=self.login.host_key) == self.login
        if not same or login.host_key not in ("", self.shell.host_key) or time.monotonic() - self.since > IDLE_SECONDS:
            return False
        try:
            output_of(self.shell, Script("greeting", "", writes=False), timeout=ANSWER_SECONDS)
        except MachinistError:
            return False
        return True


class ReusingDialer:
    """Idle logins give way, so that they never bring the number of open ones above `limit`.

    `before_write` is called before each script that changes a machine, and may forbid it.
    """

    def __init__(self, dialer: Dialer, limit: int, before_write: Callable[[], None] = lambda: None) -> None:
        self._dialer, self._limit, self._before_write = dialer, limit, before_write
        self._lock = threading.Lock()
        self._idle: dict[str, _Idle] = {}
        self._lent = 0

    def connect(self, login: Login) -> Shell:
        with self._lock:
            idle = self._idle.pop(login.name, None)
            self._lent += 1
            surplus = self._idle.popitem()[1] if self._idle and self._lent + len(self._idle) > self._limit else None
        if surplus:
            surplus.shell.close()
        try:
            if idle and idle.serves(login):
                shell = idle.shell
            else:
                if idle:
                    idle.shell.close()
                shell = self._dialer.connect(login)
        except BaseException:
            with self._lock:
                self._lent -= 1
            raise
        return _LentShell(shell, lambda: self._take_back(_Idle(login, shell, time.monotonic())), self._before_write)

    def close(self) -> None:
        self._idle.clear()
        self._dialer.close()

    def _take_back(self, idle: _Idle) -> None:
        with self._lock:
            self._lent -= 1
            kept = self._idle.setdefault(idle.login.name, idle)
        if kept is not idle:
            idle.shell.close()


class _LentShell:
    def __init__(self, shell: Shell, give_back: Callable[[], None], before_write: Callable[[], None]) -> None:
        self._shell, self._before_write = shell, before_write
        self._give_back: Callable[[], None] | None = give_back

    @property
    def host_key(self) -> str:
        return self._shell.host_key

    @property
    def forwards(self) -> bool:
        return self._shell.forwards

    def run(self, script: Script, *, timeout: float) -> Result:
        if script.writes:
            self._before_write()
        return self._shell.run(script, timeout=timeout)

    def feed(self, script: Script, data: Iterable[bytes], *, timeout: float) -> Result:
        self._before_write()
        return self._shell.feed(script, data, timeout=timeout)

    def stream(self, script: Script, *, timeout: float) -> Iterator[bytes]:
        return self._shell.stream(script, timeout=timeout)

    def upload(self, files: Sequence[tuple[Path, str]], *, timeout: float) -> None:
        self._before_write()
        self._shell.upload(files, timeout=timeout)

    def forward(self, host: str, port: int) -> int:
        return self._shell.forward(host, port)

    def close(self) -> None:
        give_back, self._give_back = self._give_back, None
        if give_back:
            give_back()
