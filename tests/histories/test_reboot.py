"""A rolling restart."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError, Refused
from ansible_collections.machinist.k8s.plugins.module_utils._kube.kured import DAEMON_SET, LOCK_ANNOTATION

from tests.histories.api import JOURNAL, store
from tests.histories.history import FAULTS
from tests.histories.scenes import after_write, changes, hang, node, settle, steps, stop_after
from tests.histories.shop import POINTS


def restarted(shop):
    return [line.split()[2] for line in changes(shop) if line.startswith(("reboot on", "power restart"))]


def boots(shop):
    return [vm.boot for vm in shop.world.vms.values() if not vm.stranger]


def test_control_planes_go_one_by_one_and_then_workers_within_their_budget(shop):
    shop.pool("work")["rollout"] = {"max_unavailable": 2}
    settle(shop, cp=3, work=4)
    away = []
    shop.world.after_write = lambda: away.append([vm.name[5:7] for vm in shop.world.vms.values() if vm.booting])
    assert len(shop.approve("node_reboot")["serviced"]) == 7
    assert {tuple(names) for names in away} == {(), ("cp",), ("wo",), ("wo", "wo")}
    assert [name[5:7] for name in restarted(shop)] == ["cp"] * 3 + ["wo"] * 4
    assert not (shop.world.harm or shop.differences())
    shop.approve("node_reboot", pools=["work"], names=["shop-work-1"])
    assert restarted(shop)[7:] == ["shop-work-1"]


@pytest.mark.parametrize("servers", [1, 3])
def test_after_a_kill_at_any_write_a_rerun_restarts_nobody_twice(new_history, servers):
    def prepared():
        shop = new_history(0)
        settle(shop, cp=servers, work=1)
        shop.wait(120)
        return shop, lambda: shop.approve("node_reboot")

    shop, reboot = prepared()
    for number in range(1, shop.attempt(reboot) + 1):
        for fault in FAULTS if servers == 1 else ["after"]:
            shop, reboot = prepared()
            shop.attempt(reboot, (number, fault))
            has_ended = "reboots" not in shop.world.objects[JOURNAL]["data"] and set(boots(shop)) == {2}
            shop.rerun(*[reboot] * (not has_ended))
            assert set(boots(shop)) == {2}, shop.story()


def test_a_request_that_was_given_up_a_day_ago_begins_anew(shop):
    stop_after(shop, "reboot on shop-work-1")
    shop.attempt(lambda: shop.approve("node_reboot"))
    shop.wait(120)
    plan = shop.call("node_reboot", check=True)
    assert "This goes on with an earlier run, and so leaves out shop-cp-0, shop-work-0." in plan["summary"]
    shop.wait(86400)
    assert len(steps(shop, "node_reboot")) == 6


def test_provision_releases_a_node_that_a_killed_run_has_restarted(shop):
    stop_after(shop, "reboot on shop-work-0")
    shop.attempt(lambda: shop.approve("node_reboot", pools=["work"]))
    assert node(shop, "shop-work-0")["spec"]["unschedulable"]
    shop.rerun(shop.provision)
    assert restarted(shop) == ["shop-work-0"]


def test_only_those_that_ask_for_it_and_then_nobody(shop):
    shop.world.named("shop-work-3").disk.wants_reboot = True
    (step,) = shop.approve("node_reboot", only_if_required=True)["steps"]
    assert (step["machine"], step["reason"]) == ("shop-work-3", "it has /run/reboot-required; drained")
    shop.world.log.clear()
    assert not shop.call("node_reboot", only_if_required=True)["changed"]
    assert not shop.world.log


def test_updates_come_first_and_tasks_run_once_also_where_no_restart_follows(shop):
    settle(shop, work=2)
    shop.world.named("shop-work-1").disk.has_updates, seen = True, []
    result = shop.approve("node_reboot", only_if_required=True, update_packages=True, pauses=POINTS)
    shop.pass_pauses(result, lambda paused: seen.extend(pause["name"] for pause in paused))
    assert seen == [name for name in ("shop-cp-0", "shop-work-0", "shop-work-1") for _ in range(3)]
    assert restarted(shop) == ["shop-work-1"]
    assert "reboots" not in shop.world.objects[JOURNAL]["data"]
    assert not (shop.world.harm or shop.differences())


def test_a_node_that_does_not_come_back_stops_the_rest(shop):
    after_write(shop, "reboot on shop-work-1", lambda: setattr(shop.world.named("shop-work-1"), "broken", True))
    with pytest.raises(MachinistError, match=r"(?s)the restart of shop-work-1.*Left unfinished: shop-work-2"):
        shop.approve("node_reboot", pools=["work"])
    assert restarted(shop) == ["shop-work-0", "shop-work-1"]


def test_a_node_that_is_not_ready_is_refused_before_any_change_and_so_is_a_threat_to_quorum(shop):
    settle(shop, cp=3, work=1)
    hang(shop, "shop-cp-2")
    with pytest.raises(Refused, match="shop-cp-2 is not Ready"):
        shop.call("node_reboot")
    with pytest.raises(MachinistError, match="would lose quorum"):
        shop.call("node_reboot", names=["shop-cp-0"])
    assert not changes(shop)


def test_kureds_lock_is_honoured(shop):
    store(shop.world, DAEMON_SET, {"metadata": {"annotations": {LOCK_ANNOTATION: '{"nodeID":"shop-work-4"}'}}})
    with pytest.raises(MachinistError, match="kured holds its lock"):
        shop.approve("node_reboot")
    assert not changes(shop)
    store(shop.world, DAEMON_SET, {"metadata": {"annotations": {LOCK_ANNOTATION: '{"maxOwners":2,"locks":[]}'}}})
    assert len(shop.approve("node_reboot")["serviced"]) == 6


def test_a_node_that_we_never_log_in_to_is_restarted_by_its_backend_once_and_never_blanked(shop):
    shop.pool("work")["bootstrap"] = "cloud_init"
    worker, options = shop.world.named("shop-work-2"), {"names": ["shop-work-2"]}
    worker.ephemeral = True
    with pytest.raises(Refused, match="with a blank disk"):
        shop.call("node_reboot", **options)
    worker.ephemeral = False
    with pytest.raises(Refused, match="neither ask nor update"):
        shop.call("node_reboot", only_if_required=True, **options)
    stop_after(shop, "power restart")
    shop.attempt(lambda: shop.approve("node_reboot", **options))
    worker.up_at += 200
    shop.call("node_reboot", **options)
    assert restarted(shop) == ["shop-work-2"]
    assert not node(shop, "shop-work-2")["spec"].get("unschedulable")
