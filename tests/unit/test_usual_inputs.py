"""Declarations and credentials as people write them."""

import base64
import subprocess

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import kube_vip_manifest
from ansible_collections.machinist.k8s.plugins.module_utils._host.setup_scripts import SetupItem, setup_script
from ansible_collections.machinist.k8s.plugins.module_utils._kube.kubeconfig import read_context
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import parse_credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import KubeVip
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec
from ansible_collections.machinist.k8s.plugins.module_utils._observe.inputs import parse_cluster
from ansible_collections.machinist.k8s.plugins.module_utils._operations.first_boot import user_data

from tests.lab.modules import succeed
from tests.unit.test_declaration import CP, HOSTS, WORK, declared, parse, refusal
from tests.unit.test_hosts_from import resolved

TEXT = 'name: shop\nkubernetes_version: "1.34.3"\npools:\n- {name: cp, role: control_plane, %s}\n'
KUBECONFIG = (
    "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\nclusters: [{name: a, cluster: {server: s}}]"
)


@pytest.mark.parametrize(("text", "seconds"), [("5m0s", 300), ("1h30m", 5400), ("1.5h", 5400), ("500ms", 1), ("7", 7)])
def test_durations_as_kubernetes_prints_them(text, seconds):
    assert parse({"health.unready_after": text}).health.unready_after == seconds


@pytest.mark.parametrize(
    ("changes", "field", "advice"),
    [
        ({CP + "taints": ["a:NoSchedule-"]}, "pools[0].taints[0]", "taints: []"),
        ({CP + "taints": [{"key": "a", "effect": "NoSchedule-"}]}, "pools[0].taints[0]", "taints: []"),
        ({**HOSTS, WORK + "hosts": ["a_b.example"]}, "pools[1].hosts[0].name", "the full one in address"),
        ({WORK + "cloud_init": "#!/bin/sh\necho a: b"}, "pools[1].cloud_init", "user_data"),
        ({"kubernetes_version": "1.36.0"}, "kubernetes_version", "needs etcd 3.6"),
        ({WORK + "count": 240}, "pools[1].count", "240 machines on qemu"),
    ],
)
def test_a_refusal_names_the_way_out(changes, field, advice):
    error = refusal(declared(changes))
    assert (error.field, advice in str(error)) == (field, True)


def test_all_errors_come_at_once():
    def fields(changes):
        return [line.partition(":")[0] for line in str(refusal(declared(changes))).splitlines()]

    wrong = {"nmae": 1, "ssh.port": "x", CP + "cpus": "x", CP + "labels": {"a b": 1, "c": "d e"}, WORK + "memory": 1}
    assert fields(wrong) == [
        "nmae",
        "ssh.port",
        "pools[0].cpus",
        "pools[0].labels.a b",
        "pools[0].labels.c",
        "pools[1].memory",
    ]
    across = {"network.pod_cidr": "10.96.0.0/16", CP + "cpus": 1, WORK + "user_data": "x"}
    assert fields(across) == ["network.pod_cidr", "pools[0].cpus", "pools[1].user_data"]
    assert fields({WORK + "taints": ["a b"] * 50})[20:] == ["And 30 more."]


def users(cloud_init):
    pool = parse({WORK + "cloud_init": cloud_init}).pools[1]
    return yaml.safe_load(user_data(MachineSpec("one", pool), "ops", ["ours"]))["users"]


def test_the_images_user_stays_for_a_cloud_config_without_users():
    assert users({})[1:] == users({"users": []})[1:] == []
    assert (
        users({"ssh_authorized_keys": ["theirs"]})[1:]
        == users("\ufeff#cloud-config\r\nlocale: C\r\n")[1:]
        == ["default"]
    )


def test_an_entry_for_our_user_joins_ours():
    account, other = users(
        {"users": [{"name": "ops", "ssh-authorized-keys": "theirs", "groups": "a", "sudo": False}, "b"]}
    )
    assert (account["ssh_authorized_keys"], account["groups"], other) == (["theirs", "ours"], "a", "b")
    assert "NOPASSWD" in account["sudo"]


@pytest.mark.parametrize("typed", ["a: 010", "a: 12:30", "a: 1_000", "a: 0x1F", "a: off", "on: a"])
def test_what_yaml_would_change_in_a_text_must_be_quoted(typed):
    assert "Put it in quotes" in str(refusal(TEXT % f"labels: {{{typed}}}"))
    assert parse_cluster(TEXT % "labels: {a: 10, b: true}", REGISTRY).pools[0].labels == {"a": "10", "b": "true"}


def test_a_text_with_hosts_from_is_read_like_any_other():
    text = TEXT % "backend: ssh, hosts_from: rack, hooks: {host: {after: !unsafe '${#PATH}'}}"
    assert REGISTRY.parse(resolved({"a": {}}, text)["cluster"]).pools[0].hooks["host"].after == "${#PATH}"
    for more, message in (("pools: []", "pools is repeated"), ("---\nname: b", "several YAML documents")):
        with pytest.raises(InvalidInput, match=message):
            resolved({"a": {}}, text + more)


def test_a_password_loses_its_final_newline_and_is_no_number():
    given = parse_credentials({"sudo_password": " a\r\n"}, {"MACHINIST_PROXY_LOGIN": "jo:b\n"})
    assert (given.sudo_password, given.proxy_login) == (" a", "jo:b")
    with pytest.raises(InvalidInput, match=r"credentials\.ssh_password: must be text"):
        parse_credentials({"ssh_password": 342391}, {})


@pytest.mark.parametrize(
    "read",
    [
        lambda: parse({"packages.repository": "https://S3cret@repo.example/k8s"}),
        lambda: parse({"proxy.http": "http://jo:a S3cret@proxy.example"}),
        lambda: parse_credentials({"ssh_password:S3cret": None}, {}),
        lambda: parse_credentials({"S3cret": None}, {}),
        lambda: parse_credentials({"hosts": {"a": {"sudo_password:S3cret": None}}}, {}),
        lambda: parse_credentials({"registry_passwords": {"a.example:S3cret": ["x"]}}, {}),
        lambda: parse_credentials({"registry_passwords": {"S3cret:12345": None}}, {}),
        lambda: parse_credentials({"hosts": {"a:S3cret": {"ssh_password": 1}}}, {}),
        lambda: parse_credentials({"hosts": {"S3cret": "x"}, "backend": "S3cret"}, {}),
        lambda: read_context("users: [{name: a, user: {token: !S3cret }}]", None, "kubeconfig"),
    ],
    ids=range(10),
)
def test_no_refusal_repeats_a_secret(read):
    with pytest.raises(InvalidInput) as caught:
        read()
    assert "S3cret" not in str(caught.value)


def test_a_kubeconfig_in_base64_or_with_a_colon_in_its_path(tmp_path):
    (file := tmp_path / "arn:aws:eks").write_text(KUBECONFIG)
    for given in (
        str(file),
        base64.b64encode(file.read_bytes()).decode(),
        base64.encodebytes(file.read_bytes()).decode(),
    ):
        assert read_context(given, None, "kubeconfig").cluster == {"server": "s"}


@pytest.mark.parametrize(("tag", "name"), [("", "vip_subnet"), ("v0.9.0", "vip_subnet"), ("v0.8.9", "vip_cidr")])
def test_kube_vip_gets_the_prefix_by_the_name_that_its_version_has(tag, name):
    vip = KubeVip(address="192.0.2.1", **({"image": f"a.example:5000/kube-vip:{tag}"} if tag else {}))
    (container,) = yaml.safe_load(kube_vip_manifest(vip, "eth0", "/admin.conf"))["spec"]["containers"]
    assert [variable["name"] for variable in container["env"] if variable.get("value") == "32"] == [name]


def test_the_merged_user_data_is_shown_without_its_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    theirs = {
        "packages": ["htop"],
        "chpasswd": {"users": [{"name": "ann", "password": "S3cret"}]},
        "users": [{"name": "ann", "plain_text_passwd": "S3cret", "lock_passwd": False}],
        "ssh_keys": {"ed25519_private": "S3cret"},
        "rh_subscription": {"activation-key": "S3cret"},
        "write_files": [{"path": "/etc/app", "content": "S3cret"}],
        "runcmd": [
            "touch /ready",
            ["login", "--token", "S3cret"],
            "curl -u a:S3cret x",
            "git clone https://S3cret@x/y",
        ],
    }
    pools = [{"name": "cp", "role": "control_plane", "cloud_init": theirs}]
    pools += [
        {"name": "work", "bootstrap": "cloud_init"},
        {"name": "own", "bootstrap": "none", "user_data": "#!S3cret"},
    ]
    result = succeed(
        "machine_info", cluster={"name": "shop", "kubernetes_version": "1.34.3", "pools": pools}, user_data=True
    )
    assert "S3cret" not in str(result)
    shown = yaml.safe_load(result["user_data"]["cp"])
    assert [user["name"] for user in shown["users"]] == ["machinist", "ann"]
    assert shown["users"][0]["sudo"] == "ALL=(ALL) NOPASSWD:ALL"
    assert (shown["packages"], shown["runcmd"][0], shown["write_files"][0]["path"]) == (
        ["htop"],
        "touch /ready",
        "/etc/app",
    )
    assert yaml.safe_load(result["user_data"]["work"])["write_files"][0]["content"] == "********"
    assert list(tmp_path.iterdir()) == []


def test_a_pool_adds_variables_for_setup_scripts_and_they_stay_text():
    scripts = {"file": "setup.yml", "variables": {"SITE": "north", "DEBUG": False}}
    pool = {"name": "cp", "role": "control_plane", "scripts": {"variables": {"SITE": "a'b $(c)\n"}}}
    top = {"name": "shop", "kubernetes_version": "1.34.3", "bootstrap": "scripts", "scripts": scripts, "pools": [pool]}
    cluster, item = REGISTRY.parse(top), SetupItem(index=0, startup='printf %s "$SITE$DEBUG"')
    script = setup_script("startup", item, cluster=cluster, spec=MachineSpec("one", cluster.pools[0]), address="")
    assert subprocess.check_output(["bash", "-c", script.variables["PROGRAM"]], text=True) == "a'b $(c)\nfalse"
    scripts["variables"]["TOKEN"] = "mine"
    with pytest.raises(InvalidInput, match=r"scripts\.variables\.TOKEN: is set by us"):
        REGISTRY.parse(top)


def test_a_long_text_that_is_nearly_a_duration_is_refused():
    kubeadm = {"kubelet_configuration": {"syncFrequency": "11s" * 500 + "x"}}
    with pytest.raises(InvalidInput, match="is not a duration"):
        REGISTRY.parse({"name": "shop", "kubeadm": kubeadm, "pools": []})
