"""Real guests behind the stand-ins of the other backends."""

import contextlib
import copy

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_node_image

from tests.lab.apiserver import ApiServer
from tests.lab.kubevirt import KubeVirt
from tests.lab.metal import SIZES, MetalApi
from tests.lab.multipass import Multipass
from tests.lab.subnet import Guests, plugged_into
from tests.vm.cluster import PODS, patiently

pytestmark = pytest.mark.slow

GUEST = "story-guest-0"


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
def test_a_guest_of_another_backend_joins_and_is_drained_and_removed(running, tmp_path, stand_in, bootstrap):
    """One at a time: two cores cannot boot several guests beside a control plane."""
    before = copy.deepcopy(running.declaration)
    switch = running.machine("story-cp-0")["details"]["switch"]
    image = ensure_node_image(before["kubernetes_version"], host_architecture(), Progress())
    with contextlib.ExitStack() as stack:
        stack.callback(running.save)
        stack.callback(vars(running).update, declaration=before, credentials={})
        stack.enter_context(plugged_into(switch))
        guests = stack.enter_context(contextlib.closing(Guests(tmp_path, switch, image)))
        pool, running.credentials, provider_id = stand_in(stack, guests, tmp_path)
        login = {"private_key_file": str(running.key), "config_file": "/dev/null"}
        pool |= {"name": "guest", "bootstrap": bootstrap, "ssh": login}
        running.declaration["pools"].append(pool)
        running.declaration |= {"timeouts": {"boot": "20m", "phase": "30m", "ready": "15m"}, "drain": {"force": True}}
        running.play("provision")

        ids = {name: node["spec"]["providerID"] for name, node in running.nodes().items()}
        assert (ids[GUEST], ids["story-work-0"]) == (provider_id(), "qemu://story/story-work-0")
        container = {"name": "idle", "image": "localhost/machinist/busybox:1", "command": ["sleep", "1000000"]}
        spec = {"nodeName": GUEST, "containers": [container], "terminationGracePeriodSeconds": 1}
        running.api.create(PODS, {"metadata": {"name": GUEST, "labels": {"app": "guest"}}, "spec": spec})
        patiently(lambda: running.ready_pods(app="guest"), "a pod on the guest")

        pool["count"] = 0
        assert f"{GUEST}: drained; pods evicted: 1" in running.play("provision")
        assert set(running.nodes()) == {"story-cp-0", "story-work-0"}
        assert not guests.names
