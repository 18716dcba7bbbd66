"""One real cluster through its whole life. The tests run in order, each on what the one before has left.

With MACHINIST_KEEP_CLUSTER=FOLDER the cluster outlives the run, so that a single test can be repeated on it.
"""

import contextlib
import copy
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import (
    Invitation,
    NodeInputs,
    init_documents,
    join_document,
    render,
)
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_bundle, ensure_node_image
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec
from ansible_collections.machinist.k8s.plugins.module_utils._progress import Progress

from tests.lab import binaries
from tests.lab.apiserver import ApiServer
from tests.lab.kubevirt import KubeVirt
from tests.lab.metal import SIZES, MetalApi
from tests.lab.multipass import Multipass
from tests.lab.subnet import Guests, inside_namespace, plugged_into
from tests.vm.cluster import DEPLOYMENT, NEW, OLD, PODS, Cluster, patiently

pytestmark = pytest.mark.slow

GUEST = "story-guest-0"
KUBEADM_IS_WAITING = "test -e /etc/kubernetes/manifests/kube-apiserver.yaml && pidof kubeadm"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid():
        pytest.skip("A network namespace needs root.")
    kept = os.environ.get("MACHINIST_KEEP_CLUSTER")
    folder = Path(kept) if kept else tmp_path_factory.mktemp("story")
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        patch.setenv("MACHINIST_QEMU_ACCELERATOR", "tcg")
        # Downloads come first, as the namespace has no way out.
        ensure_node_image(OLD, host_architecture(), Progress(print))
        ensure_node_image(NEW, host_architecture(), Progress(print))
        ensure_bundle(NEW, host_architecture(), Progress(print))
        binaries.path("kube-apiserver")
        with inside_namespace(f"machinist-{folder.name}", keep=bool(kept)):
            story = Cluster(folder)
            yield story
            if not kept:
                story.play("teardown", "-e", "machinist_confirm=story")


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


def on_kubevirt(stack, guests, folder):
    lab = stack.enter_context(KubeVirt(stack.enter_context(ApiServer(folder / "hosting")), guests=guests))
    pool = {"backend": "kubevirt", "kubevirt": {"namespace": lab.namespace}, "image": "registry.example/node:1"}
    return pool, {"kubevirt_kubeconfig": str(lab.kubeconfig)}, lambda: f"kubevirt://{GUEST}"


def on_multipass(stack, guests, folder):
    multipass = stack.enter_context(Multipass(folder / "multipass", guests))
    return {"backend": "multipass", "multipass": multipass.settings}, {}, lambda: f"multipass://{GUEST}"


def on_metal(stack, guests, folder):
    metal = stack.enter_context(MetalApi(guests))

    def provider_id():
        (hardware,) = metal.allocated()
        return f"metal://{hardware.partition}/{hardware.id}"

    pool = {"backend": "metal", "metal": metal.settings(size=SIZES[0]), "image": "debian-12"}
    return pool, metal.credentials(), provider_id


@pytest.mark.parametrize(
    ("stand_in", "bootstrap"),
    [(on_kubevirt, "ssh"), (on_multipass, "ssh"), (on_metal, "ssh"), (on_kubevirt, "cloud_init")],
)
def test_a_guest_of_another_backend_joins_and_is_drained_and_removed(cluster, tmp_path, stand_in, bootstrap):
    """One at a time: two cores cannot boot several guests beside a control plane."""
    before = copy.deepcopy(cluster.declaration)
    switch = cluster.machine("story-cp-0")["details"]["switch"]
    image = ensure_node_image(before["kubernetes_version"], host_architecture(), Progress())
    with contextlib.ExitStack() as stack:
        stack.callback(cluster.save)
        stack.callback(vars(cluster).update, declaration=before, credentials={})
        stack.enter_context(plugged_into(switch))
        guests = stack.enter_context(contextlib.closing(Guests(tmp_path, switch, image)))
        pool, cluster.credentials, provider_id = stand_in(stack, guests, tmp_path)
        login = {"private_key_file": str(cluster.key), "config_file": "/dev/null"}
        pool |= {"name": "guest", "bootstrap": bootstrap, "ssh": login}
        cluster.declaration["pools"].append(pool)
        cluster.declaration |= {"timeouts": {"boot": "20m", "phase": "30m", "ready": "15m"}, "drain": {"force": True}}
        cluster.play("provision")

        ids = {name: node["spec"]["providerID"] for name, node in cluster.nodes().items()}
        assert (ids[GUEST], ids["story-work-0"]) == (provider_id(), "qemu://story/story-work-0")
        container = {"name": "idle", "image": "localhost/machinist/busybox:1", "command": ["sleep", "1000000"]}
        spec = {"nodeName": GUEST, "containers": [container], "terminationGracePeriodSeconds": 1}
        cluster.api.create(PODS, {"metadata": {"name": GUEST, "labels": {"app": "guest"}}, "spec": spec})
        patiently(lambda: cluster.ready_pods(app="guest"), "a pod on the guest")

        pool["count"] = 0
        assert f"{GUEST}: drained; pods evicted: 1" in cluster.play("provision")
        assert set(cluster.nodes()) == {"story-cp-0", "story-work-0"}
        assert not guests.names


def test_an_upgrade_by_one_minor_with_a_workload_running(cluster):
    cluster.deploy(1, min_available=0)
    uid = cluster.api.get(DEPLOYMENT)["metadata"]["uid"]
    cluster.declaration["kubernetes_version"] = NEW
    cluster.play("upgrade")
    for node in cluster.nodes().values():
        assert node["status"]["nodeInfo"]["kubeletVersion"].startswith(f"v{NEW}")
        assert not node["spec"].get("unschedulable")
    assert cluster.api.request("GET", "/version")["gitVersion"].startswith(f"v{NEW}")
    assert cluster.api.get(DEPLOYMENT)["metadata"]["uid"] == uid
    patiently(lambda: cluster.ready_pods(app="web"), "the workload")
    assert cluster.is_settled()


def test_remediate_replaces_a_worker_whose_vm_and_disk_are_gone(cluster):
    folder = Path(cluster.machine("story-work-0")["details"]["folder"])
    os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
    shutil.rmtree(folder)
    patiently(lambda: cluster.call("node_remediate", check=True).get("steps"), "the Node to be missed")
    cluster.play("remediate")
    assert set(cluster.nodes()) == {"story-cp-0", "story-work-1"}
    assert cluster.is_settled()


def test_the_check_is_still_right_after_a_reboot(cluster):
    boot = cluster.nodes()["story-work-1"]["status"]["nodeInfo"]["bootID"]
    assert cluster.call("machine_power", names=["story-work-1"], state="restarted")["changed"]
    patiently(lambda: cluster.nodes()["story-work-1"]["status"]["nodeInfo"]["bootID"] != boot, "the reboot")
    assert cluster.ssh("story-work-1", "test -e /run/cluster-api || echo no sentinel") == "no sentinel"
    cluster.play("bootstrap_check", "-e", "machinist_check_timeout=600")


def test_a_second_control_plane_takes_over_from_the_first(cluster):
    uid = cluster.api.get(DEPLOYMENT)["metadata"]["uid"]
    cluster.pool("cp")["count"] = 2
    cluster.play("provision")
    removed = cluster.call("node_remove", names=["story-cp-0"], confirm="story")
    assert removed.get("removed") == ["story-cp-0"], removed
    cluster.pool("cp")["count"] = 1
    cluster.play("provision")
    assert set(cluster.nodes()) == {"story-cp-1", "story-work-1"}
    assert cluster.api.get(DEPLOYMENT)["metadata"]["uid"] == uid
    cluster.deploy(2, min_available=0)
    assert cluster.is_settled()
