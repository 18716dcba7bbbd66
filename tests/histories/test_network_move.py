"""Leaving the built-in network for another."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError

from tests.histories.api import NODES, below
from tests.histories.scenes import hang, steps
from tests.histories.shell import NEW_NETWORK

AGENTS = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "new-network", "namespace": "kube-system"}}


@pytest.fixture
def network(tmp_path):
    (tmp_path / "network.json").write_text(json.dumps({**AGENTS, "spec": {"template": {"spec": {}}}}))
    return {"cni": "manifests", "manifests": [str(tmp_path / "network.json")]}


def networks(shop):
    return {(vm.disk.network, vm.disk.other_network) for vm in shop.world.vms.values() if not vm.stranger}


def has_moved(shop):
    labels = {key for node in below(shop.world, NODES) for key in node["metadata"]["labels"]}
    selector = shop.world.objects[NEW_NETWORK]["spec"]["template"]["spec"].get("nodeSelector")
    return networks(shop) == {(False, True)} and "machinist.k8s/moved" not in labels and not selector


def test_it_needs_confirmation_goes_node_by_node_and_has_no_way_back(shop, network):
    shop.declaration["network"] = network
    with pytest.raises(MachinistError, match="no way back"):
        shop.provision(confirm="")
    shop.rerun(shop.provision)
    moves = [line.split()[-1] for line in shop.world.log if line.startswith("switch_network")]
    assert (len(moves), moves[-1]) == (6, "shop-cp-0")
    assert has_moved(shop)
    for cni in ("builtin", "cilium"):
        shop.declaration["network"] = {"cni": cni}
        with pytest.raises(MachinistError, match="never swapped"):
            shop.call("node_upgrade")


@pytest.mark.parametrize("declared", [None, {"cni": "none"}], ids=["broken", "never installed"])
def test_a_network_that_does_not_come_stops_at_one_node_and_can_be_given_up(shop, network, declared):
    shop.declaration["network"], shop.world.new_network_fails = declared or network, not declared
    with pytest.raises(MachinistError, match="new network's file"):
        shop.provision()
    assert sum(line.startswith("switch_network") for line in shop.world.log) == 1
    del shop.declaration["network"]
    shop.rerun(shop.provision)
    assert networks(shop) == {(True, False)}


def test_it_does_not_begin_while_a_node_could_not_follow(shop, network):
    hang(shop, "shop-work-3")
    shop.declaration["network"] = network
    with pytest.raises(MachinistError, match="shop-work-3 cannot leave"):
        shop.provision()
    assert NEW_NETWORK not in shop.world.objects


@pytest.mark.parametrize("how", ["before", "after"])
def test_a_move_that_is_cut_off_is_finished_even_as_the_cluster_grows(new_history, network, how):
    for write in range(1, 200):
        shop = new_history(write)
        shop.provision()
        shop.declaration["network"] = network
        if shop.attempt(shop.provision, (write, how)) < write:
            break
        shop.pool("work")["count"] += write % 2
        shop.rerun(shop.provision)
        assert has_moved(shop), shop.story()
        assert steps(shop) == []
    assert write > 20
