"""The virtual switch that joins a cluster's machines. It needs no privilege and reaches nothing else."""

from __future__ import annotations

import shutil
import socket
from pathlib import Path

from ..._base.progress import Progress
from ..._base.waiting import NotYet, wait_for
from ..._image.programs import require_program, run_program

PORTS = 256


class Switch:
    def __init__(self, sockets: Path) -> None:
        self.folder = sockets / "switch"
        self._console = sockets / "switch.console"

    @staticmethod
    def program() -> str:
        return require_program("vde_switch", debian="vde2", homebrew="vde")

    def start(self, progress: Progress) -> None:
        if self.is_running():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self._console.unlink(missing_ok=True)
        command: list[str | Path] = [self.program(), "-d", "-n", str(PORTS), "-s", self.folder, "-M", self._console]
        run_program(command, subject="the virtual switch", what="the start", timeout=60, progress=progress)
        self._wait(running=True, progress=progress)

    def stop(self, progress: Progress) -> None:
        self._send(b"shutdown\n")
        self._wait(running=False, progress=progress)

    def is_running(self) -> bool:
        return self._send(b"logout\n")

    def _send(self, command: bytes) -> bool:
        with socket.socket(socket.AF_UNIX) as console:
            console.settimeout(60)
            try:
                console.connect(str(self._console))
                console.recv(4096)
                console.sendall(command)
                while console.recv(4096):
                    pass
            except (FileNotFoundError, ConnectionError):
                return False
        return True

    def _wait(self, *, running: bool, progress: Progress) -> None:
        wait_for(
            lambda: self.is_running() == running or NotYet(),
            subject="the virtual switch",
            what="the start" if running else "the end",
            timeout=60,
            progress=progress,
        )
