"""Fixtures that all tests share."""

import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    """A real kube-apiserver, started on first use. Tests share it, so each makes objects with names of its own."""
    from tests.lab.apiserver import ApiServer

    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture
def agent(monkeypatch):
    """A real ssh-agent. Calling it with a file adds that key, made if need be, and gives its public half."""
    from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of

    from tests.lab.apiserver import eventually

    def add(file, *options):
        ensure_key(file)
        subprocess.run(["ssh-add", "-q", *options, file], check=True)
        return public_key_of(file)

    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as process:
            eventually(socket.exists, "the agent")
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            yield add
            process.terminate()
