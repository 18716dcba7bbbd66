"""Only apt's words tell a lock from any other failure, so the real apt-get says them, on folders of the test's."""

import fcntl
import os
import shutil
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.preparation import PACKAGE_MANAGER
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt-get")


def run(folder, command, **variables):
    for part in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/lib/dpkg", "etc/apt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "var/lib/dpkg/status").touch()
    (folder / "apt.conf").write_text(f'Dir "{folder}";\nAPT::Sandbox::User root;\nAPT::Get::Download-Only true;\n')
    around = 'has() { command -v "$1"; }\nsleep() { echo waits; exit; }\nis_due() { false; }\nmake_due() { :; }\n'
    around += 'settle() { :; }\nfail() { echo "$*"; exit; }\n'
    script = Script("apt", around + PACKAGE_MANAGER + command, {"PROXY_FILE": str(folder / "none"), **variables})
    environment = {**os.environ, "APT_CONFIG": str(folder / "apt.conf"), "LANGUAGE": "de"}
    return subprocess.check_output(["bash"], input=script.text(), env=environment, text=True)


@pytest.mark.parametrize("lock", ["var/lib/apt/lists/lock", "var/cache/apt/archives/lock", "another"])
def test_an_installation_waits_while_another_has_a_lock(tmp_path, lock):
    (tmp_path / lock).parent.mkdir(parents=True, exist_ok=True)
    with (tmp_path / lock).open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert ("waits" in run(tmp_path, "install_packages").split()) == (lock != "another")


def test_a_repository_whose_signature_apt_rejects_is_named_as_the_cause(tmp_path):
    for folder in ("repository/deb", "etc/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "repository/deb/Release").write_text("Origin: unsigned\n")
    (tmp_path / "etc/apt/sources.list").write_text(f"deb file:{tmp_path}/repository/deb/ /\n")
    said = run(tmp_path, "install_packages kubeadm", REPOSITORIES=f"file:{tmp_path}/repository")
    assert "apt rejects the repository: E: " in said.splitlines()[-1]
    assert "Check the version" in run(tmp_path, "install_packages kubeadm", REPOSITORIES="file:/another")
