"""A KubeVirt worker that joins from its user data, and then must leave its host. A thread plays its kubelet."""

import contextlib
import threading
from types import SimpleNamespace

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError

from tests.lab.joinable import VERSION, Joinable
from tests.lab.kubevirt import KubeVirt
from tests.lab.modules import succeed

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def worker(apiserver, tmp_path):
    with Joinable(apiserver, tmp_path) as world, KubeVirt(apiserver) as lab:
        name, client, stop, cordons = f"{world.name}-work-0", world.client, threading.Event(), {}
        path = f"/api/v1/nodes/{name}"

        def play_kubelet():
            while not stop.wait(0.05):
                with contextlib.suppress(MachinistError):
                    vmi = lab.vmi(name)
                    if not vmi or vmi.get("status", {}).get("phase") != "Running":
                        continue
                    labels = {"machinist.k8s/cluster": world.name, "machinist.k8s/pool": "work"}
                    node = client.get(path) or client.create(
                        "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}}
                    )
                    if (boot := vmi["metadata"]["uid"]) not in cordons:
                        info = {"kubeletVersion": f"v{VERSION}", "bootID": boot}
                        cordoned = bool(node["spec"].get("unschedulable"))
                        client.patch(
                            f"{path}/status",
                            {"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": info}},
                        )
                        cordons[boot] = cordoned

        thread = threading.Thread(target=play_kubelet)
        thread.start()
        cluster = {
            "name": world.name,
            "kubernetes_version": VERSION,
            "backend": "kubevirt",
            "kubevirt": {**lab.settings, "eviction_strategy": "External"},
            "join": {"kubeconfig": str(apiserver.kubeconfig)},
            "timeouts": {"evacuation": 2},
            "pools": [{"name": "work", "bootstrap": "cloud_init", "image": "registry.example/node:1", "disk": "10GiB"}],
        }
        try:
            succeed("machine_create", cluster=cluster)
            assert len(world.tokens()) == 1
            succeed("node_bootstrap", cluster=cluster)
            yield SimpleNamespace(
                world=world, lab=lab, name=name, cluster=cluster, cordons=cordons, node=lambda: client.get(path)
            )
        finally:
            stop.set()
            thread.join()
            client.delete(path)


def test_it_joins_without_ssh_and_the_check_says_what_it_could_not_see(worker):
    assert worker.world.tokens() == []
    assert worker.node()["spec"]["providerID"] == f"kubevirt://{worker.name}"
    (checked,) = succeed("bootstrap_check", cluster=worker.cluster)["machines"]
    assert (checked["ssh"], checked["kubeadm"], checked["node_ready"]) == (None, True, True)
    assert "never logged in to" in checked["unchecked"][0]
    assert not succeed("machine_evacuate", cluster=worker.cluster)["changed"]


@pytest.mark.parametrize("module", ["machine_evacuate", "node_remediate"])
def test_it_leaves_its_host_at_the_deadline_and_is_uncordoned_when_back(worker, module):
    client = worker.world.client
    with contextlib.suppress(MachinistError):
        client.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    if module == "machine_evacuate":
        # It has no controller and `drain` has no force, so it is not evicted, and the machine goes at the deadline.
        spec = {"nodeName": worker.name, "containers": [{"name": "a", "image": "a"}]}
        client.create(PODS, {"metadata": {"name": worker.name}, "spec": spec})
    worker.lab.request_evacuation(worker.name)
    assert succeed(module, cluster=worker.cluster, check=True)["changed"]
    assert len(worker.cordons) == 1
    assert succeed(module, cluster=worker.cluster)["steps"][0]["action"] == "evacuate"
    assert list(worker.cordons.values()) == [False, True]
    assert not worker.node()["spec"].get("unschedulable")
    assert ("FailedDrain" in worker.world.events("work-0")) == (module == "machine_evacuate")
    assert not succeed(module, cluster=worker.cluster)["changed"]
    if module == "machine_evacuate":
        assert "deletionTimestamp" not in client.get(f"{PODS}/{worker.name}")["metadata"]
