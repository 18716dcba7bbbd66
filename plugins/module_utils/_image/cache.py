"""Folders in the cache that are made once, appear whole, and never change afterwards."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._base.errors import MachinistError
from .._base.folders import cache_folder, locked
from .._base.progress import Progress

# Raise this with every change to what an image holds: machines keep using the files of the old number.
RECIPE = 1
LOCK_SECONDS = 2 * 3600


def recipe_folder(kind: str, name: str, architecture: str) -> Path:
    return cache_folder() / kind / f"{name}-{architecture}-r{RECIPE}"


def build_once(folder: Path, fill: Callable[[Path], None], progress: Progress) -> Path:
    """Unless `folder` exists, let `fill` write into an empty folder, which then takes that name."""
    if folder.is_dir():
        return folder
    # The lock is on a folder of its own, which also collects whatever a killed build leaves.
    workshop = folder.with_name(f".{folder.name}.build")
    try:
        workshop.mkdir(parents=True, exist_ok=True)
        with locked(workshop, timeout=LOCK_SECONDS, progress=progress):
            if not folder.is_dir():
                _build(workshop, folder, fill)
    except OSError as error:
        raise MachinistError(
            f"Cannot make {folder}: {error}.", hint="XDG_CACHE_HOME moves the cache to another place."
        ) from error
    return folder


def _build(workshop: Path, folder: Path, fill: Callable[[Path], None]) -> None:
    for leftover in workshop.iterdir():
        shutil.rmtree(leftover, ignore_errors=True)
    # A new name each time, because a killed build's programs may still be writing to the old one.
    draft = Path(tempfile.mkdtemp(dir=workshop))
    try:
        fill(draft)
        draft.chmod(0o755)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
