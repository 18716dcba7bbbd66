"""A run does no more than was approved, and a doubtful input destroys nothing unconfirmed."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, Refused

from tests.histories.api import JOURNAL
from tests.histories.scenes import after_write, changes, destroyed, hang, machines, node, settle, steps, stop_after
from tests.histories.shop import VERSIONS
from tests.histories.world import Disk

NEW_FLAGS = {"kubelet_args": {"root-dir": "/data"}}  # Only a new machine can have it.


@pytest.fixture
def rack(shop):
    shop.list_hosts("rack-a", "rack-b")
    settle(shop, work=1)
    return shop


def test_a_host_that_comes_back_during_the_run_is_not_reset_with_the_approved_one(rack):
    hang(rack, "rack-b")
    rack.pool("rack")["kubeadm"] = NEW_FLAGS
    assert steps(rack) == [("replace", "rack-a")]
    after_write(rack, "PATCH /api/v1/nodes/rack-a", rack.world.hosts["rack-b"].start)
    with pytest.raises(MachinistError, match="rack-b cannot be read"):
        rack.provision()
    assert destroyed(rack) == ["rack-a"]
    assert not rack.world.harm


def test_a_plan_of_upgrades_in_place_resets_no_host_that_comes_back(rack):
    hang(rack, "rack-b")
    rack.declaration["kubernetes_version"] = VERSIONS[1]
    rack.pool("rack")["hosts"].pop(0)
    rack.pool("rack")["kubeadm"] = NEW_FLAGS
    after_write(rack, "upgrade on shop-cp-0", rack.world.hosts["rack-b"].start)
    assert rack.call("node_upgrade")["upgraded"] == ["shop-cp-0", "shop-work-0"]
    assert destroyed(rack) == []


def test_a_declaration_that_is_edited_during_the_run_is_not_followed(shop):
    shop.pool("work")["count"] = 6
    after_write(shop, "create", lambda: shop.pool("work").update(count=3))
    shop.provision(confirm="")
    assert len(machines(shop)) == 7


@pytest.mark.parametrize(
    "edit",
    [
        {"rollout": {"max_surge": 0}},
        {"rollout": {"max_surge": 5}},
        {"drain": {"force": True}},
        {"hooks": {"host": {"after": "true"}}},
        {"limits": {"max_failures": 0}},
    ],
)
def test_a_digest_covers_how_the_steps_are_taken(shop, edit):
    shop.pool("work").update(image="two", count=7)
    digest = shop.call("cluster_plan")["digest"]
    shop.declaration |= edit
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.provision(confirm=digest)
    assert shop.world.log == []


def test_a_digest_does_not_approve_a_namesake(shop):
    shop.pool("work")["count"] = 1
    digest = shop.call("cluster_plan")["digest"]
    shop.world.vms["shop-work-4"].uid = "uid4000"
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.provision(confirm=digest)


def test_the_whole_plans_digest_approves_a_part_of_it(shop):
    shop.pool("work").update(image="two", count=6)
    assert len(shop.call("node_upgrade", confirm=shop.call("cluster_plan")["digest"])["replaced"]) == 5


def test_a_canary_finishes_no_removal_in_another_pool(shop):
    shop.declaration["pools"].append({"name": "canary", "cpus": 2})
    settle(shop)
    shop.pool("work")["count"] = 4
    stop_after(shop, "PATCH /api/v1/nodes/shop-work-4")
    shop.attempt(shop.provision)
    shop.pool("canary")["cpus"] = 3
    shop.wait(600)
    assert shop.approve("node_upgrade", pools=["canary"])["upgraded"] == ["shop-canary-0"]
    assert destroyed(shop) == []


def test_one_name_is_one_replacement_whatever_the_count(shop):
    shop.pool("work").update(image="two", count=9)
    (step,) = shop.approve("node_upgrade", names=["shop-work-1"])["steps"]
    assert [line for line in changes(shop) if line.startswith("create")] == [f"create {step['successor']}"]
    assert destroyed(shop) == ["shop-work-1"]


def test_pools_are_listed_in_the_order_in_which_they_are_taken(shop):
    shop.declaration["pools"].append({"name": "a-first-by-name", "cpus": 2})
    settle(shop, work=1)
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    planned = [name for _, name in steps(shop) if name]
    shop.provision()
    assert [line.split()[-1] for line in changes(shop) if line.startswith("restart_kubelet")] == planned
    assert planned == ["shop-cp-0", "shop-work-0", "shop-a-first-by-name-0"]


def test_machine_create_refuses_what_needs_a_deletion_first(rack):
    rack.world.hosts["rack-a"].disk, rack.world.hosts["rack-a"].kubelet = Disk(), ""
    rack.wait()
    with pytest.raises(Refused, match="must wait for other steps: remove rack-a"):
        rack.call("machine_create")
    assert changes(rack) == []


def test_a_wrong_digest_starts_no_control_plane_and_waking_is_a_stage_of_its_own(shop):
    shop.pool("work")["count"] = 1
    digest = shop.call("cluster_plan")["digest"]
    shop.world.vms["shop-cp-0"].on = False
    with pytest.raises(InvalidInput, match="Nothing has changed"):
        shop.provision(confirm=digest)
    assert shop.world.log == []
    with pytest.raises(InvalidInput, match="Machines were started") as raised:
        shop.provision(confirm=shop.call("cluster_plan")["digest"])
    assert raised.value.details["changed"]
    assert changes(shop) == ["power on shop-cp-0"]


def test_an_empty_list_of_hosts_resets_none_unconfirmed_and_a_count_of_zero_stays_as_it_is(rack):
    rack.list_hosts()
    with pytest.raises(Refused, match="removes every host of pool rack"):
        rack.provision(confirm="")
    rack.list_hosts("rack-b")
    rack.pool("work")["count"] = 0
    rack.provision(confirm="")
    assert destroyed(rack) == ["rack-a", "shop-work-0"]


def test_somebody_elses_list_for_the_same_pool_resets_none_of_our_hosts(shop):
    shop.list_hosts("rack-a")
    settle(shop)
    shop.list_hosts("rack-b")
    with pytest.raises(Refused, match="removes every host of pool rack"):
        shop.provision(confirm="")
    assert changes(shop) == []


def test_a_ready_node_is_not_dropped_because_its_address_leads_to_a_blank_machine(shop):
    shop.list_hosts("rack-a")
    settle(shop)
    shop.pool("rack")["hosts"][0]["address"] = shop.world.hosts["rack-b"].address
    with pytest.raises(Refused, match="deletes Node rack-a, which is Ready"):
        shop.provision(confirm="")
    with pytest.raises(MachinistError, match="rack-a is left for provision"):
        shop.remediate()
    assert changes(shop) == []


@pytest.mark.parametrize(
    "record", ["\n", "empty", "{", "[]", json.dumps({"format": 1, "name": "rack-a", "labels": None})]
)
def test_a_damaged_claim_is_not_a_blank_host(rack, record):
    rack.world.hosts["rack-a"].disk.record = record
    hang(rack, "rack-a", how="mute")
    plan = rack.call("cluster_plan")
    assert plan["steps"] == []
    assert "rack-a cannot be read" in plan["problems"][0]
    assert "machine.json is damaged" in plan["problems"][0]


@pytest.mark.parametrize("swap", ["uid", "labels"])
def test_marks_and_uid_are_read_again_just_before_a_deletion(shop, swap):
    shop.pool("work")["count"] = 4
    vm = shop.world.vms["shop-work-4"]
    after_write(
        shop, "PATCH /api/v1/nodes/shop-work-4", lambda: setattr(vm, swap, {"uid": "uid900", "labels": {}}[swap])
    )
    with pytest.raises(MachinistError, match=r"shop-work-4 is (no longer the machine|not ours)"):
        shop.provision(confirm="")
    assert destroyed(shop) == []


def test_a_namesake_is_not_switched(shop):
    stranger = shop.world.vms["shop-work-1"]
    shop.declaration["limits"]["parallel"] = 1
    after_write(shop, "power", lambda: setattr(stranger, "uid", "uid900"))
    with pytest.raises(MachinistError, match="shop-work-1 is no longer the machine"):
        shop.call("machine_power", names=["shop-work-0", "shop-work-1"], state="restarted")
    assert changes(shop) == ["power restart shop-work-0"]


def test_removing_a_control_plane_needs_confirmation(shop):
    settle(shop, cp=3)
    shop.pool("cp")["count"] = 2
    for module, options in (("cluster_apply", {}), ("node_remove", {"names": ["shop-cp-0"]})):
        with pytest.raises(Refused, match="removes the control plane"):
            shop.call(module, **options)
    assert shop.world.log == []


def test_a_begun_removal_is_finished_without_a_new_approval(shop):
    shop.pool("work")["count"] = 1
    shop.declaration["limits"] |= {"parallel": 1, "max_delete": 0}
    stop_after(shop, f"PATCH {JOURNAL}")
    shop.attempt(shop.provision)
    shop.pool("work")["count"] = 4
    shop.provision(confirm="")
    assert destroyed(shop) == ["shop-work-4"]
    assert node(shop, "shop-work-4") is None


def test_a_replacement_whose_typing_error_was_put_right_keeps_the_old_machine(shop):
    settle(shop, work=1)
    shop.pool("work")["image"] = "oen"
    shop.attempt(shop.provision, kubeadm_fails=True)
    shop.pool("work")["image"] = "one"
    shop.rerun(shop.provision)
    assert destroyed(shop) == ["shop-work-1"]
