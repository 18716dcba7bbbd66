"""Certificates that are renewed, a rolling restart, and a revival. Each test goes on from the one before."""

import base64
import datetime
import ssl
import time
from pathlib import Path

import pytest
import yaml
from cryptography import x509

from tests.vm.cluster import OLD, PODS, patiently

pytestmark = pytest.mark.slow

NAMES = ("story-cp-0", "story-work-0")
SHORT_SECONDS = 120
SHORTEN = f"""
cat > /run/short.yml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: 192.0.2.1}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{OLD}
certificateValidityPeriod: {SHORT_SECONDS}s
encryptionAlgorithm: ECDSA-P256
END
"""
KUBELET_LOGIN = f"kubeadm kubeconfig user --config /run/short.yml --validity-period {SHORT_SECONDS}s --org system:nodes"


def days_left(pem):
    end = x509.load_pem_x509_certificate(pem).not_valid_after_utc
    return round((end - datetime.datetime.now(datetime.UTC)) / datetime.timedelta(days=1))


def days_in_use(cluster):
    """Of what the API server serves, and of the kubeconfig's."""
    document = yaml.safe_load(Path(cluster.declaration["kubeconfig"]).read_text())
    host, _, port = document["clusters"][0]["cluster"]["server"].removeprefix("https://").partition(":")
    served = ssl.get_server_certificate((host, int(port)), timeout=60).encode()
    return days_left(served), days_left(base64.b64decode(document["users"][0]["user"]["client-certificate-data"]))


def container(cluster):
    (pod,) = patiently(lambda: cluster.ready_pods(app="web"), "the pod")
    return pod["status"]["containerStatuses"][0]["containerID"]


def of_nodes(cluster, read):
    return [read(cluster.nodes()[name]) for name in NAMES]


def test_kubelets_get_the_serving_certificates_that_they_ask_for(cluster):
    cluster.pool("work")["count"] = 1
    cluster.declaration["kubeadm"] = {"kubelet_configuration": {"serverTLSBootstrap": True}}
    cluster.declaration["certificates"] = {"validity": "30d"}
    cluster.play("provision")
    for name in NAMES:
        patiently(lambda name=name: cluster.ssh(name, "ls /var/lib/kubelet/pki/kubelet-server-current.pem"), name)
    cluster.deploy(1, min_available=0)
    assert days_in_use(cluster) == (30, 30)
    assert "--encryption-provider-config=" in cluster.ssh(NAMES[0], "cat /proc/$(pidof kube-apiserver)/cmdline")


def test_provision_renews_them_and_disturbs_no_pod(cluster):
    before = container(cluster)
    del cluster.declaration["certificates"]
    assert "the API will be away" in cluster.play("provision")
    assert days_in_use(cluster) == (365, 365)
    assert container(cluster) == before
    assert cluster.is_settled()
    assert "changed=0" in cluster.play("renew_certificates")


def test_a_reboot_that_is_killed_and_run_again_changes_each_boot_once(cluster):
    def boots():
        return [cluster.ssh(name, "cat /proc/sys/kernel/random/boot_id") for name in NAMES]

    assert not cluster.call("node_reboot", only_if_required=True)["changed"]
    before, run = boots(), cluster.start("reboot")
    patiently(lambda: "story-work-0: phase reboot" in run.output or run.process.poll() is not None, "the worker", 1800)
    time.sleep(20)
    run.kill()
    between = patiently(lambda: None not in (now := boots()) and set(now).isdisjoint(before) and now, "the new boots")
    cluster.play("reboot")
    assert boots() == between == of_nodes(cluster, lambda node: node["status"]["nodeInfo"]["bootID"])
    assert not any(of_nodes(cluster, lambda node: node["spec"].get("unschedulable")))
    assert cluster.is_settled()


def test_a_cluster_that_was_off_past_their_end_is_revived(cluster):
    uids = of_nodes(cluster, lambda node: node["metadata"]["uid"])
    for name in NAMES:
        user = yaml.safe_load(cluster.ssh(NAMES[0], f"{SHORTEN}{KUBELET_LOGIN} --client-name system:node:{name}"))[
            "users"
        ][0]["user"]
        pem = "".join(base64.b64decode(user[f"client-{part}-data"]).decode() for part in ("certificate", "key"))
        assert cluster.ssh(name, f"echo '{pem}' > /var/lib/kubelet/pki/kubelet-client-current.pem; sync") == ""
    assert "renewed" in cluster.ssh(NAMES[0], "kubeadm certs renew all --config /run/short.yml; sync")
    end = time.monotonic() + SHORT_SECONDS
    assert cluster.call("machine_power", state="off", confirm="story")["changed"]
    time.sleep(max(0, end - time.monotonic()))

    assert "ENDED on" in cluster.play("renew_certificates")
    assert days_in_use(cluster) == (365, 365)
    assert of_nodes(cluster, lambda node: node["metadata"]["uid"]) == uids
    assert "apiserver.crt" in cluster.play("bootstrap_check", "-e", "machinist_check_timeout=900")
    (pod,) = patiently(lambda: cluster.ready_pods(app="web"), "the pod")
    cluster.api.delete(f"{PODS}/{pod['metadata']['name']}")
    patiently(lambda: cluster.ready_pods(app="web"), "a new pod")
    assert cluster.is_settled()
