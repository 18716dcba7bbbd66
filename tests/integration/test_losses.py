"""What a plan says will be lost, from a real API server."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._kube.local_volumes import VOLUMES, read_local_volumes
from ansible_collections.machinist.k8s.plugins.module_utils._model.node import Node

from tests.lab.drain_scene import EMPTYDIR, Scene
from tests.lab.joinable import Joinable
from tests.lab.modules import call, fail, succeed

LOCAL, HOST_PATH = {"local": {"path": "/data"}}, {"hostPath": {"path": "/data"}}
CSI = {"csi": {"driver": "topolvm.io", "volumeHandle": "a"}}


def pinned(key, value, kind="matchExpressions"):
    term = {kind: [{"key": key, "operator": "In", "values": [value]}]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


@pytest.fixture
def scene(apiserver):
    with Scene(apiserver) as scene:
        yield scene
        # No controller here lifts the finalizer that the server adds.
        if apiserver.client.get(path := f"{VOLUMES}/{scene.name}"):
            apiserver.client.patch(path, {"metadata": {"finalizers": None}})
            apiserver.client.delete(path)


@pytest.fixture
def world(apiserver, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Joinable(apiserver, tmp_path) as joinable:
        joinable.provision(joinable.declaration("a", "b"))
        yield joinable


def add_volume(scene, spec, phase="Bound"):
    basics = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    claim = {"claimRef": {"namespace": scene.name, "name": "data"}}
    scene.client.create(VOLUMES, {"metadata": {"name": scene.name}, "spec": {**basics, **claim, **spec}})
    scene.client.patch(f"{VOLUMES}/{scene.name}/status", {"status": {"phase": phase}})


@pytest.mark.parametrize(
    ("spec", "phase", "holders"),
    [
        (LOCAL | pinned("kubernetes.io/hostname", "one"), "Bound", ["one"]),
        (LOCAL | pinned("kubernetes.io/hostname", "gone"), "Bound", ["gone"]),
        (LOCAL | pinned("kubernetes.io/hostname", "two.example"), "Bound", ["two", "two.example"]),
        (LOCAL | pinned("disk", "ssd-7"), "Bound", ["two"]),
        (HOST_PATH | pinned("metadata.name", "one", "matchFields"), "Bound", ["one"]),
        (HOST_PATH, "Bound", ["two"]),
        (CSI | pinned("topology.topolvm.io/node", "one"), "Bound", ["one"]),
        (CSI | pinned("disk", "ssd-7"), "Bound", []),
        (LOCAL | pinned("kubernetes.io/hostname", "one"), "Released", ["one"]),
        (HOST_PATH | {"persistentVolumeReclaimPolicy": "Delete"}, "Released", []),
        (LOCAL | pinned("kubernetes.io/hostname", "one"), "Available", []),
    ],
)
def test_which_node_holds_a_volume(scene, spec, phase, holders):
    add_volume(scene, spec, phase)
    scene.add_pod("db", node="two", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    nodes = {
        "one": Node(name="one"),
        "two": Node(name="two", labels={"disk": "ssd-7", "kubernetes.io/hostname": "two.example"}),
    }
    held = read_local_volumes(scene.client, nodes)
    assert sorted(name for name, claims in held.items() if f"{scene.name}/data" in claims) == holders


def test_the_plan_names_where_it_acts_what_is_lost_and_what_it_waits_for(world, scene, apiserver):
    leaving = world.host("b").name
    add_volume(scene, LOCAL | pinned("kubernetes.io/hostname", leaving))
    scene.add_pod("bare", owner=None, node=leaving)
    scene.add_pod("web", node=leaving, labels={"app": "web"})
    scene.add_budget("web", "web", 1)

    plan = succeed("cluster_apply", cluster=world.declaration("a", drain={"force": True}), check=True)

    said = "\n".join(plan["summary"])
    assert f"LOST with {leaving}: the local volumes of {scene.name}/data" in said
    assert f"LOST with {leaving}: the pods {scene.name}/bare, which nothing will bring back" in said
    assert f"will have to wait: {scene.name}/web is blocked: the disruption budget web needs 1" in said
    assert {"On ssh: the given hosts", f"In the cluster at {apiserver.url}"} < set(plan["summary"])
    assert not any("deletionTimestamp" in scene.pod(name)["metadata"] for name in ("bare", "web"))


def test_a_drain_that_would_be_refused_stops_the_run_before_its_first_change(world, scene):
    scene.add_pod("cache", node=world.host("b").name, volumes=EMPTYDIR)

    result = call("cluster_apply", cluster=world.declaration("a", "c"))

    assert f"Will not drain {world.name}-b: {scene.name}/cache would lose its emptyDir data" in result["msg"]
    assert not result["changed"]
    assert not world.host("c").path("/var/lib/machinist").exists()


def test_a_failed_drain_keeps_the_machine_undoes_only_our_cordon_and_says_so(world, scene):
    world.client.patch(f"/api/v1/nodes/{world.host('b').name}", {"spec": {"unschedulable": True}})
    for short in "ab":
        scene.add_pod(short, node=world.host(short).name, labels={"app": "web"})
    scene.add_budget("web", "web", 2)

    result = call("node_remove", cluster=world.declaration(drain={"timeout": 1}), confirm=world.name)

    assert all(f"{scene.name}/{short}" in result["msg"] for short in "ab")
    assert [world.node(short)["spec"].get("unschedulable", False) for short in "ab"] == [False, True]
    assert [failure["cordoned"] for failure in result["failures"]] == [False, True]
    assert all("FailedDelete" in world.events(short) for short in "ab")
    assert succeed("cluster_plan", cluster=world.declaration("a", "b"))["steps"] == []


def test_null_is_not_all_machines(world):
    for module, options in (("machine_delete", {"confirm": world.name}), ("machine_power", {"state": "restarted"})):
        assert fail(module, cluster=world.declaration("a", "b"), names=None, **options).startswith("names: is null")
