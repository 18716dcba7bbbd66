"""Hosts join somebody else's cluster and leave it again: real sshd and kube-apiserver, a stand-in for kubeadm."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base import progress
from ansible_collections.machinist.k8s.plugins.module_utils._base.call import ModuleCall
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._commands.cluster_apply import cluster_apply
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of

from tests.lab.apiserver import ApiServer
from tests.lab.joinable import SYSTEM, Joinable
from tests.lab.kubelet import Kubelet, set_readiness
from tests.lab.modules import call, fail, succeed
from tests.lab.sshd import FAKES

RECORD = "/var/lib/machinist/machine.json"


@pytest.fixture
def world(apiserver, tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Joinable(apiserver, tmp_path) as joinable:
        yield joinable


def taints_of(node):
    return sorted(f"{taint['key']}:{taint['effect']}" for taint in node["spec"].get("taints", ()))


def add_pod(world, short):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "uid": "owner", "controller": True}
    name = world.host(short).name
    spec = {"nodeName": name, "containers": [{"name": "app", "image": "app"}]}
    metadata = {"name": name, "ownerReferences": [owner]}
    world.client.create("/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": spec})
    return f"/api/v1/namespaces/default/pods/{name}"


def test_hosts_join_and_a_second_run_changes_nothing_and_logs_in_nowhere(world):
    declaration = world.declaration("a", "b")
    planned = succeed("node_bootstrap", cluster=declaration, check=True)
    assert [step["action"] for step in planned["steps"]] == ["join", "join"]
    assert not world.host("a").path(RECORD).exists()

    world.provision(declaration)
    for short, address in (("a", "192.0.2.1"), ("b", "192.0.2.2")):
        node = world.node(short)
        assert node["spec"]["providerID"] == f"ssh://{world.name}-{short}"
        assert node["status"]["addresses"] == [{"type": "InternalIP", "address": address}]
        assert world.events(short) == ["Created"]
    assert (world.tokens(), world.lease()) == ([], None)

    logins = [host.logins() for host in world.hosts.values()]
    assert succeed("cluster_plan", cluster=declaration)["steps"] == []
    for module in ("machine_create", "node_bootstrap", "node_upgrade", "node_remove", "provider_id"):
        assert not succeed(module, cluster=declaration)["changed"], module
    assert [host.logins() for host in world.hosts.values()] == logins

    checked = succeed("bootstrap_check", cluster=declaration)["machines"]
    assert [(one["kubeadm"], one["node_ready"], one["provider_id"]) for one in checked] == [(True, True, True)] * 2
    set_readiness(world.client, world.host("b").name, "False")
    assert f"{world.name}-b fails the check node_ready" in fail("bootstrap_check", cluster=declaration)


def test_labels_and_taints_follow_the_pool_and_those_of_others_stay(world):
    labels = {"tier": "web", "old": "yes", "node-role.kubernetes.io/web": ""}
    world.provision(world.declaration("a", pool={"labels": labels, "taints": ["old:NoSchedule"]}))
    node = world.node("a")
    assert labels.items() <= node["metadata"]["labels"].items()
    assert taints_of(node) == ["old:NoSchedule"]
    taints = [*node["spec"]["taints"], {"key": "theirs", "effect": "NoSchedule"}]
    theirs = {"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": taints}}
    world.client.patch(f"/api/v1/nodes/{world.host('a').name}", theirs)
    logins = world.host("a").logins()

    changed = world.declaration("a", pool={"labels": {"tier": "db"}, "taints": ["new=1:NoExecute"]})
    assert succeed("node_bootstrap", cluster=changed)["changed"]

    labels = world.node("a")["metadata"]["labels"]
    assert [labels.get(key) for key in ("tier", "theirs", "old")] == ["db", "1", None]
    assert taints_of(world.node("a")) == ["new:NoExecute", "theirs:NoSchedule"]
    assert world.host("a").logins() == logins
    assert "Updated" in world.events("a")


def test_a_long_phase_shows_the_last_line_of_its_log_without_secrets(world, monkeypatch):
    monkeypatch.setattr(progress, "REMINDER_SECONDS", 0.1)
    host, lines = world.host("a"), []
    waits = "echo one; echo 'pulling with hunter2'; timeout 60 sh -c 'until test -e /run/lab/seen; do sleep 0.1; done'"

    def watch(line):
        lines.append(line)
        if "pulling" in line:
            host.write("/run/lab/seen", "")

    options = {"cluster": world.declaration("a", hooks={"kubeadm": {"before": waits}}), "credentials": {}}
    cluster_apply(ModuleCall({**options, "forget": [], "inventory": False}, progress=Progress(watch, ["hunter2"])))
    assert any(line.endswith("phase kubeadm is still running: pulling with ********") for line in lines)


def test_hooks_run_around_their_phase_and_a_skipped_phase_does_not_run(world):
    hooks = {
        "cloud_init": {"after": "echo first >> /run/lab/order"},
        "kubeadm": {
            "before": "[ ! -e /etc/kubernetes/kubelet.conf ]; echo before >> /run/lab/order",
            "after": "[ -e /etc/kubernetes/kubelet.conf ]; echo after >> /run/lab/order",
        },
    }
    declaration = world.declaration("a", hooks=hooks)
    world.provision(declaration)

    assert world.host("a").read("/run/lab/order").split() == ["first", "before", "after"]
    assert [world.calls("a", program) for program in ("modprobe", "swapoff", "apt-get")] == [[], [], []]
    (machine,) = succeed("machine_info", cluster=declaration)["machines"]
    skipped = {condition["type"] for condition in machine["conditions"] if condition["reason"] == "Skip"}
    assert skipped == {"host", "packages", "runtime"}


def test_a_failed_kubeadm_shows_its_log_spares_its_sibling_and_is_finished_by_the_next_run(world):
    declaration = world.declaration("a", "b")
    world.fail_kubeadm("a", "[ERROR Port-10250]: Port 10250 is in use")
    succeed("machine_create", cluster=declaration)

    message = fail("node_bootstrap", cluster=declaration)

    assert all(part in message for part in (f"{world.name}-a", "kubeadm", "Port 10250 is in use"))
    assert len(world.calls("a", "kubeadm")) == 1
    assert (world.events("a"), world.events("b")) == (["FailedCreate"], ["Created"])
    assert (world.tokens(), world.lease()) == ([], None)
    assert "Port 10250 is in use" in fail("bootstrap_check", cluster=declaration, timeout=600)

    world.fail_kubeadm("a", None)
    assert list(succeed("node_bootstrap", cluster=declaration)["timings"]) == [f"{world.name}-a"]
    assert [arguments.split()[0] for arguments in world.calls("a", "kubeadm")] == ["join", "reset", "join"]
    succeed("bootstrap_check", cluster=declaration)


def test_ssh_keys_are_added_and_removed_but_never_the_one_in_use(world, tmp_path):
    declaration, host = world.declaration("a"), world.host("a")
    world.provision(declaration)
    ensure_key(tmp_path / "other")
    key, before = public_key_of(tmp_path / "other"), host.read("/root/.ssh/authorized_keys")

    for state, content in (("present", f"{before}{key}\n"), ("absent", before)):
        runs = [succeed("machine_ssh_keys", cluster=declaration, public_keys=[key], state=state) for _ in range(2)]
        assert [run["changed"] for run in runs] == [True, False]
        assert host.read("/root/.ssh/authorized_keys") == content
    own = [public_key_of(host.key_file)]
    assert fail("machine_ssh_keys", cluster=declaration, public_keys=own, state="absent").startswith("public_keys: ")


def test_a_host_that_leaves_the_list_is_drained_and_reset(world, apiserver):
    world.provision(world.declaration("a", "b"))
    with Kubelet(apiserver, world.host("b").name):
        pod = add_pod(world, "b")
        assert succeed("node_remove", cluster=world.declaration("a"))["removed"] == [f"{world.name}-b"]

    assert (world.client.get(pod), world.node("b")) == (None, None)
    assert world.calls("b", "kubeadm")[-1].startswith("reset")
    assert not world.host("b").path(RECORD).exists()
    assert not world.host("b").path("/etc/kubernetes/kubelet.conf").exists()
    assert "Deleted" in world.events("b")
    assert world.node("a")


def test_a_kubeconfig_of_another_cluster_resets_no_host(world, tmp_path):
    declaration = world.declaration("a")
    world.provision(declaration)
    with ApiServer(tmp_path / "other") as other, Joinable(other, tmp_path):
        misled = {**declaration, "join": {"kubeconfig": str(other.kubeconfig)}}
        for module in ("machine_delete", "cluster_apply"):
            assert "leads to another cluster than" in fail(module, cluster=misled, confirm=world.name)
    assert world.host("a").path(RECORD).exists()


def test_provider_id_fails_for_a_host_that_it_cannot_give_one(world):
    options = {"cluster": world.declaration("a"), "names": [world.host("a").name]}
    assert "There is no provider ID" in fail("provider_id", **options)
    succeed("machine_create", **options)
    assert "has no Node of ours" in fail("provider_id", **options)


def test_of_several_keys_in_the_agent_any_but_the_last_that_works_can_be_removed(world, tmp_path, agent):
    declaration, host = world.declaration("a"), world.host("a")
    del declaration["ssh"]["private_key_file"]
    keys = [agent(file) for file in (host.key_file, tmp_path / "second", tmp_path / "third")]
    succeed("machine_create", cluster=declaration)
    succeed("machine_ssh_keys", cluster=declaration, public_keys=keys[1:2])
    assert succeed("machine_ssh_keys", cluster=declaration, public_keys=keys[:1], state="absent")["changed"]
    assert "the last key" in fail("machine_ssh_keys", cluster=declaration, public_keys=keys[1:2], state="absent")


def test_teardown_leaves_the_rest_of_the_cluster_alone(world):
    declaration, theirs = world.declaration("a"), f"{world.name}-theirs"
    set_readiness(world.client, theirs, "True")
    token = {"metadata": {"name": f"bootstrap-token-{world.name[1:]}"}, "type": "bootstrap.kubernetes.io/token"}
    world.client.create(f"{SYSTEM}/secrets", token)
    paths = [f"/api/v1/nodes/{theirs}", f"{SYSTEM}/secrets/{token['metadata']['name']}", f"{SYSTEM}/configmaps"]

    def others():
        return [(found := world.client.get(path)).get("items", found) for path in paths]

    before = others()
    world.provision(declaration)
    assert fail("machine_delete", cluster=declaration).startswith("confirm: ")

    assert succeed("machine_delete", cluster=declaration, confirm=world.name)["deleted"] == [f"{world.name}-a"]

    assert (world.node("a"), world.tokens(), world.lease()) == (None, [], None)
    assert not world.host("a").path(RECORD).exists()
    assert others() == before
    assert not succeed("machine_delete", cluster=declaration, confirm=world.name)["changed"]
    world.client.delete(paths[0])


def test_a_second_run_names_the_holder_of_the_lease(world):
    declaration = world.declaration("a", timeouts={"lease": 0})
    first = succeed("cluster_plan", cluster=declaration, begin=True)["run_id"]

    second = call("machine_create", cluster=declaration)

    assert f"held by run {first} of " in second["msg"]
    assert not second["changed"]
    assert not world.host("a").path(RECORD).exists()
    succeed("cluster_lease", cluster=declaration, run_id=first)
    assert succeed("machine_create", cluster=declaration)["changed"]


@pytest.mark.parametrize("end_run", [False, True])
def test_the_lease_outlives_a_bootstrap_unless_that_ends_the_run(world, end_run):
    declaration = world.declaration("a")
    run_id = succeed("cluster_plan", cluster=declaration, begin=True)["run_id"]

    succeed("node_bootstrap", cluster=declaration, create=[world.host("a").name], run_id=run_id, end_run=end_run)

    was_still_held = succeed("cluster_lease", cluster=declaration, run_id=run_id)["changed"]
    assert was_still_held is not end_run


def test_setup_scripts_start_upgrade_and_shut_down_a_node(world, tmp_path):
    note = 'echo "{} $KUBELET_VERSION $MACHINE" >> /run/lab/order\n'.format
    join = 'kubeadm join "$MASTER" --token "$TOKEN" --discovery-token-ca-cert-hash "$CA_CERT_HASH"'
    scripts = {
        "startupScript": note("startup") + join,
        "upgradeScript": note("upgrade") + 'kubeadm upgrade node "$KUBELET_VERSION"',
        "shutdownScript": note("shutdown"),
    }
    items = [
        {"machineParams": {"roles": ["Node"], "versions": {"kubelet": version}}, "metadata": scripts}
        for version in ("1.33.4", "1.34.3")
    ]
    (tmp_path / "setup.yml").write_text(json.dumps({"items": items}))
    pool = {"bootstrap": "scripts", "scripts": {"file": str(tmp_path / "setup.yml")}, "labels": {"tier": "web"}}
    old, new = (world.declaration("a", pool={**pool, "kubernetes_version": one}) for one in ("1.33.4", "1.34.3"))
    world.kubelet_version, name = "1.33.4", world.host("a").name

    world.provision(old)
    assert world.node("a")["metadata"]["labels"]["tier"] == "web"
    assert world.node("a")["spec"]["providerID"] == f"ssh://{name}"
    assert succeed("cluster_plan", cluster=old)["steps"] == []
    assert succeed("node_upgrade", cluster=new)["upgraded"] == [name]
    assert not world.node("a")["spec"].get("unschedulable")
    assert succeed("cluster_plan", cluster=new)["steps"] == []
    succeed("machine_delete", cluster=new, confirm=world.name)

    ran = ("startup 1.33.4", "upgrade 1.34.3", "shutdown 1.34.3")
    assert world.host("a").read("/run/lab/order").splitlines() == [f"{step} default/{name}" for step in ran]
    assert world.node("a") is None


def test_a_token_on_request_works_is_kept_and_is_in_no_result(world, tmp_path):
    declaration, path = world.declaration("a"), tmp_path / "join.json"
    asking = {"cluster": declaration, "path": str(path)}
    assert succeed("join_token", check=True, **asking)["changed"]
    assert not path.exists()
    result = succeed("join_token", diff=True, **asking)
    first = json.loads(path.read_text())
    assert first["token"][7:] not in str(result)
    assert path.stat().st_mode & 0o777 == 0o600
    world.provision(declaration)
    assert not succeed("join_token", **asking)["changed"]
    world.host("b").run(f"PATH={FAKES}:$PATH; {first['command']}")
    assert world.node("b")

    assert succeed("join_token", ttl="24h", **asking)["changed"]
    second = json.loads(path.read_text())
    assert world.client.get(f"{SYSTEM}/secrets/bootstrap-token-{first['token'][:6]}") is None
    assert [succeed("join_token", state="absent", **asking)["changed"] for _ in range(2)] == [True, False]
    assert (path.exists(), world.client.get(f"{SYSTEM}/secrets/bootstrap-token-{second['token'][:6]}")) == (False, None)
    path.write_text("mine")
    assert "not a file that join_token wrote" in fail("join_token", state="absent", **asking)


def test_a_name_with_dots_is_a_nodes_name_and_a_cloud_controller_gets_to_give_the_id(world):
    declaration = world.declaration("a.shop.example", cloud_provider="external")
    (warning,) = world.provision(declaration)["warnings"]
    assert warning.endswith("pod traffic and DNS were not checked: the pod network is its owner's.")
    assert "providerID" not in world.node("a.shop.example")["spec"]
    assert world.events("a.shop.example") == ["Created"]
    assert succeed("cluster_plan", cluster=declaration)["steps"] == []
    succeed("machine_delete", cluster=declaration, confirm=world.name)
    assert world.node("a.shop.example") is None
