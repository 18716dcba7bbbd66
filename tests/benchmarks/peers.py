"""PyPI's `ansible` package, which has the collections that we compare with, in a virtual environment of its own."""

import json
import subprocess

from ansible_collections.machinist.k8s.plugins.module_utils._base.folders import cache_folder

from tests.lab.playbooks import CHECKOUT


def install_peers(python):
    version = _output(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')")
    folder = cache_folder() / "benchmarks" / f"peers-{version}"
    if not (folder / ".complete").exists():
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        # Compiling every collection takes minutes; the warm-up compiles what is used.
        pip = [folder / "bin/pip", "install", "--quiet", "--no-compile", "ansible", "-r", CHECKOUT / "requirements.txt"]
        subprocess.run(pip, check=True)
        (folder / ".complete").touch()
    return folder


def collection_version(peers, name):
    manifest = next(peers.glob(f"lib/*/site-packages/ansible_collections/{name.replace('.', '/')}/MANIFEST.json"))
    return json.loads(manifest.read_text())["collection_info"]["version"]


def ansible_version(peers):
    return _output(peers / "bin/python", "-c", "import ansible.release; print(ansible.release.__version__)")


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
