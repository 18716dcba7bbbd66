"""Nothing that a kubelet can write approves a step or leads a login, and one machine's trouble stops no other."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError, Refused

from tests.histories.api import JOURNAL, KUBEADM_CONFIG, NODES, RECORD, patch_node, store
from tests.histories.scenes import annotate, changes, destroyed, hang, machines, node, record_of, settle, steps

DEEP = "[" * 100_000 + "]" * 100_000
DAMAGE = [
    "not JSON", "null", "[]", "7", DEEP, '{"backend": "memory"}', '{"format": 1}', '{"format": "x"}',
    {"format": 2}, {"marks": None}, {"marks": []}, {"marks": {"a": 1}}, {"conditions": None}, {"conditions": []},
    {"conditions": {"kubeadm": ["Odd", ""]}}, {"conditions": {"kubeadm": [""]}}, {"conditions": {"kubeadm": None}},
    {"labels": None}, {"labels": [[]]}, {"taints": 1}, {"host": []}, {"host": {"address": {}}}, {"endpoints": None},
    {"uid": 1}, {"complete": "yes"}, {"host_key": "a b; reboot"}, {"backend": None},
    {"marks": {"machinist.k8s/cluster": "shop", "machinist.k8s/pool": "work", "machinist.k8s/role": "king"}},
    {"later": json.loads("[" * 200 + "]" * 200)},
]  # fmt: skip


def add_stranger(shop, **record):
    labels = {"machinist.k8s/cluster": "shop", "machinist.k8s/pool": "work"}
    annotations = {RECORD: json.dumps({"format": 1, "backend": "ssh", "complete": True, **record})}
    metadata = {"name": "intruder", "labels": labels, "annotations": annotations}
    store(shop.world, f"{NODES}/intruder", {"metadata": metadata, "spec": {}})


@pytest.mark.parametrize("name", ["shop-work-0", "shop-cp-2"])
def test_a_node_that_says_it_is_being_removed_is_not_destroyed(shop, name):
    settle(shop, cp=3)
    shop.declaration["limits"]["max_delete"] = 0
    annotate(shop, name, activity="removing")
    with pytest.raises(Refused, match=f"removes {name} on its Node's word alone"):
        shop.provision(confirm="")
    shop.declaration["limits"]["max_delete"] = 3
    for module in ("cluster_apply", "node_remove"):
        with pytest.raises(Refused, match="word alone"):
            shop.call(module)
    assert not shop.call("node_upgrade")["changed"]
    assert not shop.remediate()["changed"]
    assert changes(shop) == []
    annotate(shop, name, activity=None)
    assert steps(shop) == []


def test_a_strangers_record_leads_no_login_and_names_no_file(shop, tmp_path):
    trap, files = (
        shop.world.hosts["rack-a"].address,
        {"known_hosts_file": str(tmp_path), "private_key_file": str(tmp_path)},
    )
    add_stranger(shop, host={"address": trap, "host_key_checking": "accept_new", **files}, host_key="ssh-ed25519 BBBB")
    shop.world.logins.clear()
    for module in ("cluster_apply", "machine_info", "machine_inventory", "machine_delete", "node_remediate"):
        shop.call(module, check=True)
    with pytest.raises(Refused, match=f"logs in to {trap}, which only the record of Node intruder names"):
        shop.provision(confirm="")
    shop.attempt(shop.remediate)
    assert trap not in {login.route.host for login in shop.world.logins}

    shop.provision()
    (login, *_) = (login for login in shop.world.logins if login.route.host == trap)
    assert (login.ssh.host_key_checking, login.ssh.known_hosts_file, login.host_key) == ("strict", "", "")
    assert login.ssh.private_key_file != str(tmp_path)


@pytest.mark.parametrize("record", [{"backend": "acme.cloud.folder"}, {"backend": "qemu", "location": "there"}])
def test_a_strangers_record_of_another_backend_stops_nothing(shop, record):
    add_stranger(shop, **record)
    shop.pool("work")["count"] = 7
    with pytest.raises(MachinistError, match="intruder is an orphan"):
        shop.provision(confirm="")
    shop.provision(confirm="", forget=["intruder"])
    assert (len(machines(shop)), node(shop, "intruder")) == (8, None)


def test_a_departed_hosts_address_comes_from_the_journal_and_not_from_its_node(shop):
    shop.list_hosts("rack-a", "rack-b")
    settle(shop)
    forged = record_of(shop, "rack-a") | {"host": {"address": shop.world.hosts["rack-b"].address}}
    annotate(shop, "rack-a", record=json.dumps(forged))
    shop.list_hosts("rack-b")
    shop.provision(confirm="")
    assert destroyed(shop) == ["rack-a"]


def test_a_host_key_that_a_node_has_changed_is_not_pinned(shop):
    shop.list_hosts("rack-a")
    settle(shop)

    def pinned():
        shop.world.logins.clear()
        shop.call("machine_info")
        return {login.host_key for login in shop.world.logins if login.name == "rack-a"}

    assert pinned() == {"ssh-ed25519 AAAA"}
    annotate(shop, "rack-a", record=json.dumps(record_of(shop, "rack-a") | {"host_key": "ssh-ed25519 BBBB"}))
    assert pinned() == {""}


def test_a_node_cannot_have_us_lift_a_taint_that_somebody_put_on_it(shop):
    patch_node(shop.world, "shop-work-0", {"spec": {"taints": [{"key": "quarantine", "effect": "NoExecute"}]}})
    annotate(
        shop, "shop-work-0", record=json.dumps(record_of(shop, "shop-work-0") | {"taints": ["quarantine:NoExecute"]})
    )
    shop.provision(confirm="")
    assert node(shop, "shop-work-0")["spec"]["taints"] == [{"key": "quarantine", "effect": "NoExecute"}]


@pytest.mark.parametrize("labels", [{"machinist.k8s/pool": "cp"}, {"machinist.k8s/cluster": None}])
def test_a_node_that_changes_our_labels_gets_them_back(shop, labels):
    patch_node(shop.world, "shop-work-0", {"metadata": {"labels": labels}})
    assert steps(shop) == [("label", "shop-work-0")]
    shop.rerun(shop.provision)


@pytest.mark.parametrize("damage", DAMAGE, ids=lambda damage: str(damage)[:50])
def test_a_damaged_record_blocks_only_its_own_machine(shop, damage):
    text = damage if isinstance(damage, str) else json.dumps(record_of(shop, "shop-work-0") | damage)
    annotate(shop, "shop-work-0", record=text)
    shop.pool("work").update(count=6, labels={"tier": "web"})
    with pytest.raises(MachinistError, match=r"shop-work-0 is left as it is, as its Node's record (is damaged|cannot)"):
        shop.provision(confirm="")
    assert "shop-work-5" in machines(shop)
    assert not [line for line in changes(shop) if "shop-work-0" in line]
    annotate(shop, "shop-work-0", record=None)
    shop.rerun(shop.provision)


def test_a_machine_with_a_damaged_record_can_be_removed_by_name(shop):
    annotate(shop, "shop-work-0", record="{")
    assert shop.call("node_remove", names=["shop-work-0"])["removed"] == ["shop-work-0"]


def test_fields_of_a_later_release_are_kept(shop):
    annotate(shop, "shop-work-0", record=json.dumps(record_of(shop, "shop-work-0") | {"later": {"a": [1]}}))
    shop.world.objects[JOURNAL]["data"]["later"] = "kept"
    shop.pool("work")["labels"] = {"tier": "web"}
    shop.rerun(shop.provision)
    assert record_of(shop, "shop-work-0")["later"] == {"a": [1]}
    assert shop.world.objects[JOURNAL]["data"]["later"] == "kept"


@pytest.mark.parametrize("entry", ["{", "[]", '{"work": "dance"}', '{"work": "remove", "tries": "many"}'])
def test_a_damaged_entry_of_the_journal_blocks_only_its_own_machine(shop, entry):
    shop.world.objects[JOURNAL]["data"]["machine.shop-work-0"] = entry
    shop.pool("work")["count"] = 6
    with pytest.raises(MachinistError, match=r"the key machine\.shop-work-0 of our journal"):
        shop.provision(confirm="")
    assert len(machines(shop)) == 7


def test_a_journal_of_a_later_format_is_refused(shop):
    shop.world.objects[JOURNAL]["data"]["format"] = "2"
    with pytest.raises(Refused, match="has format 2"):
        shop.call("cluster_plan")


def test_a_deadline_that_is_no_time_and_a_role_that_is_none_stop_nothing_else(shop):
    annotate(shop, "shop-work-0", **{"evacuation-deadline": "soon"})
    shop.world.vms["shop-work-1"].labels["machinist.k8s/role"] = "king"
    shop.pool("work")["count"] = 6
    with pytest.raises(MachinistError, match=r"shop-work-1 cannot be read.*machinist\.k8s/role"):
        shop.provision(confirm="")
    assert len(machines(shop)) == 7


@pytest.mark.parametrize("text", ["- a", "a: [", "just text"])
def test_a_kubeadm_config_that_is_no_mapping_stops_joins_and_no_removal(shop, text):
    shop.world.objects[KUBEADM_CONFIG]["data"]["ClusterConfiguration"] = text
    shop.pool("work")["count"] = 6
    with pytest.raises(Refused, match="kube-system/kubeadm-config is no YAML mapping"):
        shop.provision()
    assert changes(shop) == []
    assert shop.call("node_remove", names=["shop-work-0"])["removed"] == ["shop-work-0"]


@pytest.mark.parametrize("listed", [["rack-a", "rack-b"], ["rack-b"]])
def test_a_host_that_rejects_us_stops_no_other_and_can_be_forgotten(shop, listed):
    shop.list_hosts("rack-a", "rack-b")
    settle(shop)
    shop.world.hosts["rack-a"].rejects_us = True
    hang(shop, "rack-a", how="mute")
    shop.list_hosts(*listed)
    shop.pool("work")["count"] = 6
    with pytest.raises(MachinistError, match="rack-a rejects our key"):
        shop.provision(confirm="")
    assert "shop-work-5" in machines(shop)
    assert shop.call("node_remove", names=["rack-a"], forget=["rack-a"])["removed"] == ["rack-a"]
    assert node(shop, "rack-a") is None
    assert shop.world.hosts["rack-a"].disk.joined


def test_a_machine_of_another_cluster_with_our_name_is_not_made_a_node(shop):
    shop.world.vms["shop-work-0"].disk.authority = "theirs"
    del shop.world.objects[f"{NODES}/shop-work-0"]
    with pytest.raises(MachinistError, match="shop-work-0 is in another cluster of the same name"):
        shop.provision()
    assert changes(shop) == []
