"""The EXAMPLES of the modules that stand alone, as they are printed: in check mode, for real, and again."""

import importlib
import re
import shutil
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.lab import playbooks
from tests.lab.joinable import Joinable
from tests.lab.kubevirt import KubeVirt

NODES = {
    "worker-1": ({}, {}),
    "worker-2": ({"rack": "7"}, {}),
    "worker-3": ({}, {"unschedulable": True}),
    "worker-4": ({}, {}),
}


@pytest.fixture(scope="module")
def scene(apiserver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    (folder / ".ssh").mkdir()
    ensure_key(folder / ".ssh/id_ed25519")
    with KubeVirt(apiserver) as lab, Joinable(apiserver, folder) as world:
        shutil.copy(lab.kubeconfig, folder / "hosting.kubeconfig")
        shutil.copy(apiserver.kubeconfig, folder / "shop.kubeconfig")
        for name, (labels, spec) in NODES.items():
            world.client.create("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "spec": spec})
        world.provision(world.declaration("a"))
        yield SimpleNamespace(folder=folder, lab=lab, world=world)
        for name in NODES:
            world.client.delete(f"/api/v1/nodes/{name}")


def changes(scene, module, *checks):
    """The number of tasks that report a change in each of the three runs."""
    examples = importlib.import_module(f"ansible_collections.machinist.k8s.plugins.modules.{module}").EXAMPLES
    tasks = yaml.safe_load(examples.replace("namespace: databases", f"namespace: {scene.lab.namespace}"))
    tasks += [{"ansible.builtin.assert": {"that": check}} for check in checks]
    playbooks.write(
        scene.folder / "play.yml", [playbooks.local_play(*tasks, machinist_cluster=scene.world.declaration("a"))]
    )
    outputs = (
        playbooks.run("ansible-playbook", "play.yml", *mode, folder=scene.folder) for mode in (["--check"], [], [])
    )
    return [int(re.search(r"changed=(\d+)", output)[1]) for output in outputs]


def spec(scene, name):
    return scene.world.client.get(f"/api/v1/nodes/{name}")["spec"]


def test_machine_create_then_machine_info_then_provider_id(scene):
    assert changes(scene, "machine_create") == [2, 2, 0]
    assert all(map(scene.lab.vm, ("postgres1", "lab-box-0", "lab-box-1")))

    checks = ("one.machines[0].ready", "pool.machines[0].node.version == '1.34.3'", "found.machines == pool.machines")
    assert changes(scene, "machine_info", *checks) == [0, 0, 0]

    assert changes(scene, "provider_id") == [2, 2, 0]
    assert spec(scene, "worker-1")["providerID"].startswith("metal://fra-1/")
    assert spec(scene, "worker-2")["providerID"] == "kubevirt://postgres1"


def test_node_drain(scene):
    assert changes(scene, "node_drain") == [2, 2, 0]
    assert [bool(spec(scene, name).get("unschedulable")) for name in NODES] == [True, True, True, False]
