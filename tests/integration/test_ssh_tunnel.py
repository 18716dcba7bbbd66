"""The real kubectl reaches a real API server through the tunnel that its kubeconfig opens."""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import openssh
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

from tests.lab import binaries
from tests.lab.apiserver import eventually, free_ports
from tests.lab.sshd import SshHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    # pytest's folders are too long for a socket's name.
    with tempfile.TemporaryDirectory() as sockets, SshHost(tmp_path) as host:
        monkeypatch.setenv("XDG_RUNTIME_DIR", sockets)
        monkeypatch.setenv("HOME", str(tmp_path))
        yield host


def kubectl_through(apiserver, login, folder, **options):
    (port,) = free_ports(1)
    certificate, key = apiserver.certificate_for("tunnelled")
    (folder / "key").write_text(openssh.tunnel_credential(certificate, key))
    user = openssh.tunnel_user(login, port, folder / "key", remote_port=apiserver.port, **options)
    file = folder / "kubeconfig"
    file.write_text(json.dumps(apiserver.kubeconfig_with(user, server=f"https://127.0.0.1:{port}")))
    command = [binaries.path("kubectl"), f"--kubeconfig={file}", "get", "--raw=/api/v1/namespaces/default"]
    return lambda _=None: subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_callers_share_a_tunnel_that_opens_again_when_it_is_lost(apiserver, host, tmp_path):
    kubectl = kubectl_through(apiserver, host.login(given=False, host_key=host.host_key), tmp_path)
    with ThreadPoolExecutor() as pool:
        assert [(done.returncode, done.stderr) for done in pool.map(kubectl, range(3))] == [(0, "")] * 3
    logins = host.logins()
    assert json.loads(kubectl().stdout)["metadata"]["name"] == "default"
    assert host.logins() == logins
    host.drop_connections()
    eventually(lambda: kubectl().returncode == 0, "a new tunnel")
    assert host.logins() == logins + 1


def test_idle_tunnel_through_a_jump_host_ends(apiserver, host, tmp_path, monkeypatch):
    monkeypatch.setattr(openssh, "TUNNEL_IDLE_SECONDS", 1)
    kubectl = kubectl_through(apiserver, host.login(ssh={"proxy_jump": f"root@127.0.0.1:{host.port}"}), tmp_path)
    eventually(lambda: kubectl().returncode == 0, "an answer within the tunnel's short life")
    eventually(lambda: "Disconnected from user" in host.log(), "the tunnel to end")


def test_wrong_host_key_is_reported(apiserver, host, tmp_path):
    login = host.login(given=False, host_key=host.host_key)
    host.new_host_keys()
    host.restart()
    done = kubectl_through(apiserver, login, tmp_path)()
    assert done.returncode
    assert "Host key verification failed" in done.stderr


def test_behind_a_jump_host_the_api_is_reached_although_sshd_forbids_forwarding(apiserver, host, tmp_path):
    with SshHost(tmp_path, "boxed", settings=["AllowTcpForwarding no"]) as boxed, closing(SshDialer()) as dialer:
        login = boxed.login(ssh={"proxy_jump": f"root@127.0.0.1:{host.port}"})
        shell = dialer.connect(login)
        port = shell.forward("127.0.0.1", apiserver.port)
        kubeconfig = json.loads(apiserver.kubeconfig_for("forwarded").read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        assert connect(kubeconfig).get("/api/v1/namespaces/default")
        assert not shell.forwards
        done = kubectl_through(apiserver, login, tmp_path, from_jump=True)()
        assert (done.returncode, done.stderr) == (0, "")
