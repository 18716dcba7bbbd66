"""How the controller's own apt reaches Debian, which mmdebstrap does not read by itself."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

SECONDS = 60
_WAY_OUT = re.compile(r"Acquire::(?:https?::|Retries|ForceIPv[46]|Check-Valid-Until)", re.IGNORECASE)


def acquire_settings() -> str:
    """Proxies and the like, as the text of an apt.conf. It may hold a password."""
    return "".join(f"{line}\n" for line in _ask("apt-config", "dump", "--no-empty") if _WAY_OUT.match(line))


def mirror_of(label: str, suite: str, scratch: Path) -> str:
    """The controller's own source with this label, if it has one that carries `suite`."""
    for url in dict.fromkeys(_ask("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}")):
        if re.fullmatch(r"https?://[^@\s]+/", url):
            _ask("/usr/lib/apt/apt-helper", "download-file", f"{url}dists/{suite}/InRelease", str(scratch))
            if scratch.is_file() and scratch.stat().st_size:
                scratch.unlink()
                return url.rstrip("/")
    return ""


def _ask(*command: str) -> list[str]:
    """Nothing on a controller without apt."""
    if not shutil.which(command[0]):
        return []
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, check=False).stdout.splitlines()
    except subprocess.TimeoutExpired:
        return []
