"""Clusters that 0.1.0 built, whole or in the middle of its work."""

import itertools
import re

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Refused

from tests.histories.api import CLUSTER_INFO, merge_patch
from tests.histories.scenes import changes, destroyed, steps
from tests.histories.scheduler import SCHEDULER
from tests.histories.shell import authority
from tests.histories.world import Computer, Disk, EtcdMember
from tests.released import stored

INTERRUPTED = stored("interrupted")


def load(shop, patch=None):
    state, world = merge_patch(stored("settled"), patch or {}), shop.world
    shop.declaration = {**state["declaration"], "ssh": shop.declaration["ssh"]}
    world.vms, world.hosts = (
        {name: Computer(**facts | {"disk": Disk(**facts["disk"])}) for name, facts in state[kind].items()}
        for kind in ("vms", "hosts")
    )
    world.members, world.objects = [EtcdMember(**member) for member in state["members"]], state["objects"]
    world.numbers, world.clusters_started, SCHEDULER.now = itertools.count(state["number"]), 1, state["now"]
    for computer in world.computers:
        computer.disk.flags = {"kubelet": {"max-pods": "50"}} if "-work-" in computer.name else {}
    # Each test process makes a CA of its own.
    public = world.objects[CLUSTER_INFO]["data"]
    public["kubeconfig"] = re.sub(r'"LS0t[^"]*"', f'"{authority("ours")}"', public["kubeconfig"])
    return shop


@pytest.fixture
def old(new_history):
    return load(new_history(0))


def test_a_settled_one_only_gets_its_hosts_noted_its_network_renewed_and_the_standard_labels(old):
    names = sorted(computer.name for computer in old.world.computers if computer.kubelet)
    labelled = [("label", name) for name in names if name in old.world.vms]
    assert sorted(steps(old)) == [*(("configure", name) for name in names), *labelled, ("record", "")]
    old.provision(confirm="")
    assert sorted(line for line in changes(old) if "/nodes/" not in line) == [f"network on {name}" for name in names]
    assert steps(old) == []
    assert not old.differences()


def test_its_old_values_are_not_recorded(old):
    old.pool("work")["image"] = "two"
    changed = [step["changes"] for step in old.call("cluster_plan")["steps"]]
    assert [{"key": "image", "old": "(not recorded)", "new": "two"}] in changed


def test_its_kubelets_get_another_flag_in_place_and_its_secrets_stay_as_they_are(old):
    old.pool("work")["kubeadm"]["kubelet_args"]["max-pods"] = 60
    old.rerun(lambda: old.provision(confirm=""))
    assert sorted(old.world.restarts) == [("shop-work-0", "kubelet"), ("shop-work-1", "kubelet")]
    assert not destroyed(old) and not any(computer.disk.keys for computer in old.world.computers)


def test_another_flag_of_its_api_servers_leaves_coredns_alone(old):
    old.declaration["kubeadm"] = {"cluster_configuration": {"apiServer": {"extraArgs": {"v": 2}}}}
    (upload,) = (step for step in old.call("cluster_plan")["steps"] if step["action"] == "configure_cluster")
    assert upload["reason"].endswith("; restarts kube-proxy")


def test_its_labels_and_taints_still_leave_with_the_declaration(old):
    old.pool("work").update(labels={}, taints=[])
    old.rerun(old.provision)


def test_a_host_that_leaves_before_it_was_noted_is_reset_after_confirmation(old):
    old.pool("rack")["hosts"].pop()
    with pytest.raises(Refused, match="only the record of Node rack-b names"):
        old.provision(confirm="")
    old.rerun(old.provision)
    assert destroyed(old) == ["rack-b"]


@pytest.mark.parametrize("scene", INTERRUPTED)
def test_work_that_it_left_is_finished(new_history, scene):
    old = load(new_history(0), INTERRUPTED[scene])
    old.rerun(old.provision)
    expected = {"worker": 1, "control_plane": 1, "host": 1, "replacement": 2, "upgrade": 0}[scene.partition(",")[0]]
    assert len(destroyed(old)) == expected - ("delete" in scene or "reset" in scene)
