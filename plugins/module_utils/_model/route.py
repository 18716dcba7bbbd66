"""How the controller gets to a machine."""

from __future__ import annotations

import socket
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SshRoute:
    """The way to a machine's SSH server.

    direct: the address is on the controller or behind `open_socket`, so no jump host or SSH port setting applies.
    open_socket: gives a connected socket in place of a TCP connection; `proxy_command` does the same for OpenSSH.
    """

    host: str
    port: int = 22
    direct: bool = False
    open_socket: Callable[[], socket.socket] | None = None
    proxy_command: str = ""
