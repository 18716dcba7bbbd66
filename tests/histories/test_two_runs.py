"""A run that has lost its Lease writes nothing more, and no two machines' clocks are compared."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import LeaseLost, MachinistError, Refused
from ansible_collections.machinist.k8s.plugins.module_utils._kube.times import seconds_of

from tests.histories.api import LEASE, NODES, SECRETS, below, store
from tests.histories.scenes import after_write, changes, hang, node, settle, steps, stop_after
from tests.histories.scheduler import SCHEDULER


@pytest.mark.parametrize("sleeps_after", ["PATCH /api/v1/nodes/rack-a", "reset on rack-a"])
def test_a_run_that_wakes_after_another_has_done_its_work_writes_nothing(shop, sleeps_after):
    shop.list_hosts("rack-a", "rack-b")
    settle(shop)
    shop.list_hosts("rack-b")
    stop_after(shop, sleeps_after, "frozen")
    sleeper = shop.attempt(shop.provision)
    shop.list_hosts("rack-a", "rack-b")
    shop.rerun(shop.provision)
    shop.world.log.clear()
    with pytest.raises(MachinistError, match=r"lost the cluster's Lease|registered since"):
        shop.finish(SCHEDULER.resume(sleeper))
    assert shop.world.log == []


def test_a_sleeper_creates_nothing_after_it_has_lost_the_lease(shop):
    shop.declaration["limits"]["parallel"] = 1
    shop.pool("work")["count"] = 7
    stop_after(shop, "create shop-work-5", "frozen")
    sleeper = shop.attempt(shop.provision)
    settle(shop, work=5)
    with pytest.raises(LeaseLost):
        shop.finish(SCHEDULER.resume(sleeper))
    assert shop.world.log == []


def test_a_run_that_has_only_slept_goes_on(shop):
    shop.pool("work")["count"] = 4
    stop_after(shop, "PATCH /api/v1/nodes/shop-work-4", "frozen")
    sleeper = shop.attempt(shop.provision)
    shop.wait(1000)
    assert shop.finish(SCHEDULER.resume(sleeper))["changed"]
    assert not shop.differences()


def test_the_deletion_of_a_node_carries_its_uid(shop):
    def register_anew():
        item = shop.world.objects.pop(f"{NODES}/shop-work-4")
        store(shop.world, f"{NODES}/shop-work-4", item)

    shop.pool("work")["count"] = 4
    report = shop.world.before_write
    # Between the last read and the request.
    after_write(
        shop,
        "delete shop-work-4",
        lambda: setattr(
            shop.world, "before_write", lambda: (register_anew(), setattr(shop.world, "before_write", report))
        ),
    )
    with pytest.raises(MachinistError, match="has registered anew"):
        shop.provision()
    assert node(shop, "shop-work-4")


@pytest.mark.parametrize("skew", [120, 100_000])
def test_a_controller_whose_clock_is_ahead_takes_no_live_lease(shop, skew):
    shop.pool("work")["count"] = 6
    first = shop.call("cluster_plan", begin=True)["run_id"]
    shop.declaration["timeouts"], shop.skew = {"lease": 30}, skew
    with pytest.raises(Refused, match=f"held by run {first}"):
        shop.provision()


def test_a_lease_that_has_long_been_dead_is_taken_at_once(shop):
    shop.pool("work")["count"] = 6
    shop.call("cluster_plan", begin=True)
    shop.wait(3600)
    shop.declaration["timeouts"], shop.skew = {"lease": 0}, -100_000
    assert shop.provision()["changed"]


@pytest.mark.parametrize("skew", [100_000, -100_000])
def test_tokens_and_the_age_of_conditions_go_by_the_clusters_clock(shop, skew):
    shop.skew, ends = skew, []
    hang(shop, "shop-work-0")
    assert steps(shop, "node_remediate") == []
    shop.wait(300)
    assert steps(shop, "node_remediate")[0] == ("restart", "shop-work-0")
    after_write(shop, f"POST {SECRETS}", lambda: ends.append(below(shop.world, SECRETS)[0]["stringData"]["expiration"]))
    shop.pool("work")["count"] = 6
    shop.attempt(shop.provision)
    assert 600 < seconds_of(ends[0]) - SCHEDULER.now < 1500


def test_time_between_two_tasks_loses_no_lease_and_another_run_does(shop):
    shop.pool("work")["count"] = 7
    run = shop.call("cluster_plan", begin=True)["run_id"]
    shop.wait(3600)
    assert shop.call("machine_create", names=["shop-work-5"], run_id=run)["changed"]
    shop.provision()
    shop.pool("work")["count"] = 8
    for module in ("machine_create", "node_remove"):
        with pytest.raises(LeaseLost, match=f"taken the cluster's Lease from run {run}"):
            shop.call(module, run_id=run)
    shop.call("cluster_plan", begin=True, run_id=run)
    assert shop.call("machine_create", run_id=run)["changed"]


def test_a_run_looks_again_if_another_has_acted_while_it_waited(shop):
    shop.pool("work")["count"] = 6
    shop.call("cluster_plan", begin=True)
    shop.world.vms["shop-work-0"].hung = True  # Its Node says so only in a while.
    shop.pool("work")["count"] = 4
    with pytest.raises(MachinistError, match="plan may have changed"):
        shop.provision(confirm=shop.call("cluster_plan")["digest"])
    assert changes(shop) == []


def test_a_release_that_fails_once_is_repeated(shop):
    shop.pool("work")["count"] = 4
    after_write(shop, "DELETE /api/v1/nodes", lambda: setattr(shop.world, "fault", (shop.world.writes + 2, "dropped")))
    shop.provision()
    assert [line for line in shop.world.log if "/leases" in line][-2].endswith("[dropped]")
    assert shop.world.objects[LEASE]["spec"]["holderIdentity"] == ""


def test_one_server_error_on_a_read_fails_no_run(shop):
    shop.world.next_read_fails = True
    assert shop.call("cluster_plan")["steps"] == []
