"""Where we keep things on the controller."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InvalidInput
from .progress import Progress
from .waiting import NotYet, wait_for

# Ansible runs a module in its playbook's folder, which for our playbooks lies inside the collection.
WORKING_FOLDER_VARIABLE = "MACHINIST_WORKING_FOLDER"
# For keys that a library or a program takes only as a file. None is the usual temporary folder.
MEMORY_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def data_folder() -> Path:
    """Local machines and their keys."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "machinist"


def cluster_folder(cluster: str) -> Path:
    return data_folder() / "clusters" / cluster


def cache_folder() -> Path:
    """Images and downloads, all of which can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "machinist"


def read_file(path: str | Path, field: str, limit: int) -> bytes:
    """One of the user's. It gives one byte more than `limit`, if there is."""
    try:
        with Path(path).open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "not a path"
        raise InvalidInput(field, f"{path} cannot be read: {cause}.") from None


def write_private(path: Path, content: str) -> None:
    """Replace a file in one step, with mode 0600 from its first byte."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(content)
    Path(temporary).replace(path)


@contextmanager
def locked(path: Path, *, timeout: float, progress: Progress) -> Iterator[None]:
    """Hold a lock on an existing folder or file, against other threads and processes. It ends with its holder."""
    descriptor = os.open(path, os.O_RDONLY)

    def acquire() -> bool | NotYet:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return NotYet("another run holds it")
        return True

    try:
        wait_for(acquire, subject=str(path), what="the lock", timeout=timeout, progress=progress, interval=0.2)
        yield
    finally:
        os.close(descriptor)
