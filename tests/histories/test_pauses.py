"""The user's own tasks run inside one approved plan."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._errors import MachinistError, Refused

from tests.histories.scenes import destroyed, machines, node, settle


def is_cordoned(shop, name):
    return bool(node(shop, name) and node(shop, name)["spec"].get("unschedulable"))


def go_on(shop, result, pauses):
    passed = [pause["id"] for pause in result["paused"]]
    return shop.call(
        "cluster_apply", pauses=pauses, passed=passed, run_id=result["run_id"], approved=result["approved"]
    )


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
        lambda paused: seen.extend((p["point"], int(p["machine"][-1]), is_cordoned(shop, p["machine"])) for p in paused)
    )
    assert seen == expected
    assert not (shop.world.harm or shop.differences())


def test_a_new_cluster_pauses_after_its_joins(new_history):
    shop, seen = new_history(0), []
    shop.provision_with_pauses(lambda paused: seen.extend(pause["machine"] for pause in paused))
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
    assert go_on(shop, paused, ["before_drain"])["paused"] == []
    assert shop.world.lease_holder is None


def test_what_is_declared_during_a_pause_is_not_approved(shop):
    shop.pool("work")["count"] = 4
    paused = shop.provision(pauses=["before_drain"])
    shop.pool("work")["count"] = 2
    with pytest.raises(MachinistError, match="need a new plan: remove shop-work-3, remove shop-work-2"):
        go_on(shop, paused, ["before_drain"])
    assert destroyed(shop) == ["shop-work-4"]


def test_a_run_without_the_tasks_leaves_a_paused_machine_alone(shop):
    shop.pool("work")["count"] = 4
    shop.call("cluster_lease", run_id=shop.provision(pauses=["before_drain"])["run_id"])
    for run in (shop.provision, shop.remediate):
        with pytest.raises(MachinistError, match="shop-work-4 waits for tasks of yours"):
            run()
    assert "shop-work-4" in machines(shop)
    shop.rerun(shop.provision_with_pauses)
