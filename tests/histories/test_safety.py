"""The safety rules and the plan's promises, one scene each, through the real modules."""

import contextlib
import copy

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    InvalidInput,
    MachinistError,
    Refused,
)

from tests.histories.api import NODES, below
from tests.histories.scenes import changes, hang, machines, steps
from tests.histories.scheduler import SCHEDULER
from tests.histories.shell import Failure, MemoryShell
from tests.histories.shop import VERSIONS


def test_a_settled_cluster_costs_no_write(shop):
    shop.provision()
    assert shop.world.log == []


def test_broken_machines_go_first_then_the_highest_numbers_and_gaps_are_settled(shop):
    hang(shop, "shop-work-1")
    shop.pool("work")["count"] = 3
    assert steps(shop) == [("remove", "shop-work-1"), ("remove", "shop-work-4")]
    shop.provision(confirm="")
    assert steps(shop) == []
    shop.pool("work")["count"] = 4
    assert steps(shop) == [("create", "shop-work-1"), ("join", "shop-work-1")]


@pytest.mark.parametrize(
    ("typo", "reason"),
    [({"count": 1}, "removes 4 machines"), ({"name": "wrok"}, "drops pool work"), ({"image": "oen"}, "replaces")],
)
def test_a_typing_error_changes_nothing_unconfirmed(shop, typo, reason):
    shop.pool("work").update(typo)
    with pytest.raises(Refused, match=reason):
        shop.provision(confirm="")
    with pytest.raises(Refused, match=reason):
        shop.call("node_upgrade" if "image" in typo else "node_remove")
    assert changes(shop) == []


def test_a_digest_approves_its_own_plan_alone(shop):
    shop.pool("work")["count"] = 1
    digest = shop.call("cluster_plan")["digest"]
    shop.pool("work")["count"] = 0
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.provision(confirm=digest)
    shop.pool("work")["count"] = "1"
    hang(shop, "shop-work-0")
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.provision(confirm=digest)
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.call("machine_delete", confirm=digest)
    assert changes(shop) == []
    shop.world.vms["shop-work-0"].hung = False
    shop.provision(confirm=digest)
    assert machines(shop) == ["shop-cp-0", "shop-work-0"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"network": {"pod_cidr": "10.200.0.0/16"}}, "network.pod_cidr"),
        ({"network": {"dns_domain": "shop.local"}}, "network.dns_domain"),
        ({"api_endpoint": "api.example:443"}, "api_endpoint"),
        ({"kubernetes_version": "1.33.4"}, "kubernetes_version: 1.33.4 skips a minor"),
    ],
)
def test_what_cannot_change_is_refused_by_name(shop, change, field):
    shop.declaration |= change
    with pytest.raises(InvalidInput, match=field):
        shop.provision()
    assert changes(shop) == []


def test_a_pool_keeps_its_role(shop):
    shop.pool("work")["role"] = "control_plane"
    with pytest.raises(InvalidInput, match=r"pools\[1\].role: cannot change from worker"):
        shop.provision()


def test_a_canary_then_the_rest_and_never_back(shop):
    shop.declaration["pools"].append({"name": "canary", "cpus": 2})
    shop.provision()
    shop.declaration["kubernetes_version"] = VERSIONS[2]
    assert shop.call("node_upgrade", pools=["canary"])["upgraded"] == ["shop-cp-0", "shop-canary-0"]
    assert shop.world.vms["shop-work-0"].kubelet == VERSIONS[0]
    assert len(shop.call("node_upgrade")["upgraded"]) == 5
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    with pytest.raises(InvalidInput, match="downgrade"):
        shop.call("node_upgrade")


def test_the_first_failure_stops_a_rollout_without_a_cordon_and_the_rerun_skips_finished_nodes(shop, monkeypatch):
    restart = MemoryShell.restart_kubelet

    def failing(shell, **variables):
        if shell.computer.name == "shop-work-2":
            raise Failure("the kubelet does not start")
        restart(shell, **variables)

    shop.declaration["kubernetes_version"] = VERSIONS[2]
    with monkeypatch.context() as patch, pytest.raises(MachinistError, match=r"(?s)shop-work-2 failed.*does not start"):
        patch.setattr(MemoryShell, "restart_kubelet", failing)
        shop.call("node_upgrade")
    assert not any(node["spec"].get("unschedulable") for node in below(shop.world, NODES))
    assert not any("shop-work-3" in line for line in shop.world.log)
    assert shop.call("node_upgrade")["upgraded"] == ["shop-work-2", "shop-work-3", "shop-work-4"]


TOO_LATE = (
    'error execution phase kubelet-wait-bootstrap: error patching Node "shop-work-5": Patch '
    '"https://api.example:6443/api/v1/nodes/shop-work-5?timeout=10s": net/http: request canceled '
    "(Client.Timeout exceeded while awaiting headers)"
)


def failing_joins(monkeypatch, output, times):
    """They fail at their end, with the Node made. Gives the list of all joins."""
    join, joins = MemoryShell._join, []

    def failing(shell, documents, fails):
        joins.append(shell.computer.name)
        join(shell, documents, fails)
        if len(joins) <= times:
            raise Failure(output)

    monkeypatch.setattr(MemoryShell, "_join", failing)
    return joins


@pytest.mark.parametrize(("pool", "name"), [("work", "shop-work-5"), ("cp", "shop-cp-1")])
def test_a_join_that_a_busy_api_answered_too_late_is_made_again(shop, monkeypatch, pool, name):
    joins = failing_joins(monkeypatch, TOO_LATE, times=2)
    shop.pool(pool)["count"] += 1
    shop.provision()
    assert joins == [name] * 3
    assert steps(shop) == []
    assert not shop.world.harm


@pytest.mark.parametrize(("output", "tries"), [(TOO_LATE, 3), ("error execution phase preflight: swap is on", 1)])
def test_a_join_that_keeps_failing_is_given_up(shop, monkeypatch, output, tries):
    joins = failing_joins(monkeypatch, output, times=99)
    shop.pool("work")["count"] += 1
    with pytest.raises(MachinistError, match="shop-work-5 failed in phase kubeadm"):
        shop.provision()
    assert len(joins) == tries


TOO_LATE_FOR_A_CHECK = (
    '\t[ERROR ControlPlaneNodesReady]: could not list nodes labeled with "node-role.kubernetes.io/control-plane": Get '
    '"https://192.168.77.11:6443/api/v1/nodes?labelSelector=node-role.kubernetes.io%2Fcontrol-plane%3D": net/http: '
    "request canceled (Client.Timeout exceeded while awaiting headers)\n"
    "error: error execution phase preflight: preflight checks failed"
)


@pytest.mark.parametrize(
    ("output", "failures", "tries"),
    [
        (TOO_LATE_FOR_A_CHECK, 2, 3),
        (TOO_LATE_FOR_A_CHECK, 9, 3),
        (TOO_LATE_FOR_A_CHECK.replace("[ERROR", "[WARNING"), 9, 1),
    ],
)
def test_an_upgrade_that_a_busy_api_answered_too_late_is_made_again(shop, monkeypatch, output, failures, tries):
    upgrade, applies = MemoryShell.upgrade, []

    def failing(shell, command, **variables):
        applies.extend([command] * (command == "apply"))
        if len(applies) <= failures:
            raise Failure(output)
        upgrade(shell, command, **variables)

    monkeypatch.setattr(MemoryShell, "upgrade", failing)
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    with pytest.raises(MachinistError, match="phase upgrade") if failures >= tries else contextlib.nullcontext():
        shop.provision()
    assert len(applies) == tries


def test_bootstrap_in_check_mode_shows_the_creation_and_the_join_that_it_then_makes(shop):
    shop.pool("work")["count"] = 6
    planned = shop.call("node_bootstrap", create=["shop-work-5"], check=True)["steps"]
    assert [(step["action"], step["machine"]) for step in planned] == steps(shop) != []
    assert not shop.world.log
    done = shop.call("node_bootstrap", create=["shop-work-5"])["steps"]
    assert [step["action"] for step in done] == [step["action"] for step in planned]
    assert not shop.call("node_bootstrap", create=["shop-work-5"])["changed"]


def test_drift_says_how_it_is_applied(shop):
    shop.pool("cp")["cpus"] = 4
    shop.pool("work")["cloud_init"] = {"timezone": "UTC"}
    reasons = {step["machine"]: (step["action"], step["reason"]) for step in shop.call("cluster_plan")["steps"]}
    assert reasons["shop-cp-0"] == ("resize", "cpus 2 -> 4; in place; it may restart")
    assert reasons["shop-work-0"] == ("replace", "cloud_init.timezone (not set) -> UTC; by shop-work-5")


def test_no_second_cluster_starts_while_a_machine_may_hold_the_first(shop):
    shop.pool("cp")["count"] = 2
    hang(shop, "shop-cp-0")
    with pytest.raises(MachinistError, match="shop-cp-0 may hold the cluster"):
        shop.provision()
    del shop.world.vms["shop-cp-0"]
    with pytest.raises(Refused, match="never start a second cluster"):
        shop.provision()
    assert shop.world.clusters_started == 1


def test_quorum_is_refused_with_the_arithmetic(shop):
    shop.pool("cp")["count"] = 3
    shop.provision()
    hang(shop, "shop-cp-2")
    shop.world.log.clear()
    with pytest.raises(MachinistError, match=r"2 // 2 \+ 1 = 2 must be healthy, and 1 are"):
        shop.call("node_remove", names=["shop-cp-0"], confirm="shop")
    assert changes(shop) == []


def test_a_live_member_is_deleted_only_by_force(shop):
    with pytest.raises(Refused, match="live member"):
        shop.call("machine_delete", names=["shop-work-0"])
    assert not shop.call("machine_delete", names=[])["changed"]
    assert shop.call("machine_delete", names=["shop-work-0"], force=True)["deleted"] == ["shop-work-0"]


def test_a_host_that_left_the_list_and_cannot_be_reached_is_an_orphan_until_forgotten(shop):
    rack = {
        "name": "rack",
        "backend": "ssh",
        "hosts": [{"name": "rack-a", "address": shop.world.hosts["rack-a"].address}],
    }
    shop.declaration["pools"].append(rack)
    shop.provision()
    rack["hosts"] = []
    hang(shop, "rack-a")
    plan = shop.call("cluster_plan")
    assert (plan["steps"], plan["orphans"]) == ([], ["rack-a"])
    shop.provision(forget=["rack-a"])
    assert f"{NODES}/rack-a" not in shop.world.objects
    assert shop.world.hosts["rack-a"].disk.joined


def test_remediate_waits_for_the_condition_to_age_and_stops_above_max_unhealthy(shop):
    shop.declaration["limits"]["max_unhealthy"] = "40%"
    hang(shop, "shop-work-0", "shop-work-1", "shop-work-2")
    assert not shop.call("node_remediate")["changed"]
    with pytest.raises(Refused, match=r"3 of 6 machines are unhealthy.*allows 2"):
        shop.remediate()
    assert changes(shop) == []
    shop.world.vms["shop-work-2"].hung = False
    shop.remediate()
    assert sorted(changes(shop)) == ["power restart shop-work-0", "power restart shop-work-1"]


def test_remediation_goes_only_as_far_as_the_pool_allows(shop):
    shop.pool("work")["remediation"] = "restart"
    vars(shop.world.vms["shop-work-0"]).update(on=False, terminal=True)
    with pytest.raises(MachinistError, match=r"not repaired \(remediation: restart\)"):
        shop.call("node_remediate")
    shop.pool("work")["remediation"] = "replace"
    shop.remediate()
    assert [line for line in changes(shop) if line.startswith(("create", "delete"))] == [
        "create shop-work-5",
        "delete shop-work-0",
    ]


def test_remediate_deletes_nothing_that_it_cannot_judge(shop):
    vars(shop.world.vms["shop-work-0"]).update(on=False, terminal=True)
    shop.world.expired = True
    with pytest.raises(Denied):
        shop.remediate()
    shop.world.expired = False
    hang(shop, "shop-cp-0")
    with pytest.raises(Refused, match="cannot be read"):
        shop.remediate()
    assert changes(shop) == []


def test_a_second_run_names_the_holder_and_a_killed_one_blocks_nobody_for_long(shop):
    shop.pool("work")["count"] = 6
    first = shop.call("cluster_plan", begin=True)["run_id"]
    shop.declaration["timeouts"] = {"lease": 0}
    with pytest.raises(Refused, match=f"held by run {first} of "):
        shop.call("machine_create")
    del shop.declaration["timeouts"]
    started = SCHEDULER.now
    assert shop.call("machine_create", wait=False)["changed"]
    assert 60 < SCHEDULER.now - started < 90


@pytest.mark.parametrize(
    "module", ["cluster_apply", "machine_create", "node_remove", "node_upgrade", "node_remediate", "machine_delete"]
)
def test_check_mode_writes_nothing(shop, module):
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    shop.declaration["pools"].append({"name": "extra", "cpus": 2})
    shop.pool("work")["count"] = 4
    objects = copy.deepcopy(shop.world.objects)
    assert shop.call(module, check=True)["changed"]
    assert (shop.world.log, shop.world.objects) == ([], objects)


def test_an_unconfirmed_teardown_shows_the_plan_that_its_digest_approves(shop):
    with pytest.raises(InvalidInput, match="confirm: is needed") as refusal:
        shop.call("machine_delete")
    assert len([line for line in refusal.value.shown if line.startswith("remove ")]) == 6
    assert not changes(shop)
    shop.world.tearing_down = True
    assert len(shop.call("machine_delete", confirm=refusal.value.details["digest"])["deleted"]) == 6


def test_expired_credentials_block_no_teardown(shop):
    shop.world.expired = True
    shop.teardown()
    assert machines(shop) == []
