"""A new cluster whose runs are killed, and which then shrinks. Each test goes on from the one before."""

import shlex

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import (
    Invitation,
    NodeInputs,
    init_documents,
    join_document,
    render,
)
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.vm.cluster import patiently

pytestmark = pytest.mark.slow

KUBEADM_IS_WAITING = "test -e /etc/kubernetes/manifests/kube-apiserver.yaml && pidof kubeadm"


def test_provision_finishes_after_kubeadm_and_then_the_controller_were_killed(cluster):
    run = cluster.start("provision")
    pid = patiently(lambda: cluster.ssh("story-cp-0", KUBEADM_IS_WAITING), "kubeadm init")
    cluster.ssh("story-cp-0", f"kill -9 {pid}")
    assert run.wait() != 0
    assert "story-cp-0 failed in phase kubeadm" in run.output
    assert "[certs]" in run.output
    checked = cluster.call("bootstrap_check", timeout=3600)
    assert "story-cp-0 fails the check kubeadm: phase kubeadm failed" in checked["msg"]

    run = cluster.start("provision")
    started_anew = f"grep -q 'Using Kubernetes version' /var/lib/machinist/logs/kubeadm && {KUBEADM_IS_WAITING}"
    patiently(lambda: "phase kubeadm" in run.output and cluster.ssh("story-cp-0", started_anew), "the second init")
    run.kill()
    authority = cluster.ssh("story-cp-0", "cat /etc/kubernetes/pki/ca.crt")

    cluster.play("provision")
    assert cluster.ssh("story-cp-0", "cat /etc/kubernetes/pki/ca.crt") == authority
    assert set(cluster.nodes()) == {"story-cp-0", "story-work-0", "story-work-1"}
    assert "changed=0" in cluster.play("provision")


def test_kubeadm_accepts_the_configuration_of_other_declarations(cluster):
    spec = REGISTRY.parse(
        {
            **cluster.declaration,
            "kube_vip": {"address": "192.168.77.5"},
            "cloud_provider": "external",
            "network": {"cni": "none", "kube_proxy": False},
            "kubeadm": {
                "cluster_configuration": {"apiServer": {"extraArgs": [{"name": "v", "value": "2"}]}},
                "kubelet_configuration": {"maxPods": 50},
                "kube_proxy_configuration": {"mode": "nftables"},
            },
        }
    )
    node = NodeInputs(cluster=spec, spec=MachineSpec("one", spec.pools[0]), address="192.168.77.9")
    invitation = Invitation("192.168.77.5:6443", "abcdef.0123456789abcdef", f"sha256:{'0' * 64}", "0" * 64)
    documents = [*init_documents(node, spec.kubernetes_version, invitation.endpoint), join_document(node, invitation)]
    command = f"printf %s {shlex.quote(render(documents))} > /run/trial\n"
    command += "kubeadm config validate --config /run/trial 2>&1; true"
    assert cluster.ssh("story-work-0", command).splitlines()[-1] == "ok"


def test_a_deployment_keeps_its_budget_while_its_pool_shrinks(cluster):
    pods = cluster.deploy(4, min_available=3)
    assert sum(pod["spec"]["nodeName"] == "story-work-1" for pod in pods) >= 2
    with cluster.counting_ready_pods() as counts:
        cluster.pool("work")["count"] = 1
        cluster.play("provision")
    assert min(counts) == 3
    assert set(cluster.nodes()) == {"story-cp-0", "story-work-0"}
    assert not cluster.machine("story-work-1")["exists"]
    cluster.deploy(1, min_available=0)
