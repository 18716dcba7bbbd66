"""Finding and running the controller's programs that images are made with."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._base.errors import MachinistError
from .._base.progress import Progress
from .._base.waiting import NotYet, wait_for

# Debian leaves these off an ordinary user's PATH, though mke2fs needs no privilege.
SYSTEM_FOLDERS = ("/usr/sbin", "/sbin")
CLEAN_UP_SECONDS = 30


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *SYSTEM_FOLDERS]))


def require_program(name: str, *, debian: str, homebrew: str = "") -> str:
    """The program's path. `debian` and `homebrew` name the packages that hold it."""
    if path := find_program(name):
        return path
    command = f"brew install {homebrew}" if homebrew and sys.platform == "darwin" else f"sudo apt-get install {debian}"
    raise MachinistError(f"The program {name} is not installed.", hint=f"Install it: {command}")


def run_program(
    command: Sequence[str | Path], *, subject: str, what: str, timeout: float, progress: Progress, hint: str = ""
) -> str:
    """Its output and errors as one text. At the deadline it is ended, with its children."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            wait_for(
                lambda: NotYet() if process.poll() is None else True,
                subject=subject,
                what=what,
                timeout=timeout,
                progress=progress,
                interval=0.2,
            )
        finally:
            _end(process)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode:
        raise MachinistError(
            f"{Path(command[0]).name} failed with status {process.returncode} during {what} of {subject}:\n"
            f"{last_lines(output)}\n",
            hint=hint,
        )
    return output


def last_lines(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-25:])


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLEAN_UP_SECONDS)
