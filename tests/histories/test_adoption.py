"""Taking over a cluster that somebody else has built."""

import copy
import json
import random

import pyrage
import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError

from tests.histories import takeover
from tests.histories.api import CONFIG_MAPS, DNS_PODS, JOURNAL, KUBEADM_CONFIG, LEASE, NODES, patch_node
from tests.histories.scenes import after_write, changes, hang, node, steps
from tests.histories.shell import authority

SERVERS, WORKERS = ("m1", "m2", "m3"), ("w1.example.com", "w2")
NEW = "1.34.3"


def theirs(new_history, seed=0, servers=SERVERS, **configuration):
    shop = new_history(seed)
    takeover.build(shop.world, authority("ours"), servers, WORKERS, **configuration)
    shop.wait()
    return shop


def discover(shop):
    server = f"https://127.0.0.1:{shop.world.hosts['m1'].uid.removeprefix('uid')}"
    kubeconfig, ssh = {"clusters": [{"cluster": {"server": server}}]}, {"private_key_file": str(shop.key_file)}
    found = shop.call("cluster_discover", name="shop", kubeconfig=kubeconfig, ssh=ssh)
    shop.declaration = yaml.safe_load(found["text"])["machinist_cluster"]
    return found


def adopt(shop):
    return shop.approve("cluster_adopt")


def release(shop):
    return shop.approve("cluster_adopt", state="released")


def state_of(shop):
    """All but what counts writes."""
    objects = copy.deepcopy(shop.world.objects)
    for item in objects.values():
        del item["metadata"]["resourceVersion"]
    return objects, [copy.deepcopy(computer.disk) for computer in shop.world.computers]


def container(shop, component, name):
    return shop.world.objects[f"{DNS_PODS}/{component}-{name}"]["spec"]["containers"][0]


def refusal(run, *arguments, **options):
    with pytest.raises(MachinistError) as caught:
        run(*arguments, **options)
    return str(caught.value)


@pytest.fixture
def found(new_history):
    shop = theirs(new_history)
    discover(shop)
    return shop


def test_discover_writes_what_a_person_would_and_changes_nothing(found):
    hosts = found.world.hosts
    assert found.declaration == {
        "name": "shop",
        "kubernetes_version": "1.33.4",
        "backend": "ssh",
        "ssh": {"private_key_file": str(found.key_file)},
        "api_endpoint": "10.8.0.1:6443",
        "network": {"cni": "none"},
        "kubeadm": {
            "cluster_configuration": {"apiServer": {"extraArgs": [{"name": "by-hand", "value": "yes"}]}},
            "kube_proxy_configuration": {"mode": "ipvs"},
        },
        "pools": [
            {**pool, "labels": {"rack": "a"}, "hosts": [{"name": n, "address": hosts[n].address} for n in names]}
            for pool, names in (({"name": "control", "role": "control_plane"}, SERVERS), ({"name": "workers"}, WORKERS))
        ],
    }
    assert found.world.log == []


def test_an_adoption_writes_only_marks_and_a_release_takes_all_off(found):
    before = state_of(found)
    assert "Run adopt" in refusal(found.provision)
    assert "teardown or a removal then resets" in refusal(found.call, "cluster_adopt")
    assert found.world.log == []
    adopt(found)
    assert {line.split()[0] for line in changes(found)} == {"PATCH", "adopt"}
    assert [node(found, name)["spec"].get("providerID") for name in ("m1", "w2")] == ["odd:m1", None]
    found.world.log.clear()
    found.world.logins.clear()
    assert not found.provision()["changed"]
    assert len({login.name for login in found.world.logins}) == 1
    assert not adopt(found)["changed"]
    assert all(machine["ok"] for machine in found.call("bootstrap_check")["machines"])
    release(found)
    assert not release(found)["changed"]
    assert state_of(found) == before
    assert not found.world.harm + found.world.restarts


def test_it_grows_is_upgraded_and_keeps_what_was_set_by_hand(found):
    adopt(found)
    found.declaration["pools"] += [
        {"name": "more", "role": "control_plane", "backend": "memory", "count": 2, "cpus": 2},
        {"name": "work", "backend": "memory", "cpus": 2},
    ]
    found.provision()
    joined = [computer.disk for computer in found.world.computers if computer.disk.control_plane]
    assert [disk.flags["kube-apiserver"] for disk in joined] == [{"by-hand": "yes"}] * 5
    found.declaration["kubernetes_version"] = NEW
    found.upgrade()
    found.approve("node_reboot", names=["m1", "w2"])
    del found.pool("control")["hosts"][0]
    found.provision()
    servers = [computer for computer in found.world.computers if computer.disk.control_plane]
    assert [(each.disk.api_server, each.disk.flags["kube-apiserver"]) for each in servers] == [
        (NEW, {"by-hand": "yes"})
    ] * 4
    assert (steps(found), found.world.harm) == ([], [])
    assert "is ours, and no given host" in refusal(release, found)
    found.teardown()
    assert not any(computer.disk.joined for computer in found.world.computers)


def test_an_upgrade_alone_keeps_it_too_and_an_upload_keeps_the_clusters_own_name(found):
    adopt(found)
    found.declaration["kubernetes_version"] = NEW
    found.upgrade()
    assert {found.world.hosts[name].disk.flags["kube-apiserver"].get("by-hand") for name in SERVERS} == {"yes"}
    found.declaration["kubeadm"]["kubelet_configuration"] = {"maxPods": 50}
    found.provision()
    assert found.world.uploaded["clusterName"] == "kubernetes"


def test_the_other_playbooks_work_on_it_and_an_upgrade_keeps_the_encryption(found, tmp_path):
    adopt(found)
    identity = pyrage.x25519.Identity.generate()
    found.declaration["backup"] = {"to": str(tmp_path), "recipients": [str(identity.to_public())]}
    found.declaration["encryption"] = {"enabled": True}
    found.provision()
    found.declaration["kubernetes_version"] = NEW
    for run in (found.upgrade, found.rotate_key, found.renew_certificates):
        assert run()["changed"]
    assert "encryption-provider-config" in found.world.objects[KUBEADM_CONFIG]["data"]["ClusterConfiguration"]
    hang(found, "w2", how="mute")
    assert found.remediate()["changed"]
    found.approve("cluster_backup")
    found.call("cluster_restore", archive="latest", confirm="shop", credentials={"backup_identity": str(identity)})
    assert {machine["state"] for machine in found.call("cluster_info")["machines"]} == {"Ready"}
    assert (steps(found), found.world.harm) == ([], [])


@pytest.mark.parametrize("goal", [adopt, release])
@pytest.mark.parametrize("how", ["before", "after", "lost"])
def test_a_run_that_is_cut_off_is_finished_and_meanwhile_nothing_is_started_or_destroyed(new_history, goal, how):
    for write in range(1, 100):
        shop = theirs(new_history, write, servers=SERVERS[: random.Random(write).choice((1, 3))])
        discover(shop)
        before = state_of(shop)
        if goal is release:
            adopt(shop)
        if shop.attempt(lambda shop=shop: goal(shop), (write, how)) < write:
            break
        shop.wait(120)
        standing = json.loads(shop.world.objects.get(JOURNAL, {}).get("data", {}).get("adoption", "{}")).get("standing")
        if standing != "done":
            nodes, mark = [shop.world.hosts[name] for name in shop.world.hosts if name[0] in "mw"], len(shop.world.log)
            for api_is_down in (False, *[True] * (not all(computer.disk.record for computer in nodes))):
                for computer in nodes:
                    computer.api_server_crashed = api_is_down
                for module in ("cluster_apply", "machine_delete", "node_upgrade"):
                    shop.attempt(lambda shop=shop, module=module: shop.call(module, confirm="shop"))
            assert not [line for line in shop.world.log[mark:] if not line.startswith(("-- ", "failed: "))]
            for computer in nodes:
                computer.api_server_crashed = False
        goal(shop)
        assert not shop.world.harm, shop.story()
        if goal is adopt:
            assert steps(shop) == []
            release(shop)
        shop.world.objects.pop(LEASE, None)
        assert state_of(shop) == before
    assert write > 8


def swap_addresses(shop):
    first, second = shop.pool("workers")["hosts"]
    first["address"], second["address"] = second["address"], first["address"]


def configure(shop, **keys):
    data = shop.world.objects[KUBEADM_CONFIG]["data"]
    data["ClusterConfiguration"] = json.dumps({**json.loads(data["ClusterConfiguration"]), **keys})


MISFITS = {
    "it is the Node w2": swap_addresses,
    "another CA": lambda shop: setattr(shop.world.hosts["w2"].disk, "authority", "theirs"),
    "not made by kubeadm": lambda shop: shop.world.objects.pop(KUBEADM_CONFIG),
    "mixed versions: m2 has 1.32.1": lambda shop: container(shop, "kube-scheduler", "m2").update(image="a:v1.32.1"),
    "members m3 are unhealthy": lambda shop: setattr(shop.world.hosts["m3"], "restarted_at", 1e12),
    "w2 (cluster.x-k8s.io/machine)": lambda shop: patch_node(
        shop.world, "w2", {"metadata": {"annotations": {"cluster.x-k8s.io/machine": "a"}}}
    ),
    "keeps its data elsewhere": lambda shop: container(shop, "etcd", "m1")["command"].append("--data-dir=/restored"),
    "m3 must be declared too": lambda shop: shop.pool("control")["hosts"].pop(),
    "Declare them alone, with join": lambda shop: configure(shop, etcd={"external": {"endpoints": ["https://a"]}}),
    "extraArgs.by-hand yes -> (not set)": lambda shop: shop.declaration["kubeadm"].pop("cluster_configuration"),
    "network.cni none -> builtin": lambda shop: shop.declaration.pop("network"),
    "api_endpoint 10.8.0.1:6443 -> (not set)": lambda shop: shop.declaration.pop("api_endpoint"),
    "w2: labels.rack a -> b": lambda shop: shop.pool("workers").update(labels={"rack": "b"}),
    "w2: kubeadm.kubelet_args.v (not set) -> 2": lambda shop: shop.pool("workers").update(
        kubeadm={"kubelet_args": {"v": 2}}
    ),
    "write taints: []": lambda shop: patch_node(shop.world, "m1", {"spec": {"taints": []}}),
}


@pytest.mark.parametrize("words", MISFITS)
def test_what_cannot_be_adopted_is_refused_by_name(found, words):
    MISFITS[words](found)
    assert words in refusal(found.call, "cluster_adopt", confirm="shop")
    assert found.world.log == []


@pytest.mark.parametrize(
    ("configuration", "words"),
    [({"kubernetesVersion": "v1.30.2"}, "1.30.2 is too old"), ({"networking": {"podSubnet": "fd00::/48"}}, "IPv6")],
)
def test_discover_says_what_adopt_will_refuse(new_history, configuration, words):
    assert words in discover(theirs(new_history, **configuration))["refusals"][0]


def test_a_declaration_may_spell_out_what_kubeadm_does_anyway(found):
    kubeadm = found.declaration["kubeadm"]
    kubeadm["cluster_configuration"]["apiServer"]["extraArgs"] = {"by-hand": "yes", "allow-privileged": True}
    kubeadm["kubelet_configuration"] = {"cgroupDriver": "systemd"}
    found.declaration["registries"] = {"docker.io": {"mirrors": ["https://mirror.test"]}}
    adopt(found)
    assert {action for action, _ in steps(found)} == {
        "configure"
    }  # The mirror was not there, and is not taken as done.


def test_a_host_that_restarts_after_the_proof_gets_no_claim(found):
    after_write(found, f"PATCH {NODES}/w2", lambda: setattr(found.world.hosts["w2"], "boot", 7))
    assert "It has restarted" in refusal(adopt, found)
    assert not found.world.hosts["w2"].disk.record


def test_what_no_declaration_can_say_is_listed_and_lost_only_with_confirmation(new_history):
    shop = theirs(new_history)
    container(shop, "kube-apiserver", "m2")["command"] += ["--v", "4"]
    lost = "kube-apiserver's flag v, which differs between control planes"
    assert discover(shop)["unexpressed"] == [f"The first upgrade would lose on m2: {lost}."]
    assert lost in " ".join(adopt(shop)["summary"])
    shop.declaration["kubernetes_version"] = NEW
    assert lost in refusal(shop.call, "node_upgrade")
    shop.upgrade()
    shop.declaration["kubernetes_version"] = "1.34.4"
    shop.call("node_upgrade")


@pytest.mark.parametrize("foreign", ["runtime", "unit"])
def test_a_foreign_runtime_or_unit_is_rebooted_and_removed_but_not_upgraded(new_history, foreign):
    shop = theirs(new_history)
    computer = shop.world.hosts["w2"]
    computer.runtime, computer.disk.stock_unit = "cri-o" if foreign == "runtime" else "containerd", foreign != "unit"
    shop.wait()
    discover(shop)
    assert "w2 can be drained, rebooted and removed" in " ".join(adopt(shop)["summary"])
    shop.approve("node_reboot", names=["w2"])
    shop.declaration["kubernetes_version"] = NEW
    assert "w2 cannot be upgraded" in refusal(shop.upgrade)
    shop.declaration["pools"].pop()
    shop.provision()
    assert (computer.disk.joined, shop.world.harm) == (False, [])


def test_without_an_endpoint_the_control_plane_stays_as_it_is(new_history):
    shop = theirs(new_history, servers=["m1"], controlPlaneEndpoint="")
    assert "No control plane can be added" in discover(shop)["limits"][0]
    adopt(shop)
    assert steps(shop) == []
    shop.declaration["pools"].append({"name": "more", "role": "control_plane", "backend": "memory", "cpus": 2})
    assert "no controlPlaneEndpoint" in refusal(shop.provision)


def test_the_control_plane_that_the_endpoint_leads_to_stays_until_it_leads_elsewhere(new_history):
    shop = theirs(new_history)
    public = shop.world.objects[takeover.CLUSTER_INFO]["data"]
    public["kubeconfig"] = public["kubeconfig"].replace(takeover.FRONT, shop.world.hosts["m2"].address)
    discover(shop)
    adopt(shop)
    assert "leads there alone" in refusal(shop.approve, "node_remove", names=["m2"])
    public["kubeconfig"] = public["kubeconfig"].replace(shop.world.hosts["m2"].address, takeover.FRONT)
    shop.declaration["api_endpoint"] = takeover.FRONT
    adopt(shop)
    shop.approve("node_remove", names=["m2"])


def test_new_workers_need_the_proxy_that_the_old_ones_have_and_tokens(new_history):
    shop = theirs(new_history)
    shop.world.objects[f"{CONFIG_MAPS}/kube-proxy"]["data"]["kubeconfig.conf"] = "server: https://127.0.0.1:6443"
    anonymous = shop.world.objects.pop(takeover.ANONYMOUS)
    texts = {"/etc/kubernetes/manifests/nginx-proxy.yml": "kind: Pod\n"}
    texts["/etc/nginx/nginx.conf"] = f"server {shop.world.hosts['m1'].address}:6443;\n"
    for name in WORKERS:
        shop.world.hosts[name].disk.texts = texts
    discover(shop)
    adopt(shop)
    assert steps(shop) == []
    assert "know another control plane" in refusal(shop.approve, "node_remove", names=["m1"])
    shop.declaration["pools"].append({"name": "work", "backend": "memory", "cpus": 2})
    assert "cannot be read anonymously" in refusal(shop.provision)
    replacing = {"rollout": {"strategy": "replace"}, "kubeadm": {"kubelet_args": {"v": "2"}}}
    pools, shop.declaration["pools"] = (
        shop.declaration["pools"],
        [shop.pool("control"), shop.pool("workers") | replacing],
    )
    assert "cannot be read anonymously" in refusal(shop.provision)
    shop.declaration["pools"], shop.world.objects[takeover.ANONYMOUS] = pools, anonymous
    adopt(shop)
    files = shop.declaration.pop("files")
    assert "would reach no Service" in refusal(shop.provision)
    shop.declaration["files"] = files
    shop.provision()
    assert shop.world.vms["shop-work-0"].disk.files == texts


def test_a_node_that_registers_anew_is_ours_again_and_one_that_was_left_out_can_follow(found):
    last = found.pool("workers")["hosts"].pop()
    assert adopt(found)["warnings"] == ["w2 is not declared, and stays as it is."]
    found.pool("workers")["hosts"].append(last)
    adopt(found)
    item = node(found, "w2")
    item["metadata"] |= {"labels": {}, "annotations": {}}
    found.world.log.clear()
    found.provision()
    assert {line.split()[0] for line in changes(found)} <= {"PATCH", "POST", "DELETE"}
    assert (steps(found), "providerID" in node(found, "w2")["spec"]) == ([], False)


def test_a_cluster_of_our_own_is_neither_adopted_nor_released(shop):
    shop.declaration["pools"] = [{"name": "cp", "role": "control_plane", "backend": "ssh", "hosts": []}]
    shop.pool("cp")["hosts"].append({"name": "shop-cp-0", "address": shop.world.vms["shop-cp-0"].address})
    shop.declaration["backend"] = "ssh"
    assert "already ours" in refusal(adopt, shop)
    assert "cannot do without our marks" in refusal(release, shop)
