"""Only apt's words tell a lock from any other failure, so the real apt-get says them, on folders of the test's."""

import fcntl
import os
import shutil
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.preparation import PACKAGE_MANAGER
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt-get")
@pytest.mark.parametrize("locked", [True, False])
def test_an_update_waits_while_another_has_the_lock(tmp_path, locked):
    for folder in ("var/lib/apt/lists/partial", "var/cache/apt", "etc/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}";\n')
    around = 'has() { command -v "$1"; }\nsleep() { echo waits; exit; }\n'
    script = Script("update", f"{around}{PACKAGE_MANAGER}update_lists", {"PROXY_FILE": str(tmp_path / "none")})
    environment = {**os.environ, "APT_CONFIG": str(tmp_path / "apt.conf"), "LANGUAGE": "de"}
    with (tmp_path / "var/lib/apt/lists/lock").open("w") as lock:
        if locked:
            fcntl.lockf(lock, fcntl.LOCK_EX)
        said = subprocess.check_output(["bash"], input=script.text(), env=environment, text=True)
    assert ("waits" in said.split()) == locked
