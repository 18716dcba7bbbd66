"""Our own cluster on a host behind a jump host. The API server, sshd and kubectl are real; kubeadm is a stand-in."""

import base64
import contextlib
import json
import subprocess
import tempfile
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._host import api_servers
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import openssh
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer

from tests.lab import binaries
from tests.lab.apiserver import eventually
from tests.lab.joinable import Joinable
from tests.lab.modules import fail, succeed

MANIFESTS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podnets.lab.example}
spec:
  group: lab.example
  scope: Cluster
  names: {plural: podnets, kind: PodNet}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: lab.example/v1
kind: PodNet
metadata: {name: main}
"""


@pytest.fixture(scope="module")
def own(apiserver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "cni.yml").write_text(MANIFESTS)
    settings = {
        "pool": {"kubeadm": {"patches": {"etcd+merge.yaml": {"metadata": {"labels": {"a": "b"}}}}}},
        "network": {"cni": "manifests", "manifests": [str(folder / "cni.yml")], "kube_proxy": False},
        "kubeconfig": str(folder / "own.kubeconfig"),
        "cloud_provider": "external",
    }
    with (
        Joinable(apiserver, folder) as world,
        world.own_cluster(**settings) as declaration,
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as sockets,
    ):
        patch.setattr(openssh, "TUNNEL_IDLE_SECONDS", 2)
        patch.setenv("XDG_RUNTIME_DIR", sockets)
        declaration["ssh"]["proxy_jump"] = f"root@127.0.0.1:{world.host('jump').port}"
        world.provision(declaration)
        yield SimpleNamespace(world=world, host=world.host("cp"), cluster=declaration, file=folder / "own.kubeconfig")


def test_the_users_network_and_kubeadm_settings_arrive(own):
    assert own.world.client.get("/apis/lab.example/v1/podnets/main")
    init, cluster, *_ = yaml.safe_load_all(own.host.read("/run/lab/init"))
    assert "addon/kube-proxy" in init["skipPhases"]
    assert {"name": "cloud-provider", "value": "external"} in init["nodeRegistration"]["kubeletExtraArgs"]
    assert cluster["controlPlaneEndpoint"] == f"api.{own.world.name}.machinist.internal:6443"
    assert json.loads(own.host.read("/etc/kubernetes/patches/etcd+merge.yaml")) == {"metadata": {"labels": {"a": "b"}}}
    assert "providerID" not in own.world.node("cp")["spec"]
    assert succeed("cluster_plan", cluster=own.cluster)["steps"] == []


def test_the_kubeconfig_works_through_ssh_and_is_written_once(own):
    own.file.unlink()
    assert succeed("cluster_apply", cluster=own.cluster, check=True)["changed"]
    assert succeed("cluster_kubeconfig", cluster=own.cluster, check=True)["changed"]
    assert not own.file.exists()
    assert succeed("cluster_kubeconfig", cluster=own.cluster)["changed"]
    assert own.file.stat().st_mode & 0o777 == 0o600
    command = [binaries.path("kubectl"), f"--kubeconfig={own.file}", "get", f"--raw=/api/v1/nodes/{own.host.name}"]
    assert "exec" in yaml.safe_load(own.file.read_text())["users"][0]["user"]
    eventually(lambda: own.host.name in subprocess.run(command, capture_output=True, text=True).stdout, "kubectl")
    assert not succeed("cluster_kubeconfig", cluster=own.cluster)["changed"]
    assert not succeed("cluster_plan", cluster=own.cluster)["tasks"]["kubeconfig"]


def test_kubectl_shows_no_key_and_keeps_our_entries_apart_from_the_users(own, tmp_path):
    file, name = tmp_path / "config", own.world.name

    def kubectl(*words):
        return subprocess.check_output([binaries.path("kubectl"), f"--kubeconfig={file}", "config", *words], text=True)

    for words in (["set-cluster", name, "--server=https://a"], ["set-context", "own"], ["use-context", "own"]):
        kubectl(*words)
    result = succeed("cluster_kubeconfig", cluster=own.cluster, path=str(file))
    assert f"That of {name} is kubernetes-admin@{name}" in result["warnings"][0]
    assert "PRIVATE KEY" not in kubectl("view")
    kubectl("rename-context", f"kubernetes-admin@{name}", "shop")
    assert not succeed("cluster_kubeconfig", cluster=own.cluster, path=str(file))["changed"]
    assert (kubectl("current-context"), kubectl("get-clusters").count(name)) == ("own\n", 2)


def test_the_api_servers_that_are_ready_are_told_from_those_that_are_not(own, apiserver, monkeypatch):
    monkeypatch.setattr(api_servers, "API_PORT", apiserver.port)
    files = ("ca.crt", "apiserver-kubelet-client.crt", "apiserver-kubelet-client.key")
    for name, text in zip(files, (apiserver.ca_pem, *apiserver.certificate_for("client", ())), strict=True):
        own.host.write(f"/etc/kubernetes/pki/{name}", text)
    with contextlib.closing(SshDialer()) as dialer:
        shell = dialer.connect(own.host.login())
        assert api_servers.ready_api_servers(shell, ["127.0.0.1", "127.0.0.2"]) == {"127.0.0.1"}
    own.host.run("rm -r /etc/kubernetes/pki")


def test_the_kubeconfig_goes_to_a_secret(own, apiserver, monkeypatch):
    secret = {"name": own.world.name, "kubeconfig": str(apiserver.kubeconfig)}
    assert succeed("cluster_kubeconfig", cluster=own.cluster, secret=secret)["changed"]
    assert not succeed("cluster_kubeconfig", cluster=own.cluster, secret=secret)["changed"]
    stored = apiserver.client.get(f"/api/v1/namespaces/default/secrets/{own.world.name}")["data"]["value"]
    assert yaml.safe_load(base64.b64decode(stored))["clusters"][0]["cluster"]["server"] == apiserver.url
    result = succeed("cluster_kubeconfig", cluster=own.cluster, secret=secret)
    assert (result["path"], result["secret"]["server"]) == (None, apiserver.url)
    monkeypatch.setenv("KUBECONFIG", str(apiserver.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert "secret.kubeconfig: is required" in fail("cluster_kubeconfig", cluster=own.cluster, secret={"name": "a"})
    apiserver.client.delete(f"/api/v1/namespaces/default/secrets/{own.world.name}")


def test_the_check_warns_of_certificates_near_their_end(own, apiserver):
    own.host.run("mkdir -p /etc/kubernetes/pki")
    own.host.write("/etc/kubernetes/pki/apiserver.crt", apiserver.certificate_for("short-lived")[0])
    result = succeed("bootstrap_check", cluster=own.cluster)
    assert f"A certificate of {own.host.name} ends on" in result["warnings"][0]
    assert "/etc/kubernetes/pki/apiserver.crt" in json.dumps(result["machines"][0]["certificates"])


def test_teardown_resets_the_host_and_deletes_the_kubeconfig(own):
    succeed("cluster_kubeconfig", cluster=own.cluster)
    assert succeed("machine_delete", cluster=own.cluster, confirm=own.world.name)["deleted"] == [own.host.name]
    assert not own.file.exists()
    assert not own.host.path("/etc/kubernetes/admin.conf").exists()
    assert not succeed("machine_delete", cluster=own.cluster, confirm=own.world.name)["changed"]
