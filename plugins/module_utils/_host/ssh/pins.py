"""Host keys of first contact, in a file that OpenSSH reads and writes too."""

from __future__ import annotations

import contextlib
from pathlib import Path


class Pins:
    def __init__(self, file: Path) -> None:
        self.file = file

    def key_of(self, alias: str) -> str:
        try:
            lines = self.file.read_text(encoding="utf-8", errors="replace").splitlines()
        except OSError:
            return ""
        return next((" ".join(line.split()[1:3]) for line in lines if line.startswith(f"{alias} ")), "")

    def add(self, alias: str, key: str) -> None:
        with contextlib.suppress(OSError):  # A job's home may be read-only, and ends with the job anyway.
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.file.open("a", encoding="utf-8") as stream:
                stream.write(f"{alias} {key}\n")
