"""The user's own tasks run inside one approved plan."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError, Refused

from tests.histories.scenes import destroyed, hang, machines, node, settle
from tests.histories.shop import POINTS


def is_cordoned(shop, name):
    return bool(node(shop, name) and node(shop, name)["spec"].get("unschedulable"))


def go_on(shop, result):
    return shop.call("cluster_resume", resume=result["resume"], passed=[pause["id"] for pause in result["paused"]])


def service(number):
    return [("before_drain", number, False), ("after_drain", number, True), ("before_release", number, True)]


def replacement(old, new):
    leaving = [("before_drain", old, False), ("after_drain", old, True), ("after_remove", old, False)]
    return [("after_join", new, False), *leaving]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [({"cpus": 3}, service(0) + service(1)), ({"image": "two"}, replacement(0, 2) + replacement(1, 3))],
)
def test_each_pause_comes_once_and_in_its_place(shop, edit, expected):
    settle(shop, work=2)
    shop.pool("work").update(edit)
    seen = []
    shop.provision_with_pauses(
        lambda paused: seen.extend((p["point"], int(p["name"][-1]), is_cordoned(shop, p["name"])) for p in paused)
    )
    assert seen == expected
    assert not (shop.world.harm or shop.differences())


def test_a_new_cluster_pauses_after_its_joins(new_history):
    shop, seen = new_history(0), []
    shop.provision_with_pauses(lambda paused: seen.extend(pause["name"] for pause in paused))
    assert sorted(seen) == ["shop-cp-0", "shop-work-0"]
    assert not shop.differences()


def test_the_lease_is_held_through_a_long_task(shop):
    shop.pool("work")["count"] = 4
    paused = shop.provision(pauses=["before_drain"])
    shop.wait(3000)
    shop.pool("work")["count"] = 5
    with pytest.raises(Refused, match=f"held by run {paused['run_id']}"):
        shop.call("machine_create")
    shop.pool("work")["count"] = 4
    assert go_on(shop, paused)["paused"] == []
    assert shop.world.lease_holder is None


def test_what_is_declared_during_a_pause_is_not_approved(shop):
    shop.pool("work")["count"] = 4
    paused = shop.provision(pauses=["before_drain"])
    shop.pool("work")["count"] = 2
    with pytest.raises(MachinistError, match="need a new plan: remove shop-work-3, remove shop-work-2"):
        go_on(shop, paused)
    assert destroyed(shop) == ["shop-work-4"]


def test_a_run_without_the_tasks_leaves_a_paused_machine_alone(shop):
    shop.pool("work")["count"] = 4
    shop.call("cluster_lease", run_id=shop.provision(pauses=["before_drain"])["run_id"])
    for run in (shop.provision, shop.remediate):
        with pytest.raises(MachinistError, match="shop-work-4 waits for tasks of yours"):
            run()
    assert "shop-work-4" in machines(shop)
    shop.rerun(shop.provision_with_pauses)


def points(shop, module, **options):
    seen = []
    result = shop.approve(module, pauses=POINTS, **options)
    shop.pass_pauses(
        result,
        lambda paused: seen.extend((p["point"], int(p["name"][-1]), is_cordoned(shop, p["name"])) for p in paused),
    )
    assert shop.world.lease_holder is None
    assert not shop.world.harm
    return seen, result


def test_an_upgrade_pauses_and_reports_its_whole_plan(shop):
    settle(shop, work=2)
    shop.pool("work")["image"] = "two"
    seen, result = points(shop, "node_upgrade")
    assert seen == replacement(0, 2) + replacement(1, 3)
    assert result["replaced"] == ["shop-work-0", "shop-work-1"]
    assert not shop.differences()


def test_a_repair_by_replacement_pauses(shop):
    settle(shop, work=3)
    hang(shop, "shop-work-1", how="broken")
    shop.wait(3600)
    assert points(shop, "node_remediate")[0] == replacement(1, 3)
    assert not shop.differences()


def test_an_evacuation_pauses(shop):
    settle(shop, work=2)
    shop.world.named("shop-work-1").evacuating = True
    assert points(shop, "machine_evacuate")[0] == service(1)
    assert not shop.differences()


@pytest.mark.parametrize("names", [["shop-work-1"], None])
def test_a_removal_pauses_and_its_last_tasks_outlive_a_failure(shop, names):
    settle(shop, work=2)
    shop.pool("work")["count"], scope = 1, {"names": names} if names else {}
    paused = shop.approve("node_remove", pauses=["after_remove"], **scope)
    assert destroyed(shop) == ["shop-work-1"]
    shop.call("cluster_lease", run_id=paused["resume"]["options"]["run_id"], state="released")
    assert points(shop, "node_remove", **scope)[0] == [("after_remove", 1, False)]
    assert not shop.differences()


def test_a_teardown_of_our_own_cluster_has_only_the_last_point(shop):
    settle(shop, work=1)
    shop.world.tearing_down = True
    result = shop.approve("machine_delete", pauses=POINTS)
    assert {(p["point"], p["name"]) for p in result["paused"]} == {("after_remove", n) for n in destroyed(shop)}
    assert (len(result["paused"]), result["resume"]) == (2, None)


def test_a_plan_with_the_same_pauses_has_the_runs_digest(shop):
    shop.pool("work")["count"] = 4
    digest = shop.call("cluster_plan", pauses=POINTS)["digest"]
    assert digest != shop.call("cluster_plan")["digest"]
    assert shop.provision(digest, pauses=POINTS)["paused"]
