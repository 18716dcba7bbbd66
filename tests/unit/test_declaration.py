"""What users write: spellings, inheritance, refusals that name their field, limits, and junk."""

import copy
import dataclasses
import json
import os
import random
import re
from pathlib import Path

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._model import fields
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import parse_credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.digest import digest
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec, PoolSpec
from ansible_collections.machinist.k8s.plugins.module_utils._observe.inputs import load, parse_cluster

from tests.lab.modules import fail, succeed

GONE = object()
EXAMPLES = Path(__file__).parents[2] / "examples"
BASE = {
    "name": "shop",
    "kubernetes_version": "1.34.3",
    "pools": [{"name": "cp", "role": "control_plane"}, {"name": "work", "count": 3, "memory": "4GiB"}],
}
CP, WORK = "pools.0.", "pools.1."
MACHINES = {"bootstrap": "none"}
JOIN = {"join": {"kubeconfig": "theirs.yaml"}, CP + "role": "worker"}
HOSTS = {WORK + "backend": "ssh", WORK + "count": GONE, WORK + "memory": GONE}
SCRIPTS = {WORK + "bootstrap": "scripts", WORK + "scripts.file": "setup.yml"}
CP_SCRIPTS = {CP + "bootstrap": "scripts", CP + "scripts.file": "setup.yml"}
HOOK = {"before": "true"}


def declared(changes):
    """BASE with values set or GONE, each at a path with dots."""
    declaration = copy.deepcopy(BASE)
    for path, value in changes.items():
        *parents, last = path.split(".")
        place = declaration
        for key in parents:
            place = place[int(key)] if isinstance(place, list) else place.setdefault(key, {})
        if value is GONE:
            place.pop(last, None)
        else:
            place[last] = copy.copy(value)
    return declaration


def parse(changes):
    return parse_cluster(declared(changes), REGISTRY)


def refusal(declaration):
    with pytest.raises(InvalidInput) as caught:
        parse_cluster(declaration, REGISTRY)
    return caught.value


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.fixture
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return tmp_path


def plan_digest(declaration):
    return succeed("cluster_plan", cluster=declaration)["digest"]


@pytest.mark.parametrize(
    ("changes", "start", "part"),
    [
        ({"pols": []}, "pols", "Did you mean 'pools'?"),
        ({WORK + "Memory": "1G"}, "pools[1].Memory", "Did you mean 'memory'?"),
        ({"backend": "kubvirt"}, "backend", "Did you mean 'kubevirt'?"),
        ({WORK + "backend": "cloud"}, "pools[1].backend", "Use one of"),
        ({**HOSTS, WORK + "hosts": ["a", "a"]}, "pools[1].hosts", "two machines are named a"),
        ({**HOSTS, WORK + "hosts": ["shop-cp-0"]}, "pools[1].hosts", "also a name of pool cp"),
        ({"name": "Shop_1"}, "name", "DNS label"),
        ({WORK + "count": -1}, "pools[1].count", "from 0 to 5000"),
        ({WORK + "count": 5001}, "pools[1].count", "from 0 to 5000"),
        ({WORK + "count": 5000}, "pools", "5001 machines"),
        ({"kubernetes_version": 1.30}, "kubernetes_version", "the number 1.3"),
        ({"network.pod_cidr": "10.96.0.0/16"}, "network.pod_cidr", "overlaps network.service_cidr"),
    ],
)
def test_common_mistakes_are_refused_by_name_before_any_change(changes, start, part, data_folder):
    message = fail("machine_create", cluster=declared(changes))
    assert message.startswith(f"{start}: ")
    assert part in message
    assert list(data_folder.iterdir()) == []


SPELLINGS = {
    WORK + "memory": ["4GiB", "4G", "4Gi", "4 GB", "4g", "4096MiB", "4.0 GiB", " 4\u00a0GB "],
    "kubernetes_version": ["1.34.3", "v1.34.3", "V1.34.3 "],
    WORK + "count": [3, "3", 3.0, " 3\n"],
    CP + "role": ["control_plane", "control-plane", "Control Plane", "controlplane"],
    WORK + "role": [GONE, "worker", "WORKER", None, ""],
    "backend": [GONE, "qemu", "QEMU "],
    WORK + "taints": [["a=b:NoSchedule"], "a=b", [{"key": "a", "value": "b", "effect": "noschedule"}]],
    WORK + "labels": [{"a": "1", "b": "true", "c": ""}, {"c": None, "b": True, "a": 1}],
    "hooks": [{"cloud_init": {"after": "a\nb\n"}}, {"cloud-init": {"after": "\ufeffa\r\nb\r\n"}, "host": None}],
    "network": [GONE, None, {}, {"kube_proxy": "yes", "pod_cidr": "10.244.0.0/16"}],
    "scripts": [GONE, None, {"file": ""}],
    "proxy": [GONE, {}, {"http": None}],
    "timeouts.boot": [600, "600", "10m", "10 M"],
    "api_endpoint": ["api.example", "https://API.example:6443/"],
    WORK + "skip_phases": [["host", "trust"], ["trust", "Host", "host"]],
}


@pytest.mark.parametrize("path", SPELLINGS)
def test_ordinary_spellings_give_one_plan(path, data_folder):
    assert len({plan_digest(declared({path: spelling})) for spelling in SPELLINGS[path]}) == 1


def test_other_meanings_give_other_plans(data_folder):
    changes = [{}, {WORK + "memory": "8G"}, {WORK + "count": 2}, {"kubernetes_version": "1.34.2"}]
    changes += [{WORK + "labels.a": "b"}, {"hooks.host": HOOK}, {WORK + "cloud_init.a": 1}, {"qemu.internet": True}]
    assert len({plan_digest(declared(change)) for change in changes}) == len(changes)


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return [shuffled(item, chance) for item in value] if isinstance(value, list) else value


def test_neither_key_order_nor_spelling_nor_being_text_changes_a_digest(data_folder):
    chance, specs, plans = random.Random(1), set(), set()
    for form in (lambda same: same, json.dumps, lambda one: yaml.dump({"machinist_cluster": one}, sort_keys=False)) * 8:
        spelled = declared({path: chance.choice(spellings) for path, spellings in SPELLINGS.items()})
        declaration = form(shuffled(spelled, chance))
        specs.add(digest(parse_cluster(declaration, REGISTRY)))
        plans.add(plan_digest(declaration))
    assert (len(specs), len(plans)) == (1, 1)


def test_sections_merge_from_cluster_to_pool_to_host():
    hosts = ["b", {"name": "a", "address": "a.example", "ssh": {"port": 3}}]
    cluster = parse(
        {
            **HOSTS,
            "ssh": {"user": "all", "port": 1},
            "qemu": {"internet": True},
            CP + "qemu": {"stop_timeout": 5},
            WORK + "ssh": {"port": 2, "user": ""},
            WORK + "hosts": hosts,
        }
    )
    control, work = cluster.pools
    assert (control.ssh.port, control.settings.internet, control.settings.stop_timeout) == (1, True, 5)
    assert [(h.address, h.ssh.user, h.ssh.port) for h in work.hosts] == [("a.example", "all", 3), ("b", "all", 2)]
    assert (work.count, control.remediation, work.remediation) == (2, "replace", "restart")


def test_a_pool_adds_to_the_hooks_and_kubeadm_settings_of_the_cluster_and_replaces_the_rest():
    control, work = parse(
        {
            "skip_phases": ["ready"],
            "hooks": {"host": HOOK, "trust": HOOK},
            "kubeadm": {"kubelet_args": {"a": 1, "b": 1}, "join_configuration": {"skipPhases": ["x"]}},
            WORK + "skip_phases": [],
            WORK + "kubernetes_version": "1.33.0",
            WORK + "hooks": {"trust": {}, "kubeadm": HOOK},
            WORK + "kubeadm": {"kubelet_args": {"b": 2}, "join_configuration": {"skipPhases": ["y"]}},
        }
    ).pools
    assert (control.skip_phases, work.skip_phases) == (("ready",), ())
    assert (str(control.kubernetes_version), str(work.kubernetes_version)) == ("1.34.3", "1.33.0")
    assert (set(control.hooks), set(work.hooks)) == ({"host", "trust"}, {"host", "kubeadm"})
    assert work.kubeadm.kubelet_args == {"a": "1", "b": "2"}
    assert work.kubeadm.join_configuration == {"skipPhases": ["x", "y"]}


REFUSALS = [
    ("name", {"name": GONE}),
    ("name", {"name": False}),
    ("pools", {"pools": {"work": {}}}),
    ("pools[1].name", {WORK + "name": "cp"}),
    ("pools[1].name", {WORK + "name": "w" * 57}),
    ("pools[1].count", {WORK + "count": None}),
    ("pools[1].count", {WORK + "count": 1.5}),
    ("pools[1].count", {**HOSTS, WORK + "hosts": ["a"], WORK + "count": 2}),
    ("pools[1].memory", {WORK + "memory": 4096}),
    ("pools[1].hosts", {WORK + "hosts": ["a"]}),
    ("pools[1].hosts", HOSTS),
    ("pools[1].hosts", {**HOSTS, WORK + "hosts": ["a", {"name": "b", "address": "A"}]}),
    ("pools[1].hosts_from", {**HOSTS, WORK + "hosts_from": "rack"}),
    ("pools[1].cpus", {**HOSTS, WORK + "hosts": ["a"], WORK + "cpus": 2}),
    ("network.pod_cidr", {"network.pod_cidr": "10.244.0.1/16"}),
    ("network.pod_cidr", {"network.node_cidr": "10.244.1.0/24"}),
    ("network.service_cidr", {"network.node_cidr": "10.96.1.0/24"}),
    ("network.pod_cidr", {"network.pod_cidr": "10.244.0.0/25"}),
    ("network.service_cidr", {"network.service_cidr": "10.96.0.0/29"}),
    ("network.manifests", {"network.cni": "manifests"}),
    ("network.manifests", {"network.manifests": ["cni.yml"]}),
    ("pools[1].user_data", {WORK + "user_data": "#!/bin/sh"}),
    ("pools[1].user_data", {**MACHINES, WORK + "user_data": "#!/bin/sh", WORK + "cloud_init.a": 1}),
    ("pools[1].labels", {WORK + "labels": {"machinist.k8s/pool": "x"}}),
    ("pools[1].labels.a", {WORK + "labels.a": 1.10}),
    ("pools[1].taints", {WORK + "taints": ["a=1", "a=2"]}),
    ("kubernetes_version", {"kubernetes_version": GONE}),
    ("kubernetes_version", {"kubernetes_version": "1.34"}),
    ("kubernetes_version", {"kubernetes_version": "1.30.9"}),
    (
        "kubernetes_version",
        {"kubernetes_version": GONE, CP + "kubernetes_version": "1.34.3", WORK + "bootstrap": "none"},
    ),
    ("pools[0].kubernetes_version", {CP + "kubernetes_version": "1.33.0"}),
    ("pools[1].kubernetes_version", {WORK + "kubernetes_version": "1.34.4"}),
    ("pools[1].kubernetes_version", {"kubernetes_version": "1.35.0", WORK + "kubernetes_version": "1.31.0"}),
    ("pools[1].scripts.file", {WORK + "bootstrap": "scripts"}),
    ("pools[0].packages.directory", {"packages.source": "files"}),
    ("pools[0].bootstrap", {"bootstrap": "cloud_init"}),
    ("pools[1].packages.directory", {WORK + "bootstrap": "cloud_init", "packages.directory": "files"}),
    ("pools[0].cpus", {CP + "cpus": 1}),
    ("pools[0].memory", {CP + "memory": "1G"}),
    ("pools[0].role", {"join": None}),
    ("kube_vip", {**JOIN, "kube_vip.address": "192.0.2.1"}),
    ("kubeconfig", {**JOIN, "kubeconfig": "out.yaml"}),
    ("kubeadm.init_configuration", {**JOIN, "kubeadm.init_configuration.skipPhases": "a"}),
    ("network.dns_domain", {**JOIN, "network.dns_domain": "example"}),
    ("pools", {CP + "role": "worker"}),
    ("pools[0].count", {CP + "count": 0}),
    ("pools[0].bootstrap", {**CP_SCRIPTS, CP + "count": 3}),
    ("kubeadm.cluster_configuration.networking", {"kubeadm.cluster_configuration.networking": {}}),
    ("kubeadm.cluster_configuration.etcd", {"kubeadm.cluster_configuration.etcd": 5}),
    ("kubeadm.cluster_configuration.etcd.external", {"kubeadm.cluster_configuration.etcd.external": {}}),
    ("hooks.cloud-init", {"hooks": {"cloud_init": HOOK, "cloud-init": HOOK}}),
    ("skip_phases[0]", {"skip_phases": ["kubeadm"]}),
    # These would have no effect.
    ("proxy", {**MACHINES, "proxy.http": "http://proxy.example"}),
    ("proxy", {"skip_phases": ["trust"], "proxy.http": "http://proxy.example"}),
    ("proxy.no_proxy", {"proxy.no_proxy": ["example"]}),
    ("trusted_cas", {**MACHINES, "trusted_cas": "ca.pem"}),
    ("registries", {**MACHINES, "registries.example.insecure": True}),
    ("registries", {**SCRIPTS, "registries.example.insecure": True}),
    ("kubeconfig", {**MACHINES, "kubeconfig": "out.yaml"}),
    ("api_endpoint", {**MACHINES, "api_endpoint": "api.example"}),
    ("kube_vip", {**MACHINES, "kube_vip.address": "192.0.2.1"}),
    ("kube_vip", {**CP_SCRIPTS, "kube_vip.address": "192.0.2.1"}),
    ("kubeadm", {**MACHINES, "kubeadm.kubelet_args.v": 2}),
    ("kubeadm.cluster_configuration", {**CP_SCRIPTS, "kubeadm.cluster_configuration.imageRepository": "a"}),
    ("cloud_provider", {**MACHINES, "cloud_provider": "external"}),
    ("drain", {**MACHINES, "drain.force": True}),
    ("network.kube_proxy", {**MACHINES, "network.kube_proxy": False}),
    ("scripts", {"scripts.file": "setup.yml"}),
    ("hooks.host", {**MACHINES, "hooks.host": HOOK}),
    ("hooks.host", {"skip_phases": ["host"], "hooks.host": HOOK}),
    ("hooks.network", {"network.cni": "none", "hooks.network": HOOK}),
    ("hooks.endpoint", {"api_endpoint": "api.example", "hooks.endpoint": HOOK}),
    ("pools[1].labels", {WORK + "bootstrap": "none", WORK + "labels.a": None}),
    ("pools[1].taints", {WORK + "bootstrap": "none", WORK + "taints": "a"}),
    ("pools[1].hooks.kubeadm", {WORK + "bootstrap": "none", WORK + "hooks.kubeadm": HOOK}),
    ("pools[1].hooks.runtime", {**SCRIPTS, WORK + "hooks.runtime": HOOK}),
    ("pools[1].kubeadm", {**SCRIPTS, WORK + "kubeadm.kubelet_args.v": 2}),
    ("pools[1].packages", {**SCRIPTS, WORK + "packages.source": "repository"}),
    ("pools[1].scripts", {WORK + "scripts.file": "setup.yml"}),
    ("pools[1].kubevirt", {WORK + "kubevirt.namespace": "shop"}),
    ("pools[1].hosts[0].qemu", {**HOSTS, WORK + "hosts": [{"name": "a", "qemu": {"internet": True}}]}),
    # These are too large, or no text.
    ("pools[1].image", {WORK + "image": "x" * (fields.MAX_TEXT + 1)}),
    ("pools[1].image", {WORK + "image": "a\0b"}),
    ("pools[1].image", {WORK + "image": "caf\udce9"}),
    ("pools[1].taints", {WORK + "taints": ["a"] * (fields.MAX_ITEMS + 1)}),
    ("pools[1].labels", {WORK + "labels": dict.fromkeys(range(fields.MAX_ITEMS + 1))}),
    ("pools[1].cloud_init", {WORK + "cloud_init": nested(fields.MAX_NESTING + 2)}),
    ("pools[1].cloud_init", {WORK + "cloud_init.a": ["x"] * fields.MAX_VALUES}),
    ("pools[1].cloud_init", {WORK + "cloud_init.a": float("nan")}),
    ("cluster", {WORK + "count": nested(200)}),
    ("cluster", {WORK + "count": 10**5000}),
]


@pytest.mark.parametrize(("field", "changes"), REFUSALS, ids=[field for field, _ in REFUSALS])
def test_each_rule_names_its_field(field, changes):
    assert refusal(declared(changes)).field == field


@pytest.mark.parametrize(
    "changes",
    [
        {"api_endpoint": "api.example", "kube_vip.address": "192.0.2.1"},
        {**MACHINES, "kubernetes_version": GONE, WORK + "labels": {}, WORK + "taints": [], "proxy": None},
        {WORK + "bootstrap": "none", "hooks.host": HOOK, "proxy.http": "http://proxy.example"},
        {WORK + "bootstrap": "scripts", "scripts.file": "setup.yml", "kubeadm.cluster_configuration.dns": {}},
        {**JOIN, "pools": [], "scripts.file": "setup.yml"},
        {"kubevirt.namespace": "of-a-dropped-pool", "backend": "qemu"},
        {CP + "cpus": 1, "kubeadm.ignore_preflight_errors": "NumCPU"},
        {WORK + "cloud_init": nested(fields.MAX_NESTING)},
        {**HOSTS, WORK + "hosts": [f"host{number}" for number in range(4999)]},
    ],
)
def test_what_lies_just_inside_the_rules_is_taken(changes):
    assert parse(changes).name == "shop"


TEXT = yaml.dump(BASE)
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 500}]\n" for n in range(1, 6))


@pytest.mark.parametrize(
    "text", ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), f"---\n{TEXT}---\n", TEXT.replace("shop", "!unsafe shop")]
)
def test_text_is_read_as_people_paste_it(text):
    assert parse_cluster(text, REGISTRY) == parse({})


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "not nothing"),
        (TEXT + "name: other\n", "the key name is repeated"),
        (f"{TEXT}---\n{TEXT}", "several YAML documents"),
        ("name: shop\n\tpools: []", "at line 2"),
        ("name: !!bool shop", "is not valid YAML"),
        ("name: &self [*self]", "nested over"),
        ("[" * 1000, "nested over"),
        (ALIAS_BOMB.replace("[x, x]", "[" + "x, " * 2000 + "]"), "once its aliases are expanded"),
        (yaml.dump({"machinist_cluster": BASE, "machinist_confirm": "shop"}), "machinist_confirm: "),
    ],
    ids=range(9),
)
def test_bad_text_is_refused_with_its_cause(text, part):
    assert part in str(refusal(text))


@pytest.mark.parametrize(
    "changes",
    [
        {"proxy.http": "http://me:hunter2@proxy.example"},
        {"proxy.http": "me:hunter2@proxy.example"},
        {"ssh.password": "hunter2"},
        {"ssh.private_key_file": "-----BEGIN KEY-----\nhunter2\n-----END KEY-----"},
    ],
)
def test_a_misplaced_secret_is_not_repeated(changes):
    assert "hunter2" not in str(refusal(declared(changes)))


@pytest.mark.parametrize("text", ["hunter2", '"hunter2"', '{"a": "hunter2"}', '{"a": {"ssh_password": ["hunter2"]}}'])
def test_malformed_credentials_are_not_repeated(text):
    with pytest.raises(InvalidInput, match=r"(?i)hosts") as caught:
        parse_credentials(None, {"MACHINIST_HOSTS": text})
    assert "hunter2" not in str(caught.value)


def test_the_option_outranks_the_environment_and_empty_values_do_not_count():
    environment = {"MACHINIST_SSH_PASSWORD": "a", "MACHINIST_SUDO_PASSWORD": "b", "MACHINIST_HOSTS": ""}
    credentials = parse_credentials({"ssh_password": "given", "sudo_password": ""}, environment)
    assert (credentials.ssh_password, credentials.sudo_password, credentials.hosts) == ("given", "b", {})


def test_known_hosts_from_the_credentials_serve_where_the_declaration_names_none():
    hosts = ["a", {"name": "b", "ssh": {"known_hosts_file": os.devnull}}]
    credentials = parse_credentials({"ssh_known_hosts_file": "/known"}, {})
    work = load(parse({**HOSTS, WORK + "hosts": hosts}), credentials).cluster.pools[1]
    assert [host.ssh.known_hosts_file for host in work.hosts] == ["/known", os.devnull]


def paths_of(schema, prefix):
    for name, described in schema.get("properties", {}).items():
        yield prefix + name
        yield from paths_of(described["anyOf"][0], f"{prefix}{name}.")


JUNK = [
    *(None, True, -1, 0, 7, 2**70, 1.5, float("inf"), b"x", "", " ", "a", "1", "~nobody-at-all/x", "é", "²", "a.b.c"),
    *("a\nb", "{{ x }}", "%", ":", "0.0.0.0/0", "http://[", "none", "ssh", "scripts", "1.34.3", "9" * 5000),
]
PLACE_NAMES = ["qemu", "join", "ssh", "kubevirt", "multipass", "metal"]
PLACES = [
    {},
    JOIN,
    {**HOSTS, WORK + "hosts": ["a"]},
    {"backend": "kubevirt", **MACHINES, CP + "image": "r.example/i:1", WORK + "image": "r.example/i:1"},
    {"backend": "multipass"},
    {
        "backend": "metal",
        CP + "image": "os",
        WORK + "image": "os",
        WORK + "memory": GONE,
        "metal": {"url": "https://metal.example", "project": "p", "partition": "a", "size": "s", "networks": "n"},
    },
]


def junk(chance, depth=2):
    shape = chance.randrange(5 if depth else 3)
    if shape == 3:
        return [junk(chance, depth - 1) for _ in range(chance.randrange(3))]
    keys = [*JUNK, "name", "key", "etcd", "host", "before", "spec", "metadata", "template", "runcmd"]
    return {chance.choice(keys): junk(chance, depth - 1)} if shape == 4 else chance.choice(JUNK)


def all_paths(place):
    backend = parse(place).backend
    sections = {"": ClusterSpec, WORK: PoolSpec, f"{backend}.": REGISTRY.find(backend).settings_type}
    return [path for prefix, one in sections.items() for path in paths_of(fields.Section(one).schema(), prefix)]


@pytest.mark.parametrize("place", PLACES, ids=PLACE_NAMES)
def test_junk_anywhere_is_taken_or_refused_but_never_crashes(place):
    paths, chance, refused, rounds = all_paths(place), random.Random(PLACES.index(place)), 0, 800
    for _ in range(rounds):
        try:
            digest(parse({**place, chance.choice(paths): junk(chance)}))
        except InvalidInput:
            refused += 1
    assert rounds / 2 < refused < rounds


def texts_in(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [text for item in value for text in texts_in(item)] if isinstance(value, list | tuple) else [str(value)]


@pytest.mark.parametrize("place", PLACES, ids=PLACE_NAMES)
@pytest.mark.parametrize("text", ['it\'s "a", b $(id) {{ x }}', "a\nb", "a,b$(id){{x}}"])
def test_every_field_keeps_special_characters_or_is_refused_by_name(place, text):
    for path in (path for path in all_paths(place) if place is JOIN or not path.startswith("join.")):
        try:
            cluster = parse({**place, path: text})
        except InvalidInput as error:
            # A section with one key may lack another that it requires, or not suit the pool.
            assert set(re.findall(r"[a-z_]+", error.field)) & set(path.removeprefix(WORK).split(".")), (
                path,
                str(error),
            )
        else:
            assert any(found.endswith(text) for found in texts_in(cluster)), path


def test_another_backends_settings_do_not_plan_local_machines():
    assert "is required beside the settings under kubevirt" in str(refusal(declared({"kubevirt.namespace": "shop"})))


def test_the_plan_names_its_backend_and_says_when_guests_have_no_internet(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    for internet, policies in ((False, "refuse"), (True, "enforce")):
        plan = succeed("cluster_plan", cluster=declared({"qemu.internet": internet}))
        assert "On qemu: virtual machines on this controller" in plan["summary"]
        assert ("they have no internet" in str(plan["summary"])) != internet
        assert [op["arguments"]["policies"] for op in plan["operations"] if "policies" in op["arguments"]] == [policies]


def test_no_example_writes_a_kubeconfig_that_git_would_take():
    written = re.findall(r"kubeconfig: (\S+)", "".join(file.read_text() for file in EXAMPLES.glob("*.yml")))
    assert written
    assert [name for name in written if not name.endswith(".kubeconfig")] == []
