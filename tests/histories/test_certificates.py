"""Certificates are renewed before their end, and a cluster is brought back after it."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, Refused

from tests.histories.api import ask_to_serve
from tests.histories.history import FAULTS
from tests.histories.scenes import after_write, age_certificates, changes, destroyed, hang, settle, steps
from tests.histories.scheduler import SCHEDULER

SERVERS = ["shop-cp-0", "shop-cp-1", "shop-cp-2"]


def ours(shop, kind=""):
    return [vm for name, vm in sorted(shop.world.vms.items()) if kind in name and not vm.stranger]


def renewed(shop):
    return [line.split()[2] for line in changes(shop) if line.startswith(("renewal on", "kubelet_login on"))]


def days_left(shop):
    return {round((vm.holds_certificates_until - SCHEDULER.now) / 86400) for vm in ours(shop, "-cp-")}


def left_off_past_the_end(shop, servers):
    settle(shop, cp=servers, work=2)
    age_certificates(shop, -1, *ours(shop, "-cp-"), kubelets=ours(shop)[1:])
    for vm in ours(shop):
        vm.on = False
    return shop


def test_provision_renews_what_is_near_its_end_and_until_then_logs_in_once(shop):
    settle(shop, cp=3, work=1)
    age_certificates(shop, 61, *ours(shop, "-cp-"))
    assert not shop.call("cluster_apply", inventory=False)["changed"]
    assert len(shop.world.logins) == 1
    age_certificates(shop, 59, shop.world.named("shop-cp-2"))
    (step,) = shop.provision()["steps"]
    assert (step["action"], step["machine"]) == ("renew", "shop-cp-2")
    assert days_left(shop) == {61, 365}
    shop.declaration["certificates"] = {"renew_before": "90d"}
    assert steps(shop) == [("renew", "shop-cp-0"), ("renew", "shop-cp-1")]
    shop.rerun(shop.provision)


def test_the_plan_says_when_the_api_will_be_away(shop):
    age_certificates(shop, 3, shop.world.named("shop-cp-0"))
    assert shop.provision()["steps"][0]["reason"].endswith("the control plane restart; the API will be away meanwhile")
    assert days_left(shop) == {365}


def test_on_demand_all_are_renewed_once_and_a_new_validity_replaces_no_machine(shop):
    settle(shop, cp=3, work=1)
    shop.wait(7200)
    assert shop.renew_certificates()["renewed"] == SERVERS
    assert not shop.renew_certificates()["changed"]
    shop.declaration["certificates"] = {"validity": "90d"}
    assert [step["reason"] for step in shop.provision()["steps"]] == ["certificates.validity (not set) -> 90d"]
    assert shop.world.uploaded["certificateValidityPeriod"] == f"{90 * 86400}s"
    shop.rerun(shop.renew_certificates)
    assert days_left(shop) == {90}
    assert not steps(shop)


def test_fresh_files_do_not_hide_components_that_were_not_restarted(shop):
    settle(shop, cp=3, work=1)
    age_certificates(shop, 3, shop.world.named("shop-cp-2"))
    shop.attempt(shop.provision, kubeadm_fails=True)
    assert days_left(shop) == {3, 365}
    shop.rerun(shop.provision)
    assert days_left(shop) == {365}


def test_a_control_plane_that_does_not_come_back_stops_the_others(shop):
    settle(shop, cp=3, work=1)
    age_certificates(shop, 3, *ours(shop, "-cp-"))
    after_write(
        shop, "renewal on shop-cp-1", lambda: setattr(shop.world.named("shop-cp-1"), "api_server_crashed", True)
    )
    for _ in range(2):
        with pytest.raises(MachinistError, match="shop-cp-1"):
            shop.provision()
    assert "shop-cp-2" not in renewed(shop)


def test_no_renewal_takes_the_quorum(shop):
    settle(shop, cp=3, work=1)
    age_certificates(shop, 3, *ours(shop, "-cp-"))
    hang(shop, "shop-cp-2")
    with pytest.raises(MachinistError, match="would lose quorum"):
        shop.renew_certificates()
    assert not renewed(shop)


def test_other_modules_name_the_way_out_and_change_nothing(shop):
    age_certificates(shop, -1, shop.world.named("shop-cp-0"), kubelets=ours(shop))
    for run in (shop.provision, shop.remediate, shop.upgrade):
        with pytest.raises(MachinistError, match=r"A certificate of shop-cp-0 ENDED on .* Run renew_certificates"):
            run()
    with pytest.raises(MachinistError, match=r"ENDED on .* run renew_certificates"):
        shop.call("bootstrap_check")
    assert "the first ENDED on" in " ".join(shop.call("cluster_info")["table"])
    assert not changes(shop)


def test_a_cluster_that_was_off_past_their_end_is_revived_in_one_run(shop):
    result = left_off_past_the_end(shop, 3).renew_certificates()
    assert result["renewed"] == [*SERVERS, "shop-work-0", "shop-work-1"]
    assert not (shop.world.harm or shop.differences() or destroyed(shop))
    assert days_left(shop) == {365}


@pytest.mark.parametrize("servers", [1, 3])
def test_a_revival_outlives_a_kill_at_any_write(new_history, servers):
    shop = left_off_past_the_end(new_history(0), servers)
    for number in range(1, shop.attempt(shop.renew_certificates) + 1):
        for fault in FAULTS:
            shop = left_off_past_the_end(new_history(0), servers)
            shop.attempt(shop.renew_certificates, (number, fault))
            shop.rerun(shop.renew_certificates)
            assert (days_left(shop), destroyed(shop)) == ({365}, []), shop.story()


def test_a_revival_that_failed_after_the_files_were_new_is_finished(shop):
    age_certificates(shop, -1, shop.world.named("shop-cp-0"))
    shop.attempt(shop.renew_certificates, kubeadm_fails=True)
    with pytest.raises(MachinistError, match=r"has not finished\. Run renew_certificates"):
        shop.provision()
    shop.rerun(shop.renew_certificates)


def test_a_revival_ends_the_notes_that_machines_are_to_stay_off(shop):
    shop.call("machine_power", state="off", confirm="shop")
    age_certificates(shop, -1, shop.world.named("shop-cp-0"))
    assert shop.renew_certificates()["renewed"] == ["shop-cp-0"]
    assert not steps(shop)


def test_a_wrong_clock_and_an_ended_ca_are_refused(shop):
    server = shop.world.named("shop-cp-0")
    server.clock_error = 400 * 86400
    for run in (shop.provision, shop.renew_certificates):
        with pytest.raises(Refused, match="The clock of shop-cp-0 is 9600 h ahead"):
            run()
    server.clock_error, server.disk.ca_ends = 0, int(SCHEDULER.now) + 100 * 86400
    assert "No renewal extends a CA" in shop.provision()["warnings"][0]
    server.disk.ca_ends = int(SCHEDULER.now) - 10
    with pytest.raises(Refused, match="We renew no CA"):
        shop.renew_certificates()
    assert not changes(shop)


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"certificates": {"validity": 90}}, "certificates.validity"),
        ({"certificates": {"validity": "30d", "renew_before": "30d"}}, "certificates.renew_before"),
        (
            {
                "certificates": {"renew_before": "2000h"},
                "kubeadm": {"cluster_configuration": {"certificateValidityPeriod": "720h0m0s"}},
            },
            "certificates.renew_before",
        ),
        (
            {
                "certificates": {"validity": "30d"},
                "kubeadm": {"cluster_configuration": {"certificateValidityPeriod": "720h"}},
            },
            "certificates.validity",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(new_history, settings, field):
    shop = new_history(0)
    shop.declaration |= settings
    with pytest.raises(InvalidInput, match=f"^{field}: "):
        shop.provision()


def test_serving_requests_of_our_own_machines_are_approved_at_a_join_and_later(new_history):
    shop = new_history(0)
    world, requests = shop.world, []
    shop.declaration["kubeadm"] = {"kubelet_configuration": {"serverTLSBootstrap": True}}

    def ask(name, address=""):
        requests.append(ask_to_serve(world, name, address or world.named(name).address))

    after_write(shop, "kubeadm on shop-work-0", lambda: ask("shop-work-0"))
    (warning,) = shop.provision()["warnings"]
    assert warning.startswith("shop-cp-0: its kubelet has not asked")
    ask("shop-cp-0"), ask("shop-cp-0"), ask("shop-work-0", "10.96.0.1"), ask("shop-work-99")
    result = shop.provision()
    assert [(step["action"], step["machine"]) for step in result["steps"]] == [("approve", "shop-cp-0")]
    assert "IP:10.96.0.1' is not known to be that machine's" in result["warnings"][0]
    assert ["status" in world.objects[path] for path in requests] == [True, False, True, False, False]
    assert not (steps(shop) or world.harm)
