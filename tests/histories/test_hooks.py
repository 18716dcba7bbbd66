"""The hooks upgrade and remove."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError

from tests.histories.scenes import changes, destroyed, hang, node, settle
from tests.histories.shell import Failure, MemoryShell
from tests.histories.shop import VERSIONS

BOTH = {"before": "echo before", "after": "echo after"}


def order(shop, name, *scripts):
    return [line.split()[0] for line in changes(shop) if line.split()[0] in scripts and name in line.split()]


def fail(self, **_):
    raise Failure("the hook says no")


def test_they_stand_around_the_new_kubelet_and_a_failed_one_runs_again(shop, monkeypatch):
    settle(shop, cp=1, work=1)
    shop.declaration["kubernetes_version"] = VERSIONS[2]
    shop.pool("work")["hooks"] = {"upgrade": BOTH}
    with monkeypatch.context() as patch, pytest.raises(MachinistError, match="the hook says no"):
        patch.setattr(MemoryShell, "after_upgrade", fail)
        shop.upgrade()
    shop.rerun(shop.upgrade)
    scripts = ("before_upgrade", "restart_kubelet", "after_upgrade")
    assert order(shop, "shop-work-0", *scripts) == [*scripts, "after_upgrade"]
    assert order(shop, "shop-cp-0", *scripts) == ["restart_kubelet"]


def test_a_failing_remove_hook_keeps_the_machine_in_service(shop, monkeypatch):
    shop.pool("work").update(count=4, hooks={"remove": BOTH})
    with monkeypatch.context() as patch, pytest.raises(MachinistError, match="the hook says no"):
        patch.setattr(MemoryShell, "after_remove", fail)
        shop.provision()
    assert not (destroyed(shop) or node(shop, "shop-work-4")["spec"].get("unschedulable"))
    shop.world.log.clear()
    shop.provision()
    scripts = ("before_remove", "after_remove", "delete")
    assert order(shop, "shop-work-4", *scripts) == list(scripts)


def test_a_dead_machine_goes_without_its_hooks(shop):
    shop.pool("work").update(count=4, hooks={"remove": BOTH})
    hang(shop, "shop-work-2")
    assert shop.provision()["warnings"] == ["shop-work-2: it did not let us in, so its remove hooks did not run."]
    assert destroyed(shop) == ["shop-work-2"]


def test_a_machine_that_will_never_run_again_goes_without_its_hooks(shop):
    shop.declaration["hooks"] = {"remove": {"before": ":", "after": ":"}}
    shop.world.named("shop-work-1").on, shop.world.named("shop-work-1").terminal = False, True
    result = shop.approve("node_remove", names=["shop-work-1"])
    assert result["warnings"] == ["shop-work-1: it did not let us in, so its remove hooks did not run."]
    assert "shop-work-1" not in shop.world.vms
