"""What users write for kubeadm, against the real `kubeadm config validate`."""

import dataclasses
import random
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host import kubeadm, kubeadm_config
from ansible_collections.machinist.k8s.plugins.module_utils._model import kubeadm_shapes as shapes
from ansible_collections.machinist.k8s.plugins.module_utils._model.declaration import Declaration
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.lab import binaries

WRITTEN = {
    "cluster_configuration": {
        "apiServer": {
            "extraArgs": [{"name": "audit-log-maxage", "value": "14"}, {"name": "profiling", "value": "false"}],
            "certSANs": ["api.shop.example"],
            "extraVolumes": [{"name": "a", "hostPath": "/a", "mountPath": "/a", "readOnly": True}],
        },
        "etcd": {"local": {"extraArgs": [{"name": "listen-metrics-urls", "value": "http://0.0.0.0:2381"}]}},
    },
    "join_configuration": {
        "nodeRegistration": {"kubeletExtraArgs": [{"name": "max-pods", "value": "200"}]},
        "timeouts": {"discovery": "600s"},
    },
    "kubelet_configuration": {"maxPods": 50, "failSwapOn": False, "systemReserved": {"cpu": "1"}},
    "kube_proxy_configuration": {"ipvs": {"strictARP": True}},
    "kubelet_args": {"rotate-server-certificates": "true", "v": "2"},
}


def parse(kubeadm, version="1.34.3"):
    pools = [{"name": "cp", "role": "control_plane"}]
    return REGISTRY.parse({"name": "shop", "kubernetes_version": version, "kubeadm": kubeadm, "pools": pools})


def validate(documents, folder):
    (folder / "config").write_text(kubeadm_config.render(documents))
    command = [binaries.path("kubeadm"), "config", "validate", "--config", folder / "config"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr


def documents_of(cluster):
    node = kubeadm_config.NodeInputs(cluster=cluster, spec=MachineSpec("one", cluster.pools[0]), address="192.0.2.1")
    invitation = kubeadm_config.Invitation("192.0.2.9:6443", "abcdef.0123456789abcdef", f"sha256:{'0' * 64}", "0" * 64)
    init = kubeadm_config.init_documents(node, cluster.kubernetes_version, invitation.endpoint)
    return [*init, kubeadm_config.join_document(node, invitation)]


def respelt(value, choose):
    if isinstance(value, list) and isinstance(value[0], dict) and "value" in value[0]:
        flags = {"--" * choose.randint(0, 1) + flag["name"]: respelt(flag["value"], choose) for flag in value}
        listed = [{"name": name, "value": each} for name, each in flags.items()]
        texts = [f"--{flag['name']}={flag['value']}" for flag in value]
        return choose.choice([dict(choose.sample(sorted(flags.items()), len(flags))), listed, texts])
    if isinstance(value, list):
        return choose.choice([[respelt(value[0], choose)], respelt(value[0], choose)])
    if isinstance(value, dict):
        return {key: respelt(value[key], choose) for key in choose.sample(sorted(value), len(value))}
    others = {"true": True, "false": False, "600s": 600, True: "yes", False: "False", 50: "50"}
    return choose.choice(
        [value, int(value) if isinstance(value, str) and value.isdecimal() else others.get(value, value)]
    )


@pytest.mark.parametrize("seed", range(50))
def test_other_spellings_give_the_same_machine(seed):
    def target(kubeadm):
        cluster = parse(kubeadm)
        return Declaration(cluster).target_of(cluster.pools[0]), documents_of(cluster)[1:4]

    other = respelt(WRITTEN, random.Random(seed))
    assert other != WRITTEN
    assert target(other) == target(WRITTEN)


def test_what_kubeadm_takes_is_kept_as_written_and_joins_ours(tmp_path):
    cluster = parse(WRITTEN)
    assert {key: getattr(cluster.kubeadm, key) for key in WRITTEN} == WRITTEN
    documents = documents_of(
        parse({**WRITTEN, "join_configuration": {"nodeRegistration": {"kubeletExtraArgs": {"v": 3}}}})
    )
    assert validate(documents, tmp_path).startswith("ok\n")
    assert {"node-ip", "v"} <= {flag["name"] for flag in documents[-1]["nodeRegistration"]["kubeletExtraArgs"]}


def sample(shape):
    if isinstance(shape, dict):
        return {key: sample(child) for key, child in shape.items()}
    if isinstance(shape, list):
        return [sample(shape[0])]
    values = {shapes.BOOLEAN: True, shapes.INTEGER: 1, shapes.NUMBER: 0.5, shapes.DURATION: "1s", shapes.ANY: None}
    # The one text that a time, the pickiest of them, can be.
    return values.get(shape, [{"name": "a", "value": "b"}] if shape is shapes.FLAGS else "2026-01-01T00:00:00Z")


@pytest.mark.parametrize("index", range(5), ids=["init", "cluster", "kubelet", "proxy", "join"])
def test_kubeadm_knows_each_listed_key_with_its_type(index, tmp_path):
    def complaints(more):
        documents = documents_of(parse(WRITTEN))
        documents[index] |= more
        said = validate(documents, tmp_path)
        return [line for line in said.splitlines() if "unknown field" in line or "cannot unmarshal" in line]

    every = sample([shapes.INIT, shapes.CLUSTER, shapes.KUBELET, shapes.PROXY, shapes.JOIN][index])
    for token in every.get("bootstrapTokens", ()):
        token["token"] = "abcdef.0123456789abcdef"
    assert complaints(every) == []
    assert complaints(every | {"noSuchKey": 1})


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("cluster_configuration.apiserver", {}, "Did you mean 'apiServer'"),
        ("kubelet_configuration.maxPod", 5, "Did you mean 'maxPods'"),
        ("kubelet_configuration.maxPods", "many", "must be a whole number"),
        ("cluster_configuration.kind", "InitConfiguration", "must be ClusterConfiguration"),
        ("cluster_configuration.apiServer.extraArgs.advertise-address", "192.0.2.1", "node_cidr"),
        ("cluster_configuration.etcd.local.extraArgs.listen-client-urls", "https://192.0.2.1:2379", "node_cidr"),
        ("init_configuration.nodeRegistration.name", "node", "named as its machine"),
        ("init_configuration.localAPIEndpoint.advertiseAddress", "192.0.2.1", "node_cidr"),
        ("join_configuration.nodeRegistration.kubeletExtraArgs.node-ip", "192.0.2.1", "node_cidr"),
        ("kubelet_args.hostname-override", "node", "named as its machine"),
    ],
)
def test_what_kubeadm_would_reject_or_lose_is_refused_by_field(key, value, message):
    for part in reversed(key.split(".")):
        value = {part: value}
    with pytest.raises(InvalidInput, match=message) as caught:
        parse(value)
    assert (caught.value.field, len(caught.value.problems)) == (f"kubeadm.{key}", 1)


def test_a_later_release_may_have_keys_that_we_do_not_know():
    assert parse({"kubelet_configuration": {"brandNew": 1}}, "1.35.0").kubeadm.kubelet_configuration == {"brandNew": 1}
    with pytest.raises(InvalidInput, match="Did you mean 'maxPods'"):
        parse({"kubelet_configuration": {"max_pods": 1}}, "1.35.0")


def test_an_address_that_suits_every_machine_is_taken():
    assert parse({"kubelet_args": {"node-ip": "0.0.0.0"}}).pools[0].kubeadm.kubelet_args


@pytest.mark.parametrize("version", [*binaries.OLDER_VERSIONS, binaries.KUBERNETES_VERSION])
def test_every_kubeadm_accepts_our_configuration_and_says_what_it_rejects(version):
    def said(script):
        environment = {"PATH": f"{binaries.kubeadm(version).parent}:/usr/bin"}
        done = subprocess.run(["bash"], input=script.text(), env=environment, capture_output=True, text=True)
        return done.stderr if done.returncode else done.stdout.strip()

    top = {
        "name": "shop",
        "kubernetes_version": version,
        "pools": [{"name": "cp", "role": "control_plane"}, {"name": "w"}],
    }
    unusual = {"kube_vip": {"address": "192.0.2.5"}, "cloud_provider": "external", "network": {"kube_proxy": False}}
    for more, slow in (({}, False), ({**unusual, "kubeadm": WRITTEN}, True)):
        cluster = REGISTRY.parse({**top, **more})
        for pool in cluster.pools:
            node = kubeadm_config.NodeInputs(cluster=cluster, spec=MachineSpec("one.shop.example", pool), slow=slow)
            script = kubeadm.validation_script(node, cluster.kubernetes_version)
            assert said(script) == "ok"
        upgrade = kubeadm_config.render([kubeadm_config.upgrade_document(node, cluster.kubernetes_version)])
        assert said(dataclasses.replace(script, variables={"CONFIG": upgrade})) == "ok"

    cluster = REGISTRY.parse({**top, "kubeadm": {"join_configuration": {"caCertPath": "not-absolute"}}})
    node = kubeadm_config.NodeInputs(cluster=cluster, spec=MachineSpec("one", cluster.pools[1]))
    assert "caCertPath" in said(kubeadm.validation_script(node, cluster.kubernetes_version))
