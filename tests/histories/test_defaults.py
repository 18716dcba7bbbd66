"""With no option set, no data is lost and no run is green while the cluster is wrong."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    InvalidInput,
    MachinistError,
    Refused,
    Unreachable,
)

from tests.histories.api import CONFIG_MAPS, JOURNAL, bind_volume, patch_node, store
from tests.histories.scenes import after_write, changes, destroyed, hang, machines, node, settle, steps, stop_after
from tests.histories.shop import VERSIONS

PROXY = {"http": "http://proxy.example:3128"}


def add_pod(shop, name, *, owned):
    metadata = {"name": "job", "namespace": "app", "ownerReferences": [{"kind": "Job", "controller": True}] * owned}
    store(shop.world, "/api/v1/namespaces/app/pods/job", {"metadata": metadata, "spec": {"nodeName": name}})


def test_a_network_fault_shows_its_replacements_and_costs_at_most_max_delete_machines(shop):
    settle(shop, work=20)
    hang(shop, *(f"shop-work-{number}" for number in range(8)), how="partitioned")
    shop.wait(300)
    planned = steps(shop, "node_remediate")
    assert [name for action, name in planned if action == "replace"] == ["shop-work-0", "shop-work-1", "shop-work-2"]
    with pytest.raises(MachinistError, match="shop-work-3 failed"):
        shop.remediate()
    assert destroyed(shop) == ["shop-work-0", "shop-work-1", "shop-work-2"]


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"unschedulable": True}},
        {"spec": {"unschedulable": True}, "metadata": {"annotations": {"machinist.k8s/cordoned": "drain"}}},
        {"metadata": {"annotations": {"cluster.x-k8s.io/skip-remediation": ""}}},
    ],
)
def test_a_node_that_somebody_took_out_of_service_is_not_repaired(shop, patch):
    patch_node(shop.world, "shop-work-0", patch)
    hang(shop, "shop-work-0", how="broken")
    assert "shop-work-0 is left alone" in shop.remediate()["warnings"][0]
    assert changes(shop) == []


def test_a_machine_that_was_switched_off_on_purpose_stays_off(shop):
    shop.call("machine_power", names=["shop-work-0"], state="off")
    assert not shop.remediate()["changed"]
    assert not shop.world.vms["shop-work-0"].on


def test_a_lower_count_takes_annotated_then_cordoned_machines_and_those_with_volumes_last(shop):
    bind_volume(shop.world, "shop-work-4")
    patch_node(shop.world, "shop-work-0", {"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": ""}}})
    for name in ("shop-work-1", "shop-work-4"):
        patch_node(shop.world, name, {"spec": {"unschedulable": True}})
    order = []
    for count in (4, 3, 2, 1):
        shop.pool("work")["count"] = count
        order += [step["machine"] for step in shop.provision(confirm="")["steps"]]
    assert order == ["shop-work-0", "shop-work-1", "shop-work-3", "shop-work-2"]


@pytest.mark.parametrize(
    ("module", "options"),
    [
        ("cluster_apply", {}),
        ("node_remove", {"names": ["shop-work-0"]}),
        ("machine_delete", {"names": ["shop-work-0"], "force": True}),
    ],
)
def test_a_volume_is_named_and_needs_confirmation(shop, module, options):
    settle(shop, work=1)
    claim, shop.pool("work")["count"] = bind_volume(shop.world, "shop-work-0"), 0
    assert (
        f"LOST with shop-work-0: the local volumes of {claim}" in shop.call(module, check=True, **options)["table"][2]
    )
    with pytest.raises(Refused, match=f"destroys the local volumes of {claim} on shop-work-0"):
        shop.call(module, **options)
    assert changes(shop) == []
    shop.approve(module, **options)
    assert destroyed(shop) == ["shop-work-0"]


def test_a_digest_does_not_approve_a_later_volume(shop):
    shop.pool("work")["count"] = 0
    digest = shop.call("cluster_plan")["digest"]
    bind_volume(shop.world, "shop-work-0")
    with pytest.raises(InvalidInput, match="plan may have changed"):
        shop.provision(confirm=digest)


def test_a_volume_that_comes_during_the_run_keeps_its_machine(shop):
    shop.pool("work")["count"] = 4
    after_write(shop, f"PATCH {JOURNAL}", lambda: bind_volume(shop.world, "shop-work-4"))
    with pytest.raises(MachinistError, match="shop-work-4 has got the local volumes of db/data-"):
        shop.provision(confirm="")
    with pytest.raises(Refused, match="destroys the local volumes"):
        shop.provision(confirm="")
    with pytest.raises(MachinistError, match=r"shop-work-4 is not repaired.*It holds the local volumes"):
        shop.remediate()
    assert destroyed(shop) == []


def test_a_begun_removal_keeps_the_approval_for_its_volumes(shop):
    settle(shop, work=1)
    bind_volume(shop.world, "shop-work-0")
    shop.pool("work")["count"] = 0
    stop_after(shop, f"PATCH {JOURNAL}")
    shop.attempt(shop.provision)
    shop.provision(confirm="")
    assert destroyed(shop) == ["shop-work-0"]


def test_remediate_restarts_a_machine_with_a_volume_and_never_destroys_it(shop):
    bind_volume(shop.world, "shop-work-0")
    hang(shop, "shop-work-0", how="broken")
    with pytest.raises(MachinistError, match="shop-work-0 failed"):
        shop.remediate()
    vars(shop.world.vms["shop-work-0"]).update(on=False, terminal=True)
    with pytest.raises(MachinistError, match=r"It holds the local volumes of db/data-.*node_remove"):
        shop.remediate()
    assert changes(shop) == ["power restart shop-work-0"]


def test_a_disk_that_a_restart_blanks_keeps_its_volume(shop):
    bind_volume(shop.world, "shop-work-0")
    vm = shop.world.vms["shop-work-0"]
    vm.ephemeral = vm.evacuating = True
    with pytest.raises(Refused, match="destroys the local volumes"):
        shop.call("machine_power", names=["shop-work-0"], state="restarted")
    with pytest.raises(MachinistError, match="would lose its disk"):
        shop.call("machine_evacuate")
    vm.evacuating = False
    hang(shop, "shop-work-0")
    with pytest.raises(MachinistError, match="A restart would blank its disk"):
        shop.remediate()
    assert changes(shop) == []


def test_a_new_machine_takes_no_name_that_a_volume_is_pinned_to(shop):
    bind_volume(shop.world, "shop-work-2")
    shop.approve("node_remove", names=["shop-work-2"])
    assert steps(shop) == [("create", "shop-work-5"), ("join", "shop-work-5")]


def test_a_drain_that_would_be_refused_stops_the_run_before_its_first_change(shop):
    add_pod(shop, "shop-work-3", owned=False)
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    with pytest.raises(Refused, match=r"Will not drain shop-work-3: app/job has no controller.*Nothing has changed"):
        shop.provision(confirm="shop")
    assert shop.world.log == []


def test_the_plan_names_the_pods_that_nothing_brings_back(shop):
    add_pod(shop, "shop-work-4", owned=False)
    shop.declaration["drain"], shop.pool("work")["count"] = {"force": True}, 4
    for state in ("present", "absent"):
        assert "LOST with shop-work-4: the pods app/job, which" in str(
            shop.call("cluster_plan", state=state)["summary"]
        )
    add_pod(shop, "shop-work-4", owned=True)
    assert "LOST" not in str(shop.call("cluster_plan")["summary"])


def test_a_replacement_whose_drain_would_be_refused_makes_no_machine_and_stops_no_other_repair(shop):
    add_pod(shop, "shop-work-0", owned=False)
    vars(shop.world.vms["shop-work-0"]).update(on=False, terminal=True)
    hang(shop, "shop-work-1")
    with pytest.raises(MachinistError, match=r"shop-work-0 is not repaired.*Will not drain"):
        shop.remediate()
    assert changes(shop) == ["power restart shop-work-1"]


def test_live_nodes_that_were_not_named_are_restarted_only_with_confirmation(shop):
    with pytest.raises(Refused, match="restarts live nodes that were not named"):
        shop.call("machine_power", state="restarted")
    assert changes(shop) == []


@pytest.mark.parametrize("run", ["provision", "remediate"])
def test_a_worker_that_slept_through_new_control_planes_is_told_their_addresses(shop, run):
    hang(shop, "shop-work-0")
    shop.pool("cp")["image"] = "two"
    shop.attempt(shop.provision)
    shop.world.vms["shop-work-0"].start()
    shop.wait(120)
    shop.world.log.clear()
    getattr(shop, run)()
    assert [line for line in changes(shop) if not line.startswith("PATCH")] == ["endpoint on shop-work-0"]
    assert node(shop, "shop-work-0")["status"]["conditions"][0]["status"] == "True"


def test_a_count_that_was_left_out_shrinks_nothing_unconfirmed(shop):
    settle(shop, work=4)
    del shop.pool("work")["count"]
    with pytest.raises(Refused, match="its count is not written"):
        shop.provision(confirm="")


def test_over_a_dead_control_plane_all_else_is_done_and_then_the_run_fails(shop):
    settle(shop, cp=3)
    hang(shop, "shop-cp-2", how="broken")
    shop.pool("cp")["remediation"], shop.pool("work")["count"] = "none", 6
    with pytest.raises(MachinistError, match="Node shop-cp-2 is not Ready"):
        shop.provision()
    assert "shop-work-5" in machines(shop)
    assert shop.call("cluster_plan")["summary"][0].startswith("Beyond this plan: Node shop-cp-2 is not Ready")
    with pytest.raises(MachinistError, match="shop-cp-2 is not repaired"):
        shop.remediate()


def test_teardown_stops_before_the_control_planes_while_a_dropped_pools_backend_is_down(shop, monkeypatch):
    other = shop.add_backend("spare")
    shop.declaration["pools"].append({"name": "old", "backend": "spare", "cpus": 2})
    settle(shop, work=0)
    shop.declaration["pools"].pop()

    def down(*_):
        raise Unreachable("It does not answer.")

    monkeypatch.setattr(other, "machines", down)
    with pytest.raises(MachinistError, match=r"(?s)shop-old-0 is an orphan.*control planes stay"):
        shop.teardown()
    assert destroyed(shop) == []


def test_a_run_without_the_proxys_login_takes_it_off_no_node(shop):
    shop.declaration["proxy"] = PROXY
    shop.provision(credentials={"proxy_login": "me:secret"})
    shop.world.log.clear()
    with pytest.raises(InvalidInput, match=r"credentials\.proxy_login: is missing"):
        shop.provision()
    assert shop.call("node_remove", names=["shop-work-4"])["removed"] == ["shop-work-4"]
    shop.declaration["proxy"] = {**PROXY, "login": False}
    shop.provision()
    assert not any(vm.disk.proxy_login for vm in shop.world.computers)
    shop.declaration["proxy"] = {"http": "http://other.example:3128"}
    assert shop.provision()["changed"]


def test_no_more_nodes_are_planned_than_the_pod_range_holds(new_history):
    shop = new_history(0)
    shop.pool("work")["count"] = 300
    del shop.world.vms["shop-work-99"]
    with pytest.raises(Refused, match=r"10\.244\.0\.0/16 has a /24 for 256 nodes, not for 301"):
        shop.provision()
    shop.declaration["network"] = {"pod_cidr": "10.244.0.0/23"}
    settle(shop, work=1)
    shop.pool("work")["image"] = "two"
    with pytest.raises(Refused, match="for 2 nodes, not for 3"):
        shop.provision()
    shop.pool("work")["rollout"] = {"max_surge": 0}
    assert shop.provision()["changed"]


def test_no_node_has_an_address_inside_the_clusters_ranges(new_history):
    shop = new_history(0)
    shop.declaration["network"] = {"service_cidr": "10.9.0.0/16"}
    with pytest.raises(MachinistError, match=r"shop-cp-0 has the address 10\.9\.0\.\d+, which is inside the Service"):
        shop.provision()
    assert not [line for line in changes(shop) if line.startswith(("trust", "kubeadm"))]
    shop.world.log.clear()
    shop.list_hosts("rack-a")
    with pytest.raises(Refused, match="rack-a has the address"):
        shop.provision()
    assert shop.world.log == []


def test_a_new_cluster_enforces_policies_and_a_released_one_does_once_it_is_told(shop):
    def agents():
        return [path for path in shop.world.objects if path.endswith("daemonsets/machinist-network-policies")]

    assert agents()
    shop.declaration["network"] = {"policies": "ignore"}
    shop.provision()
    assert not agents()
    del shop.declaration["network"], shop.world.objects[f"{CONFIG_MAPS}/machinist"]["data"]["policies"]
    assert steps(shop) == []
    shop.declaration["network"] = {"policies": "enforce"}
    assert shop.provision()["steps"][0]["reason"] == "network.policies ignore -> enforce"
    assert agents()


def test_the_plan_says_what_becomes_of_selinux_unless_that_is_declined(shop):
    shop.pool("work")["count"] = 6
    assert "New machines of work: SELinux, if it enforces" in str(shop.call("cluster_plan")["summary"])
    shop.declaration["selinux"] = "keep"
    assert "SELinux" not in str(shop.call("cluster_plan")["summary"])
