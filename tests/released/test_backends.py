"""A worker that 0.1.0 left on each backend is ours, and is neither drained nor replaced."""

import contextlib
import json

import pytest

from tests.lab.joinable import Joinable
from tests.lab.kubevirt import KubeVirt
from tests.lab.kubevirt_controller import VMS
from tests.lab.metal import SIZES, MetalApi
from tests.lab.modules import succeed
from tests.lab.multipass import Multipass
from tests.released import stored

OLD = stored("backends")


def on_qemu(stack, apiserver, folder):
    machine = folder / "data/machinist/clusters/old-qemu/qemu/old-qemu-work-0"
    machine.mkdir(parents=True)
    (machine / "machine.json").write_text(json.dumps(OLD["qemu"]["record"]))
    return OLD["qemu"], {}, {}


def on_kubevirt(stack, apiserver, folder):
    lab = stack.enter_context(KubeVirt(apiserver))
    namespace = (OLD["kubevirt"]["namespace"], lab.namespace)
    old = stored("backends", namespace=namespace)["kubevirt"]
    vm = lab.client.create(lab.path(VMS), old["vm"])
    old["secret"]["metadata"]["ownerReferences"][0]["uid"] = vm["metadata"]["uid"]
    lab.client.create(lab.path("secrets"), {**old["secret"], "stringData": {"userdata": "#cloud-config\n"}})
    lab.settle()
    instance = (old["vmi_uid"], lab.vmi(vm["metadata"]["name"])["metadata"]["uid"])
    return stored("backends", namespace=namespace, instance=instance)["kubevirt"], {"kubevirt": lab.settings}, {}


def on_metal(stack, apiserver, folder):
    metal = stack.enter_context(MetalApi(machines=1))
    hardware = metal.add_tenant("old-metal-work-0")
    old = stored("backends", url=(OLD["metal"]["url"], metal.settings()["url"]))["metal"]
    hardware.id, hardware.tags = old["hardware"]["id"], old["hardware"]["tags"]
    hardware.allocation["allocationuuid"] = old["hardware"]["allocation"]["allocationuuid"]
    return old, {"metal": metal.settings(size=SIZES[0])}, metal.credentials()


def on_multipass(stack, apiserver, folder):
    multipass, old = stack.enter_context(Multipass(folder)), OLD["multipass"]
    instance = multipass.add_stranger("old-multipass-work-0", cpus=2, memory=4 * 2**30, disk=22441623552)
    instance.files["/etc/machinist-multipass"] = old["guest_file"]
    instance.mounts = dict.fromkeys(old["mounts"], str(folder))
    notes = folder / "data/machinist/.multipass"
    notes.mkdir(parents=True)
    (notes / "old-multipass-work-0.json").write_text(json.dumps(old["note"]))
    return old, {"multipass": multipass.settings}, {}


@pytest.mark.parametrize("backend", [on_qemu, on_kubevirt, on_metal, on_multipass])
def test_a_released_worker_stays(backend, apiserver, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(Joinable(apiserver, tmp_path))
        old, settings, credentials = backend(stack, apiserver, tmp_path)
        name = old["node"]["metadata"]["name"]
        status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.34.3"}}
        apiserver.client.create("/api/v1/nodes", {**old["node"], "status": status})
        stack.callback(apiserver.client.delete, f"/api/v1/nodes/{name}")
        cluster = {**old["declaration"], **settings, "join": {"kubeconfig": str(apiserver.kubeconfig)}}

        def steps():
            plan = succeed("cluster_plan", cluster=cluster, credentials=credentials)
            assert [warning for warning in plan["warnings"] if "no key was found" not in warning] == []
            return [(step["action"], step["machine"]) for step in plan["steps"]]

        # No QEMU process is stored, so that machine is off.
        # Those two know an instance type, which its Node gets as a label.
        assert steps() == [("start", name)] * (backend is on_qemu) + [("label", name)] * (
            backend in (on_qemu, on_metal)
        )
        cluster["pools"] = [{**cluster["pools"][0], "cloud_init": {"runcmd": ["false"]}}]
        assert steps() == [("replace", name)]
