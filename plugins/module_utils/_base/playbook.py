"""Telling that the ansible-playbook of an earlier run has ended, if it ran on this very system."""

from __future__ import annotations

import multiprocessing
import os
from pathlib import Path


def this_playbook() -> str:
    """Empty unless we run in one of its workers, on Linux."""
    parent, system = multiprocessing.parent_process(), _system()
    return f"{system}/{parent.pid}" if parent and system else ""


def has_ended(playbook: str) -> bool:
    """False where that is not known. A number that was given out again only makes us wait."""
    system, _, number = playbook.rpartition("/")
    if not (system and system == _system() and number.isdecimal() and len(number) < 10):
        return False
    try:
        os.kill(int(number), 0)
    except ProcessLookupError:
        return True
    except OSError:
        pass
    return False


def _system() -> str:
    """Within it, a process number means one process."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}.{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""
