"""A guest's way to the internet. QEMU's own also leads to the controller's loopback, and passt's need not."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from ..._base.errors import MachinistError
from ..._base.progress import Progress
from ..._image.programs import find_program, run_program
from .process import FORWARD_ADDRESS, forwarded_ports
from .store import Record

GATEWAY, NAME_SERVER = "10.0.2.2", "10.0.2.3"


def is_installed() -> bool:
    return find_program("passt") is not None


@contextlib.contextmanager
def serving(path: Path, name: str, record: Record, progress: Progress) -> Iterator[Path | None]:
    """Gives the socket for QEMU, or None if the machine must do without. passt ends when its one client does."""
    started = _start(path, name, record, progress)
    try:
        yield path if started else None
    except BaseException:
        _dismiss(path)
        raise


def _dismiss(path: Path) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))


def _resolves_on_loopback() -> bool:
    with contextlib.suppress(OSError):
        return not re.search(rb"(?m)^nameserver\s+(?!127\.)\d+\.", Path("/etc/resolv.conf").read_bytes())
    return True


def _start(path: Path, name: str, record: Record, progress: Progress) -> bool:
    if not (record.internet and (program := find_program("passt"))):
        return False
    if not record.name_server and _resolves_on_loopback():
        # An older passt offers such a guest no name server at all.
        progress.say(name, "can reach this controller's loopback, which it needs for DNS; a new machine would not")
        return False
    command = [program, "--one-off", "--quiet", "--socket", str(path), "--runas", f"{os.getuid()}:{os.getgid()}"]
    command += ["--ipv4-only", "--address", FORWARD_ADDRESS, "--netmask", "24", "--gateway", GATEWAY, "--no-map-gw"]
    command += ["--mtu", "1500", "--dns-forward", NAME_SERVER]
    for own, its in forwarded_ports(record).items():
        command += ["--tcp-ports", f"127.0.0.1/{own}:{its}"]
    path.unlink(missing_ok=True)
    try:
        run_program(command, subject=name, what="passt", timeout=30, progress=progress)
    except MachinistError as error:
        progress.say(name, f"can reach this controller's loopback, as passt did not start: {error}")
        return False
    return True
