"""A run is green only when its new nodes work, and gives up no node for settings that cannot."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError

from tests.histories.api import DNS_SERVICE, NODES, patch_node, store
from tests.histories.scenes import machines, node, steps


def test_a_node_whose_pods_are_cut_off_fails_every_run_until_that_is_mended(shop):
    shop.world.filters_pod_addresses, shop.pool("work")["count"] = True, 6
    for _ in range(2):
        with pytest.raises(MachinistError, match=r"pods of shop-work-5 and shop-cp-0: .*network\.tunnel: true"):
            shop.provision()
    for name in ("shop-work-0", "shop-cp-0"):  # The second runs all of DNS.
        with pytest.raises(MachinistError, match=f"{name} fails the check pod_network: .*shop-work-0 and shop-cp-0"):
            shop.call("bootstrap_check", names=[name])
    before = machines(shop)
    shop.remediate()
    assert machines(shop) == before

    shop.declaration["network"] = {"tunnel": True}
    assert "network.tunnel false -> true" in "".join(shop.provision()["table"])
    assert {machine["pod_network"] for machine in shop.call("bootstrap_check")["machines"]} == {True}
    assert shop.differences() == []


def test_no_machine_goes_for_a_successor_whose_pods_are_cut_off(shop):
    before = machines(shop)
    shop.world.filters_pod_addresses, shop.pool("work")["image"] = True, "two"
    with pytest.raises(MachinistError, match="no traffic passes"):
        shop.provision()
    assert set(before) < set(machines(shop))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda world: world.objects.pop(DNS_SERVICE), "has no Service kube-dns"),
        (lambda world: store(world, "/apis/x/networkpolicies/deny", {"metadata": {"name": "deny"}}), "NetworkPolicy"),
    ],
)
def test_what_cannot_be_proved_is_said(shop, change, why):
    shop.world.filters_pod_addresses, shop.pool("work")["count"] = True, 7
    change(shop.world)
    (warning,) = shop.provision()["warnings"]
    assert warning.startswith("shop-work-5, shop-work-6: pod traffic and DNS were not checked")
    assert why in warning


def test_dns_that_every_node_repels_is_not_waited_for(new_history):
    shop = new_history(0)
    for pool in shop.declaration["pools"]:
        pool["taints"] = ["ours:NoSchedule"]
    assert "taints of every node keep DNS" in shop.provision()["warnings"][0]


def test_a_node_stays_while_kubeadm_rejects_the_settings_of_its_successor(shop):
    shop.list_hosts("rack-a")
    shop.provision()
    shop.pool("rack")["kubeadm"] = {"join_configuration": {"caCertPath": "not-absolute"}}
    shop.pool("rack")["rollout"] = {"strategy": "replace"}
    shop.world.log.clear()
    with pytest.raises(MachinistError, match=r"pools\[2\]\.kubeadm: kubeadm rejects it, so rack-a stays.*caCertPath"):
        shop.provision()
    assert [line for line in shop.world.log if "rack-a" in line] == []


def test_annotations_follow_the_pool_and_those_of_others_stay(shop):
    patch_node(shop.world, "shop-work-0", {"metadata": {"annotations": {"theirs": "1"}}})
    shop.pool("work")["annotations"] = {"a.example/team": "web", "token": "S3cret"}
    result = shop.provision()
    assert "annotations.a.example/team (not set) -> web" in "".join(result["table"])
    assert "S3cret" not in str(result)
    shop.pool("work")["annotations"] = {"a.example/team": "shop"}
    shop.provision()
    annotations = node(shop, "shop-work-0")["metadata"]["annotations"]
    assert {key: annotations[key] for key in annotations if "machinist" not in key} == {
        "theirs": "1",
        "a.example/team": "shop",
    }
    assert steps(shop, "cluster_apply") == []


def test_the_standard_labels_follow_the_machine_but_leave_a_zone_that_is_set(shop):
    zone, kind = "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"
    patch_node(shop.world, "shop-work-0", {"metadata": {"labels": {zone: "by-hand"}}})
    patch_node(shop.world, "shop-work-1", {"metadata": {"labels": {zone: None}}})
    shop.pool("work")["cpus"] = 4
    shop.provision()
    labels = [shop.world.objects[f"{NODES}/shop-work-{number}"]["metadata"]["labels"] for number in range(3)]
    assert [(each[zone], each[kind]) for each in labels] == [("by-hand", "4cpu"), ("north", "4cpu"), ("north", "4cpu")]
    assert steps(shop, "cluster_apply") == []


def test_other_disks_take_new_machines(shop):
    for disks in ([{"name": "data", "size": "1GiB"}], []):
        shop.pool("work")["disks"] = disks
        assert {action for action, _ in steps(shop, "cluster_apply")} == {"replace"}
        assert "disks.data" in "".join(shop.provision()["table"])
        assert steps(shop, "cluster_apply") == []


def test_a_cluster_keeps_its_service_range_unless_another_is_written(new_history):
    shop = new_history(0)
    shop.declaration["network"] = {"service_cidr": "172.20.0.0/16"}
    shop.provision()
    shop.declaration |= {"network": {}, "kubeadm": {"kube_proxy_configuration": {"mode": "nftables"}}}
    shop.provision()
    assert shop.world.uploaded["networking"]["serviceSubnet"] == "172.20.0.0/16"
    shop.declaration["network"] = {"service_cidr": "10.96.0.0/12"}
    with pytest.raises(InvalidInput, match=r"cannot change from 172\.20\.0\.0/16"):
        shop.provision()
