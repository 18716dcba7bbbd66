"""Names and pools narrow a run to a canary."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError

from tests.histories.scenes import changes, hang, node, settle, steps
from tests.histories.shop import POINTS, VERSIONS


def test_a_named_machine_alone_gets_a_change(shop):
    shop.pool("work")["labels"] = {"tier": "web"}
    result = shop.provision(names=["shop-work-1"])
    assert [n for n in range(5) if "tier" in node(shop, f"shop-work-{n}")["metadata"]["labels"]] == [1]
    assert "Left out by names or pools: label shop-work-0" in " ".join(result["summary"])
    (again,) = shop.provision(names=["shop-work-1"])["summary"]
    assert again.startswith("Those machines of shop are as declared. Left out")
    shop.rerun(shop.provision)


def test_a_canary_brings_the_control_planes_that_it_depends_on(shop):
    settle(shop, cp=1, work=3)
    shop.declaration["kubernetes_version"] = VERSIONS[2]
    shop.provision(names=["shop-work-2"])
    upgraded = [vm.name for vm in shop.world.vms.values() if vm.kubelet == VERSIONS[2]]
    assert sorted(upgraded) == ["shop-cp-0", "shop-work-2"]
    shop.rerun(shop.provision)


def test_a_canary_with_pauses_finishes_what_it_brought_along(shop):
    settle(shop, cp=2, work=2)
    shop.declaration["kubernetes_version"] = VERSIONS[2]
    seen = []
    result = shop.provision(names=["shop-work-1"], pauses=POINTS)
    shop.pass_pauses(result, lambda paused: seen.extend(pause["name"] for pause in paused))
    assert seen == [name for name in ("shop-cp-0", "shop-cp-1", "shop-work-1") for _ in range(3)]
    assert sorted(vm.name for vm in shop.world.vms.values() if vm.kubelet == VERSIONS[2]) == sorted(set(seen))
    assert not [name for name in seen if node(shop, name)["spec"].get("unschedulable")]


def test_a_replaced_canary_gets_the_new_shared_settings(shop):
    settle(shop, cp=1, work=2)
    shop.declaration["kubeadm"] = {"kubelet_configuration": {"maxPods": 50}}
    assert steps(shop, names=["shop-work-0"]) == [("configure", "shop-work-0")]
    shop.pool("work")["rollout"] = {"strategy": "replace"}
    brought = [("configure", "shop-cp-0"), ("configure_cluster", "")]
    assert steps(shop, names=["shop-work-0"]) == [*brought, ("replace", "shop-work-0")]


@pytest.mark.parametrize("module", ["cluster_apply", "node_upgrade", "node_remediate", "machine_evacuate"])
def test_no_names_are_no_machines_and_an_unknown_pool_is_an_error(shop, module):
    shop.pool("work").update(cpus=4, count=6)
    assert not shop.call(module, names=[])["changed"]
    with pytest.raises(InvalidInput, match=r"pools: 'wrk' is not a pool\..*work"):
        shop.call(module, pools=["wrk"])
    assert not changes(shop)


def test_trouble_elsewhere_is_a_warning_and_trouble_in_the_canary_a_failure(shop):
    hang(shop, "shop-work-3")
    assert "shop-work-3" in shop.provision(names=["shop-work-1"])["warnings"][0]
    for scope in ({"names": ["shop-work-3"]}, {"pools": ["work"]}):
        with pytest.raises(MachinistError, match="shop-work-3"):
            shop.provision(**scope)


def test_a_narrowed_repair_spends_its_deletions_on_the_named_machine(shop):
    shop.declaration["limits"]["max_delete"] = 1
    for name in ("shop-work-0", "shop-work-4"):
        shop.world.named(name).on, shop.world.named(name).terminal = False, True
    shop.wait(3600)
    assert shop.approve("node_remediate", names=["shop-work-4"])["repaired"] == ["shop-work-4"]
    assert "shop-work-0" in shop.world.vms


def test_checks_and_descriptions_take_pools(shop):
    hang(shop, "shop-work-3")
    for module in ("bootstrap_check", "machine_info", "cluster_info"):
        assert {machine["name"][:7] for machine in shop.call(module, pools=["cp"])["machines"]} == {"shop-cp"}
    (hung,) = shop.call("machine_info", names=["shop-work-3"])["machines"]
    assert (hung["node"]["version"], hung["node"]["ready"], hung["node"]["cordoned"]) == (VERSIONS[0], False, False)
