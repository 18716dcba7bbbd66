"""The example of docs/molecule.md, run by Molecule on one emulated guest."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.lab import playbooks


def test_the_example_role_passes_its_scenario(tmp_path):
    role = Path(shutil.copytree(playbooks.CHECKOUT / "examples/molecule", tmp_path / "motd"))
    settings = {
        "folder": role,
        "timeout": 3600,
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache",
        "MACHINIST_QEMU_ACCELERATOR": "tcg",
        "NO_COLOR": 1,
    }
    try:
        output = playbooks.run("molecule", "test", **settings)
    except subprocess.TimeoutExpired:
        playbooks.run("molecule", "destroy", **settings)
        raise
    recaps = re.findall(r"^motd-[0-9a-f]{8}-test-0 +: ok=\d +changed=(\d) +unreachable=0 +failed=0", output, re.M)
    assert recaps == ["1", "0", "0"], output
    assert not list(role.glob("data/machinist/clusters/*"))
