"""Repairs do no harm, and whatever disturbs a control plane passes the one gate."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError, Refused

from tests.histories.api import patch_node
from tests.histories.scenes import after_write, changes, destroyed, hang, machines, node, settle, steps
from tests.histories.scheduler import SCHEDULER
from tests.histories.shell import Failure, MemoryShell
from tests.histories.shop import VERSIONS


@pytest.fixture
def trio(shop):
    settle(shop, cp=3, work=1)
    shop.declaration["limits"]["max_unhealthy"] = 2
    return shop


def test_the_plan_lists_the_whole_ladder_and_the_result_what_was_needed(shop):
    shop.world.vms["shop-work-0"].on = False
    assert steps(shop, "node_remediate") == [(action, "shop-work-0") for action in ("start", "restart", "replace")]
    assert [step["action"] for step in shop.remediate()["steps"]] == ["start"]
    hang(shop, "shop-work-1", how="broken")
    assert [step["action"] for step in shop.remediate()["steps"]] == ["restart", "replace"]
    assert destroyed(shop) == ["shop-work-1"]


def test_a_power_call_that_is_denied_ends_the_ladder(shop):
    shop.world.vms["shop-work-0"].on, shop.world.denies_power = False, True
    for _ in range(5):
        with pytest.raises(MachinistError, match="rejected the credentials") as raised:
            shop.remediate()
        assert raised.value.details["failures"][0]["outcome"] == "could_not_try"
    assert changes(shop) == []
    shop.world.denies_power = False
    shop.rerun(shop.remediate)


def test_a_power_call_whose_reply_is_lost_ends_the_ladder(shop):
    hang(shop, "shop-work-0", how="broken")
    shop.attempt(shop.remediate, (3, "lost"))
    assert [line for line in changes(shop) if not line.startswith("failed")] == ["power restart shop-work-0 [lost]"]


def test_a_machine_that_cannot_be_judged_for_want_of_the_api_is_not_replaced(shop):
    hang(shop, "shop-work-0", how="broken")
    after_write(shop, "power", lambda: setattr(shop.world.vms["shop-cp-0"], "hung", True))
    with pytest.raises(MachinistError) as raised:
        shop.remediate()
    assert raised.value.details["failures"][0]["outcome"] == "could_not_try"
    assert changes(shop) == ["power restart shop-work-0"]


def test_a_machine_that_recovers_after_the_plan_is_left_alone(shop):
    hang(shop, "shop-work-0")
    after_write(shop, "PUT /apis/coordination", lambda: setattr(shop.world.vms["shop-work-0"], "hung", False))
    assert shop.remediate()["repaired"] == []
    assert changes(shop) == []


@pytest.mark.parametrize("name", ["shop-work-0", "shop-cp-1"])
def test_nothing_is_created_or_removed_for_a_replacement_that_could_not_join(trio, name):
    trio.declaration["kubernetes_version"] = VERSIONS[2]
    vars(trio.world.vms[name]).update(on=False, terminal=True)
    with pytest.raises(MachinistError, match=f"{name} is not repaired.*Run upgrade first"):
        trio.remediate()
    assert changes(trio) == []


def test_a_successor_that_does_not_join_is_tried_three_times_and_no_other_is_made(shop, monkeypatch):
    def fail(*_):
        raise Failure("no route to the API")

    vars(shop.world.vms["shop-work-0"]).update(on=False, terminal=True)
    with monkeypatch.context() as patch:
        patch.setattr(MemoryShell, "_join", fail)
        for _ in range(6):
            shop.attempt(shop.remediate)
    assert "failed to join 3 times" in shop.world.log[-1]
    assert [line for line in changes(shop) if line.startswith(("create", "kubeadm", "delete"))] == [
        "create shop-work-5",
        *["kubeadm on shop-work-5"] * 3,
    ]
    shop.rerun(shop.provision)


def test_a_machine_is_restarted_in_vain_at_most_three_times(shop):
    shop.pool("work")["remediation"] = "restart"
    hang(shop, "shop-work-0", how="broken")
    for _ in range(6):
        shop.attempt(shop.remediate)
    assert "repaired 3 times in vain" in shop.world.log[-1]
    assert changes(shop).count("power restart shop-work-0") == 3
    shop.world.vms["shop-work-0"].broken = False
    shop.rerun(shop.remediate)


@pytest.mark.parametrize(("dead", "mute"), [("shop-cp-2", "shop-cp-1"), ("shop-cp-1", "shop-cp-2")])
def test_a_dead_control_plane_is_repaired_before_one_whose_etcd_still_serves(trio, dead, mute):
    hang(trio, dead)
    hang(trio, mute, how="mute")
    trio.rerun(trio.remediate)
    assert changes(trio) == [f"power restart {dead}", f"power restart {mute}"]


def test_a_serving_member_is_not_restarted_while_a_dead_one_stays_dead(trio):
    trio.pool("cp")["remediation"] = "restart"
    hang(trio, "shop-cp-2", how="broken")
    hang(trio, "shop-cp-1", how="mute")
    with pytest.raises(MachinistError, match="Disturbing shop-cp-1 would lose quorum"):
        trio.remediate()
    assert changes(trio) == ["power restart shop-cp-2"]


@pytest.mark.parametrize("edit", [{"cpus": 3}, {"kubernetes_version": VERSIONS[1]}])
@pytest.mark.parametrize(
    ("trouble", "refusal"), [("hung", "would lose quorum"), ("api_server_crashed", "are not ready")]
)
def test_no_control_plane_is_updated_while_another_is_unwell(trio, edit, trouble, refusal):
    (trio.pool("cp") if "cpus" in edit else trio.declaration).update(edit)
    after_write(trio, "PUT /apis/coordination", lambda: setattr(trio.world.vms["shop-cp-2"], trouble, True))
    with pytest.raises(MachinistError, match=refusal):
        trio.upgrade()
    assert changes(trio) == []


def test_control_planes_are_restarted_one_by_one_and_switched_off_only_by_force(trio):
    names = ["shop-cp-0", "shop-cp-1", "shop-cp-2"]
    trio.approve("machine_power", names=names, state="restarted")
    assert not trio.world.harm
    trio.wait()
    with pytest.raises(MachinistError, match="Disturbing shop-cp-1 would lose quorum"):
        trio.call("machine_power", names=names, state="off")
    trio.world.tearing_down = True
    trio.call("machine_power", names=names, state="off", force=True)
    assert not any(trio.world.vms[name].on for name in names)
    trio.rerun(trio.provision)


def test_a_teardown_keeps_its_control_planes_while_an_orphan_is_left(shop):
    shop.list_hosts("rack-a")
    settle(shop, work=1)
    shop.list_hosts()
    hang(shop, "rack-a")
    for _ in range(2):
        with pytest.raises(MachinistError, match=r"(?s)rack-a is an orphan.*control planes stay"):
            shop.teardown()
    assert machines(shop) == ["shop-cp-0"]
    shop.world.hosts["rack-a"].hung = False
    shop.teardown()
    assert destroyed(shop) == ["rack-a", "shop-cp-0", "shop-work-0"]


@pytest.mark.parametrize("live", [True, False])
def test_a_resize_waits_for_a_new_boot_only_if_there_is_one(shop, live):
    settle(shop, work=1)
    shop.world.resizes_live, shop.pool("work")["cpus"], started = live, 4, SCHEDULER.now
    shop.provision()
    assert (SCHEDULER.now - started < 30) == live
    assert not (shop.world.harm or shop.differences())


def test_members_of_other_names_are_matched_by_their_addresses(trio):
    for member, name in zip(
        sorted(trio.world.members, key=lambda m: m.name), ("etcd1", "shop-cp-2", "shop-cp-1"), strict=True
    ):
        member.name = name
    assert trio.call("cluster_plan")["summary"][0].startswith("shop is as declared")
    trio.pool("cp")["count"] = 2
    trio.rerun(trio.provision)
    assert sorted(member.name for member in trio.world.members) == ["etcd1", "shop-cp-2"]


@pytest.mark.parametrize("edit", [{"cpus": 3}, {"labels": {"a": "b"}}])
def test_somebody_elses_cordon_outlives_our_work(shop, edit):
    patch_node(shop.world, "shop-work-0", {"spec": {"unschedulable": True}})
    shop.call("machine_power", names=["shop-work-0"], state="restarted")
    shop.pool("work").update(edit)
    shop.rerun(shop.provision)
    assert node(shop, "shop-work-0")["spec"]["unschedulable"]


def test_no_control_plane_is_made_that_a_dead_member_would_keep_out(trio):
    hang(trio, "shop-cp-2")
    trio.pool("cp")["count"] = 5
    with pytest.raises(Refused, match="No control plane can join while shop-cp-2 is down"):
        trio.provision()
    assert changes(trio) == []


@pytest.mark.parametrize(
    ("rollout", "most_out", "most_machines"),
    [
        ({"max_unavailable": 2}, 2, 5),
        ({"strategy": "replace", "max_surge": 2}, 2, 7),
        ({"strategy": "replace", "max_surge": 0, "max_unavailable": 3}, 3, 5),
    ],
)
def test_a_rollout_fills_its_budgets_and_never_exceeds_them(shop, rollout, most_out, most_machines):
    shop.pool("work")["rollout"], shop.declaration["kubernetes_version"], seen = rollout, VERSIONS[1], []

    def count():
        workers = [name for name in machines(shop) if "-work-" in name]
        serving = [
            n
            for n in workers
            if node(shop, n) and "machinist.k8s/activity" not in node(shop, n)["metadata"].get("annotations", {})
        ]
        seen.append((5 - len(serving), len(workers)))

    shop.world.after_write = count
    shop.rerun(shop.provision)
    surges = rollout.get("max_surge", 0) > 0
    assert (max(out for out, _ in seen), max(total for _, total in seen)) == (0 if surges else most_out, most_machines)


def test_no_further_machine_is_joined_once_too_many_have_failed(shop, monkeypatch):
    def fail(*_, **__):
        raise Failure("the disk is full")

    monkeypatch.setattr(MemoryShell, "host", fail)
    shop.declaration["limits"] |= {"max_failures": 1, "parallel": 1}
    shop.pool("work")["count"] = 10
    with pytest.raises(MachinistError, match="Left unfinished: shop-work-7, shop-work-8, shop-work-9") as raised:
        shop.provision()
    assert len(raised.value.details["failures"]) == 2
