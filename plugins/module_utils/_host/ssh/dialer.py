"""The Dialer for real machines. Importing this file does not import paramiko."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from ..._base.errors import require_library
from ..shell import Login, Shell

if TYPE_CHECKING:
    from .network import Network
    from .remote_shell import RemoteShell


class SshDialer:
    """Thread-safe. Its shells share jump hosts and opened keys, and `close` ends them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._network: Network | None = None
        self._shells: list[RemoteShell] = []

    def connect(self, login: Login) -> Shell:
        with self._lock:
            require_library("paramiko", "paramiko")
            from .network import Network
            from .remote_shell import RemoteShell

            network = self._network = self._network or Network()
        shell = RemoteShell(network, login)
        with self._lock:
            self._shells = [*(other for other in self._shells if not other.closed), shell]
        return shell

    def close(self) -> None:
        while self._shells:
            self._shells.pop().close()
        if self._network:
            self._network.close()
