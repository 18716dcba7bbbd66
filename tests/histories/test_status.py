"""What status shows."""

from tests.histories.api import patch_node
from tests.histories.scenes import changes, hang, settle
from tests.histories.shop import VERSIONS


def screen(shop, **options):
    return [" ".join(line.split()) for line in shop.call("cluster_info", **options)["table"]]


def test_it_costs_what_a_settled_plan_costs(shop):
    shop.world.logins.clear()
    shop.world.log.clear()
    assert screen(shop)[-1].startswith("shop is as declared")
    assert (len(shop.world.logins), shop.world.log) == (1, [])


def test_it_shows_each_machine_and_what_would_change(shop):
    settle(shop, cp=3, work=2)
    hang(shop, "shop-cp-2")
    patch_node(shop.world, "shop-work-1", {"spec": {"unschedulable": True}})
    shop.pool("work")["count"] = 3
    lines, address = screen(shop), shop.world.named("shop-work-1").address
    assert f"shop-work-1 work worker {address} {VERSIONS[0]} Ready by others" in lines
    assert "shop-work-2 work worker - - absent -" in lines
    assert lines[3].endswith("NotReady -")
    assert any(line.startswith("etcd: 2 of 3 members healthy; not shop-cp-2") for line in lines)
    assert "create shop-work-2 pool work has 2 of 3" in lines
    assert not changes(shop)


def test_it_shows_what_it_can_without_the_api(shop):
    settle(shop, cp=1, work=1)
    shop.world.named("shop-cp-0").on = False
    lines = screen(shop)
    assert [line.split()[-2] for line in lines[1:3]] == ["stopped", "running"]
    assert "etcd: unknown, as it did not answer." in lines
    assert lines[-1].endswith("unknown until the API answers. It would start shop-cp-0.")


def test_a_declaration_that_provision_refuses_is_a_line(shop):
    shop.declaration["kubernetes_version"] = VERSIONS[-1]
    assert screen(shop)[-1].startswith("provision would refuse: kubernetes_version")


def test_a_large_cluster_fits_on_the_screen(shop):
    settle(shop, cp=1, work=40)
    hang(shop, "shop-work-17")
    assert [line.split(" work ")[0] for line in screen(shop)[2:4]] == ["shop-work-0 and 38 more", "shop-work-17"]
