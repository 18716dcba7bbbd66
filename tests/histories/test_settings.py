"""Settings change in place, restart only what reads them, and cannot take the cluster down."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, Refused

from tests.histories.api import JOURNAL, KUBEADM_CONFIG
from tests.histories.scenes import annotate, changes, hang, machines, node, record_of, settle, steps, stop_after

SERVERS = ["shop-cp-0", "shop-cp-1", "shop-cp-2"]
POLICY = {"path": "/etc/audit/policy.yaml", "content": "one"}


@pytest.fixture
def shop(new_history):
    """Declared, and not yet provisioned."""
    return new_history(0)


def server_flags(shop, **flags):
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    shop.declaration["kubeadm"] = {"cluster_configuration": {"apiServer": {"extraArgs": flags}}}


def reasons(shop, **options):
    return {step["machine"]: step["reason"] for step in shop.call("cluster_plan", **options)["steps"]}


def touched(shop):
    return [line.split()[-1] for line in changes(shop) if line.startswith("settings on")]


def test_a_flag_restarts_only_the_api_servers_one_by_one(shop):
    settle(shop, cp=3)
    server_flags(shop, v=2)
    key = "kubeadm.cluster_configuration.apiServer.extraArgs.v (not set) -> 2"
    assert reasons(shop) == {**dict.fromkeys(SERVERS, f"{key}; in place; restarts kube-apiserver"), "": key}

    shop.provision(confirm="")
    assert shop.world.restarts == [(name, "kube-apiserver") for name in SERVERS]
    assert (touched(shop), shop.differences()) == (SERVERS, [])
    shop.world.logins.clear()
    shop.provision(confirm="")
    assert len(shop.world.logins) == 1


def test_the_plan_says_when_the_api_will_be_away(shop):
    settle(shop)
    server_flags(shop, v=2)
    assert reasons(shop)["shop-cp-0"].endswith("restarts kube-apiserver; the API will be away meanwhile")


def test_a_file_restarts_what_names_it_and_goes_with_its_key(shop):
    shop.declaration["files"] = [POLICY]
    server_flags(shop, audit_policy_file=POLICY["path"])
    settle(shop)
    shop.declaration["files"] = [{**POLICY, "content": "two", "restart": ["app.service"]}]
    said = reasons(shop)
    assert "restarts kube-apiserver, app.service" in said["shop-cp-0"]
    assert said["shop-work-0"].endswith("restarts app.service")
    shop.provision()
    assert shop.world.restarts == [("shop-cp-0", "kube-apiserver")]

    del shop.declaration["files"], shop.declaration["kubeadm"]
    shop.rerun(shop.provision)
    assert not any(computer.disk.files for computer in shop.world.computers)


def test_a_secret_is_in_no_plan_and_in_no_object(shop):
    settle(shop)
    shop.declaration["files"] = [{"path": "/etc/app/word", "secret": "word"}]
    with pytest.raises(InvalidInput, match=r"files\[/etc/app/word\].secret"):
        shop.call("cluster_plan")
    for word in ("open sesame", "swordfish"):
        result = shop.provision(credentials={"secrets": {"word": word}})
        assert shop.world.named("shop-work-0").disk.files == {"/etc/app/word": word}
        assert word not in json.dumps([result, shop.world.objects])
    assert result["steps"][0]["reason"].startswith("files./etc/app/word (hidden) -> (hidden)")


@pytest.mark.parametrize("stays_down", [False, True])
def test_a_bad_flag_stops_at_the_first_control_plane_and_is_never_uploaded(shop, stays_down):
    settle(shop, cp=3)
    server_flags(shop, bad=1)
    shop.pool("work")["count"], shop.world.stays_down = 2, stays_down
    with pytest.raises(MachinistError, match="unknown flag: --bad"):
        shop.provision()
    assert touched(shop) == ["shop-cp-0"]
    assert "bad" not in json.dumps(shop.world.objects[KUBEADM_CONFIG])
    assert "shop-work-1" not in machines(shop)

    del shop.declaration["kubeadm"]
    shop.pool("work")["count"] = 1
    shop.wait()
    assert ("shop-cp-0" in reasons(shop)) == stays_down


def test_no_control_plane_restarts_while_another_is_not_ready(shop):
    settle(shop, cp=3)
    shop.world.named("shop-cp-2").api_server_crashed = True
    server_flags(shop, v=2)
    with pytest.raises(MachinistError, match="Will not disturb shop-cp-0"):
        shop.provision()
    assert touched(shop) == []


@pytest.mark.parametrize("registries", [False, True])
def test_one_worker_goes_first_alone(shop, registries):
    shop.pool("work")["rollout"] = {"max_unavailable": 3}
    settle(shop, work=4)
    if registries:
        shop.declaration["registries"] = {"docker.io": {"mirrors": ["https://mirror.example"]}}
        stop_after(shop, "settings on shop-work", "frozen")
    else:
        shop.pool("work")["kubeadm"] = {"kubelet_args": {"bad": 1}}
    shop.attempt(shop.provision)
    assert [name for name in touched(shop) if "work" in name] == ["shop-work-0"]


def test_a_setting_that_is_put_back_after_a_kill_is_put_back_on_the_machine(shop):
    settle(shop)
    shop.pool("work")["kubeadm"] = {"kubelet_args": {"max-pods": 200}}
    stop_after(shop, "settings on shop-work-0")
    shop.attempt(shop.provision)
    del shop.pool("work")["kubeadm"]
    assert reasons(shop) == {"shop-work-0": "an earlier run did not finish it; in place; may restart kubelet"}
    shop.rerun(shop.provision)


def test_an_upload_that_is_put_back_after_a_kill_is_put_back_in_the_cluster(shop):
    settle(shop)
    server_flags(shop, v=2)
    stop_after(shop, "upload_configuration")
    shop.attempt(shop.provision)
    del shop.declaration["kubeadm"]
    shop.rerun(shop.provision)
    assert '"v"' not in shop.world.objects[KUBEADM_CONFIG]["data"]["ClusterConfiguration"]


def test_a_join_that_was_cut_off_ends_with_the_settings_of_now(shop):
    settle(shop)
    shop.pool("work")["count"] = 2
    stop_after(shop, "kubeadm on shop-work-1")
    shop.attempt(shop.provision)
    shop.pool("work")["kubeadm"] = {"kubelet_args": {"max-pods": 200}}
    shop.rerun(shop.provision)


def test_a_control_plane_that_a_repair_made_from_older_settings_gets_the_new_ones(shop):
    settle(shop, cp=3)
    server_flags(shop, v=2)
    del shop.world.vms["shop-cp-2"]
    shop.remediate()
    shop.rerun(shop.provision)


def test_another_policy_for_processors_takes_a_drain(shop):
    settle(shop)
    shop.pool("work")["kubeadm"] = {"kubelet_configuration": {"cpuManagerPolicy": "static"}}
    assert reasons(shop)["shop-work-0"].endswith("in place; after a drain; restarts kubelet")
    shop.declaration["kubernetes_version"] = "1.31.7"
    seen = []
    shop.provision_with_pauses(lambda paused: seen.extend((p["name"], p["point"]) for p in paused))
    assert seen.count(("shop-work-0", "before_release")) == 2
    assert (shop.world.harm, shop.differences()) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        {"kubeadm": {"kubelet_configuration": {"cgroupDriver": "cgroupfs"}}},
        {"kubeadm": {"kubelet_args": {"root-dir": "/data"}}},
        {"containerd": {"root": "/data"}},
        {"kubeadm": {"kubelet_args": {"max-pods": 200}}, "rollout": {"strategy": "replace"}},
        {"sysctl": {"vm.swappiness": 1}, "rollout": {"strategy": "replace"}},
    ],
)
def test_what_takes_a_new_machine(shop, change):
    settle(shop)
    shop.pool("work").update(change)
    assert steps(shop) == [("replace", "shop-work-0")]


def test_another_issuer_needs_confirmation(shop):
    settle(shop)
    server_flags(shop, service_account_issuer="https://issuer.example")
    with pytest.raises(Refused, match="void all their tokens"):
        shop.provision(confirm="")


def test_where_the_old_settings_are_not_recorded_all_may_restart_and_only_what_differs_does(shop):
    settle(shop)
    journal = shop.world.objects[JOURNAL]
    journal["data"] = {key: value for key, value in journal["data"].items() if not key.startswith("settings.")}
    server_flags(shop, v=2)
    assert "may restart kubelet, etcd, kube-apiserver, kube-c" in reasons(shop)["shop-cp-0"]
    shop.provision(confirm="")
    assert shop.world.restarts == [("shop-cp-0", "kube-apiserver")]


def test_a_node_cannot_name_what_is_run_on_it(shop):
    settle(shop)
    record = record_of(shop, "shop-work-0")
    record["conditions"]["update"] = ["Waiting", "phases=extras units=ssh.service hooks=host renders=kubelet;x"]
    annotate(shop, "shop-work-0", record=json.dumps(record))
    (operation,) = shop.call("cluster_plan")["operations"]
    assert [key for key, value in operation["arguments"].items() if value] == ["phases"]


def test_a_changed_hook_runs_again_only_with_rerun(shop):
    shop.pool("work")["hooks"] = {"host": {"after": "one"}}
    settle(shop)
    shop.pool("work")["hooks"]["host"]["after"] = "two"
    result = shop.provision()
    assert not result["changed"]
    assert result["warnings"][0].startswith("shop-work-0 did not run hooks.host as it is now")

    shop.pool("work")["hooks"]["host"]["rerun"] = True
    assert [shop.provision()["changed"] for _ in range(2)] == [True, False]
    assert shop.world.restarts == [("shop-work-0", "two")]


def test_only_a_deep_look_finds_and_mends_what_was_changed_by_hand(shop):
    settle(shop)
    manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
    disk = shop.world.named("shop-cp-0").disk
    disk.changed_by_hand, disk.flags["kube-apiserver"] = [manifest], {"v": "9"}
    assert (steps(shop), shop.call("bootstrap_check")["machines"][0]["files"]) == ([], None)
    with pytest.raises(MachinistError, match=f"changed by hand: {manifest}"):
        shop.call("bootstrap_check", deep=True)
    assert reasons(shop, deep=True)["shop-cp-0"].startswith(f"{manifest} changed by hand -> as declared")

    shop.provision(deep=True)
    assert shop.differences() == []
    assert shop.call("bootstrap_check", deep=True)["machines"][0]["files"] is True


def test_our_name_for_the_api_leads_to_a_later_endpoint_once_that_answers(shop):
    settle(shop, cp=3)
    shop.declaration["api_endpoint"] = "10.8.0.1:443"
    with pytest.raises(InvalidInput, match="must have the port 6443"):
        shop.provision()
    shop.declaration["api_endpoint"] = "10.8.0.1"
    with pytest.raises(MachinistError, match="Failed to connect"):
        shop.provision()
    assert len(shop.world.named("shop-work-0").disk.api_addresses) == 3

    shop.world.front = "10.8.0.1"
    shop.rerun(shop.provision)
    assert "10.8.0.1" in shop.world.uploaded["apiServer"]["certSANs"]
    assert shop.world.restarts == []
    del shop.declaration["api_endpoint"]
    shop.rerun(shop.provision)


def test_kube_vip_can_come_later_and_then_stays(shop):
    settle(shop)
    shop.declaration["kube_vip"] = {"address": "10.8.0.1"}
    shop.world.front = "10.8.0.1"
    assert reasons(shop)["shop-cp-0"].endswith("restarts kube-vip")
    shop.provision()
    assert (shop.world.named("shop-work-0").disk.api_addresses, steps(shop)) == (("10.8.0.1",), [])
    del shop.declaration["kube_vip"]
    with pytest.raises(InvalidInput, match="kube_vip"):
        shop.provision()


def test_containerd_is_upgraded_under_the_drain_where_kubernetes_needs_it(shop):
    shop.declaration["kubernetes_version"] = "1.37.0"
    settle(shop)
    shop.world.named("shop-work-0").disk.containerd = "1.7.28"
    shop.declaration["kubernetes_version"] = "1.38.0"
    with pytest.raises(InvalidInput, match="containerd: docker"):
        shop.provision()
    shop.declaration["packages"] = {"containerd": "docker"}
    assert "containerd 1.7.28 -> Docker's newest" in reasons(shop)["shop-work-0"]
    shop.rerun(shop.provision)
    assert [line for line in changes(shop) if line.startswith("containerd")] == ["containerd on shop-work-0"]


def test_a_node_that_is_not_ready_keeps_its_settings_and_fails_the_run(shop):
    settle(shop, work=2)
    hang(shop, "shop-work-0")
    shop.pool("work")["sysctl"] = {"vm.swappiness": 1}
    with pytest.raises(MachinistError, match="shop-work-0 is not Ready"):
        shop.provision()
    assert touched(shop) == ["shop-work-1"]
    assert not node(shop, "shop-work-1")["spec"].get("unschedulable")
