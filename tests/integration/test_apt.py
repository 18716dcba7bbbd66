"""The real apt, on folders of the test's: its words for a lock, and the settings of a controller."""

import fcntl
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.preparation import PACKAGE_MANAGER
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._image import debian_root

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt-get")


def run(folder, command):
    for part in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/lib/dpkg", "etc/apt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "var/lib/dpkg/status").touch()
    (folder / "apt.conf").write_text(f'Dir "{folder}";\nAPT::Sandbox::User root;\nAPT::Get::Download-Only true;\n')
    around = 'has() { command -v "$1"; }\nsleep() { echo waits; exit; }\nis_due() { false; }\nmake_due() { :; }\n'
    around += 'settle() { :; }\nfail() { echo "$*"; exit; }\n'
    script = Script("apt", around + PACKAGE_MANAGER + command, {"PROXY_FILE": str(folder / "none")})
    environment = {**os.environ, "APT_CONFIG": str(folder / "apt.conf"), "LANGUAGE": "de"}
    return subprocess.check_output(["bash"], input=script.text(), env=environment, text=True)


@pytest.mark.parametrize("lock", ["var/lib/apt/lists/lock", "var/cache/apt/archives/lock", "another"])
def test_an_installation_waits_while_another_has_a_lock(tmp_path, lock):
    (tmp_path / lock).parent.mkdir(parents=True, exist_ok=True)
    with (tmp_path / lock).open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert ("waits" in run(tmp_path, "install_packages").split()) == (lock != "another")


def test_the_image_build_gets_the_controllers_proxy_in_a_file_that_does_not_stay(tmp_path, monkeypatch):
    proxy = 'Acquire::http::Proxy "http://ann:S3cret@127.0.0.1:9";'
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}";\n{proxy}\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.delenv(debian_root.MIRROR_VARIABLE, raising=False)
    with debian_root.bootstrap_arguments("trixie", tmp_path / "root") as arguments:
        _, file, there = shlex.split(arguments[0])
        assert Path(file).read_text() == f"{proxy}\n"
    assert "S3cret" not in str(arguments)
    assert arguments[1] == f'--customize-hook=rm "$1{there}"'
    assert not Path(file).exists()
