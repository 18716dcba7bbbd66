"""Paths for keys that exist only in memory, because Python's TLS takes nothing but paths."""

from __future__ import annotations

import atexit
import functools
import os
import tempfile
from pathlib import Path


@functools.cache
def key_file(content: bytes) -> str:
    """Lasts as long as the process. On Linux it is never on a disk, so not even a kill leaves it behind."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        descriptor = os.memfd_create("machinist-key")
        path = f"/proc/self/fd/{descriptor}"
    else:
        descriptor, path = tempfile.mkstemp(prefix="machinist-key-")
        atexit.register(Path(path).unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return path
