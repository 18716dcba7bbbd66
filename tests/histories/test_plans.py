"""A plan that a person can approve."""

import json

from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.host_keys import fingerprint
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import public_key_of

from tests.histories.scenes import settle
from tests.histories.shop import VERSIONS

SECRET = "hunter2-in-plain"


def test_a_settled_cluster_says_so_in_one_line(shop):
    assert shop.provision()["summary"] == ["shop is as declared: 1 control plane and 5 workers, Kubernetes 1.31.0."]


def test_a_replacement_shows_the_change_its_successor_and_what_it_is_made_of(shop):
    settle(shop, work=1)
    shop.pool("work")["image"] = "two"
    plan = shop.call("cluster_apply", check=True)
    assert plan["summary"] == [
        "ACTION   MACHINE      REASON",
        "replace  shop-work-0  image one -> two; by shop-work-1",
        "                      create, join shop-work-1; then drain, delete shop-work-0",
        "On memory",
        "New machines of work: SELinux, if it enforces, becomes permissive (selinux: keep declines that)",
        f"New machines of work: root is given to the key {fingerprint(public_key_of(shop.key_file))}",
        f"Digest: {plan['digest']}",
        "Needs machinist_confirm: it replaces machines",
    ]
    assert plan["steps"][0]["changes"] == [{"key": "image", "old": "one", "new": "two"}]
    kinds = [line.split()[0] for line in plan["diff"]["prepared"].splitlines() if line.startswith(" ")]
    assert kinds == [
        "begin",
        "create",
        "prepare",
        "join",
        "finish_join",
        "close",
        "mark",
        "drain",
        "abandon",
        "destroy",
        "delete_node",
        "close",
        "revoke_tokens",
    ]


def test_each_change_shows_its_key_with_the_old_and_the_new_value(shop):
    flags = {"apiServer": {"extraArgs": [{"name": "v", "value": "2"}]}}
    shop.declaration |= {"registries": {"docker.io": {"insecure": True}}, "kubeadm": {"cluster_configuration": flags}}
    shop.pool("work").update(labels={"tier": "web", "old": "yes"})
    settle(shop, work=1)
    flags["apiServer"]["extraArgs"][0]["value"] = "4"
    shop.declaration |= {
        "registries": {"docker.io": {"mirrors": ["https://m.example"]}},
        "kubernetes_version": VERSIONS[1],
    }
    shop.pool("work").update(labels={"tier": "db"}, taints=["gpu=a:NoSchedule"])
    assert {tuple(change.values()) for step in shop.call("cluster_plan")["steps"] for change in step["changes"]} == {
        ("kubeadm.cluster_configuration.apiServer.extraArgs.v", "2", "4"),
        ("kubernetes_version", "1.31.0", "1.31.7"),
        ("labels.old", "yes", "(not set)"),
        ("labels.tier", "web", "db"),
        ("taints.gpu:NoSchedule", "(not set)", "a"),
        ("registries.docker.io.insecure", "True", "(not set)"),
        ("registries.docker.io.mirrors", "(not set)", '["https://m.example"]'),
    }


def test_no_secret_is_shown_or_stored(shop):
    def declare(secret):
        flags = [{"name": "oidc-client-secret", "value": secret}, {"name": "url", "value": f"https://me:{secret}@x"}]
        shop.declaration["kubeadm"] = {"cluster_configuration": {"apiServer": {"extraArgs": flags}}}
        shop.declaration["registries"] = {"docker.io": {"username": "me"}}
        shop.pool("work")["cloud_init"] = {"runcmd": [f"login {secret}"], "chpasswd": {"list": secret}}
        shop.pool("work")["kubeadm"] = {"patches": {"kubeletconfiguration.yaml": f"a: b\nc: {secret}"}}
        return {"credentials": {"registry_passwords": {"docker.io": secret}}}

    shop.provision(**declare(SECRET))
    plan = shop.call("cluster_plan", **declare(f"{SECRET}-2"))
    hidden = {change["key"] for step in plan["steps"] for change in step["changes"] if change["new"] == "(hidden)"}
    assert {
        "cloud_init.runcmd",
        "kubeadm.cluster_configuration.apiServer.extraArgs.oidc-client-secret",
        "kubeadm.patches.kubeletconfiguration.yaml",
    } <= hidden
    journal = [item for path, item in shop.world.objects.items() if "journal" in path]
    assert SECRET not in json.dumps([plan, journal])


def test_settings_that_no_machine_has_any_more_leave_the_journal(shop):
    for number in range(6):
        shop.pool("work")["image"] = f"image{number}"
        settle(shop, work=1)
    (journal,) = (item for path, item in shop.world.objects.items() if "journal" in path)
    assert len([key for key in journal["data"] if key.startswith("settings.build.")]) <= 3
