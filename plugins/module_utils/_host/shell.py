"""A root shell on a machine, whatever carries it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._base.errors import MachinistError
from .._model.credentials import Credentials
from .._model.route import SshRoute
from .._model.sections import Ssh
from .script import Script

LOG_TAIL_LINES = 25


@dataclass(frozen=True, kw_only=True, repr=False)
class Login:
    """All that is needed to log in to one machine.

    given: the user had this host already, so known_hosts decides; otherwise its key is pinned at first contact.
    host_key: the pinned key, as "TYPE BASE64"; a host that shows another is refused.
    pin_file, pin_alias: where OpenSSH pins the key if its login is the first.
    default_user: used when neither `ssh.user` nor, for a given host, the SSH configuration names one.
    own_key_file: the key that we made for local machines, tried beside the user's.
    """

    name: str
    route: SshRoute
    ssh: Ssh
    credentials: Credentials
    given: bool = False
    host_key: str = ""
    pin_file: Path = field(default=Path(os.devnull), compare=False)
    pin_alias: str = field(default="", compare=False)
    default_user: str = ""
    own_key_file: str = ""


@dataclass(frozen=True, repr=False)
class Result:
    status: int
    output: str
    errors: str = ""


class Shell(Protocol):
    """Thread-safe. A lost connection raises Unreachable, and the next call connects again."""

    @property
    def host_key(self) -> str: ...

    @property
    def forwards(self) -> bool:
        """False once its sshd has refused to. Its own ports are then reached from the jump host, if it has one."""

    def run(self, script: Script, *, timeout: float) -> Result: ...

    def feed(self, script: Script, data: Iterable[bytes], *, timeout: float) -> Result:
        """With `data` as the script's standard input."""

    def stream(self, script: Script, *, timeout: float) -> Iterator[bytes]:
        """The script's output as it comes, of any size. It raises ScriptFailed in the end unless all went well."""

    def upload(self, files: Sequence[tuple[Path, str]], *, timeout: float) -> None:
        """Copy local files to absolute paths, as root, each whole or not at all."""

    def forward(self, host: str, port: int) -> int:
        """A port on the controller's loopback that leads to host:port as the machine sees it, until `close`."""

    def close(self) -> None: ...


class Dialer(Protocol):
    def connect(self, login: Login) -> Shell:
        """One attempt. Raises Unreachable, Denied for a rejected login or sudo, or Refused for a wrong host key."""

    def close(self) -> None: ...


class ScriptFailed(MachinistError):
    def __init__(self, name: str, result: Result) -> None:
        self.status = result.status
        self.log = "\n".join((result.output + result.errors).strip().splitlines()[-LOG_TAIL_LINES:])
        super().__init__(f"{name} ended with status {result.status}:\n{self.log}")


def output_of(shell: Shell, script: Script, *, timeout: float = 300) -> str:
    """For a short script that must succeed. What it printed is left out of the error, as it may be a secret."""
    result = shell.run(script, timeout=timeout)
    if result.status:
        raise ScriptFailed(script.name, Result(result.status, "", result.errors))
    return result.output
