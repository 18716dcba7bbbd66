"""Machine setup files: reading, picking, and the variables of their scripts."""

from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host.setup_scripts import load_item, setup_script
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Scripts
from ansible_collections.machinist.k8s.plugins.module_utils._model.setup_file import SetupItem, parse_setup_file
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec, MachineSpec, PoolSpec, Role
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version

from tests.lab.fake_root import FakeRoot
from tests.lab.modules import fail, succeed

EXAMPLE = Path(__file__).parents[2] / "examples/machine-setup.yml"
TEXT = EXAMPLE.read_text()
BOMB = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


def pool_for(path, role=Role.WORKER, roles=()):
    scripts = Scripts(file=str(path), roles=roles)
    return PoolSpec(name="p", role=role, kubernetes_version=Version(1, 34, 3), scripts=scripts, path="pools[2]")


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("machineParams", "MachineParams").replace("startupScript", "startupscript"),
        TEXT.replace("kubelet: 1", "kubelet: v1").replace("[Node]", "Node"),
        TEXT.replace("{kubelet: 1.34.3}", "{kubelet: 1.34.3, controlPlane: null, other: 1}") + "---\n",
        TEXT.replace("metadata: *worker", "metadata: {<<: *worker, Items: {a: b}}"),
    ],
    ids=range(6),
)
def test_the_way_of_saving_makes_no_difference(saved):
    assert parse_setup_file(saved, "f") == parse_setup_file(TEXT, "f")


def test_numbers_stay_as_written_and_missing_parts_are_empty():
    items = parse_setup_file("items: [{machineParams: {versions: {kubelet: 1.30}}, metadata: }, null]", "f")
    assert items == (SetupItem(index=0, kubelet="1.30"), SetupItem(index=1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no list `items`"),
        ("items:\n\t- secret", "not valid YAML at line 2"),
        ("items: [{machineParams: [{}]}]", r"items\[0\].machineParams must be a mapping"),
        ("items: [{metadata: {startupScript: [a]}}]", "startupScript must be text"),
        ("items: [a]\nitems: [b]", "line 2: the key items is repeated"),
        ("items: [{}]\n---\nitems: [{}]", "several YAML documents"),
        ("items: &a [*a]", "an alias contains itself"),
        ("items: !!python/name:os.system ''", "not valid YAML"),
        (b"items: \xe9\n", "Save it as UTF-8"),
        (BOMB, "once its aliases are expanded"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_explained(content, message):
    with pytest.raises(InvalidInput, match=f"^f: .*{message}") as caught:
        parse_setup_file(content, "f")
    assert "secret" not in str(caught.value)


def test_the_item_follows_role_and_version():
    assert load_item(pool_for(EXAMPLE)).label == "items[3] (Node, kubelet 1.34.3)"
    assert load_item(pool_for(EXAMPLE, Role.CONTROL_PLANE)).index == 2
    assert load_item(pool_for(EXAMPLE), Version(1, 33, 4)).index == 1
    with pytest.raises(InvalidInput, match=r"^pools\[2\].scripts.file: has no item for Gpu.* items\[3\] \(Node"):
        load_item(pool_for(EXAMPLE, roles=("Gpu",)))


def test_roles_match_in_full_and_only_once(tmp_path):
    def pick(*role_lists, roles=()):
        item = "- machineParams: {roles: [%s], versions: {kubelet: 1.34.3, controlPlane: 1.34.3}}\n"
        (tmp_path / "f").write_text("items:\n" + "".join(item % listed for listed in role_lists))
        return load_item(pool_for(tmp_path / "f", Role.CONTROL_PLANE, roles)).index

    assert pick("Node", "etcd, master") == 1
    assert pick("Master, Etcd", "Master") == 1
    with pytest.raises(InvalidInput, match="has no item"):
        pick("Master, Etcd", "Master, Master", roles=("Master",))
    with pytest.raises(InvalidInput, match=r"several items that match: items\[0\].*items\[1\]"):
        pick("Master", "Master")


def test_scripts_get_their_variables_as_text_and_no_set_e(tmp_path):
    host, awkward = FakeRoot(tmp_path), "a b'$(echo c)"
    host.write("/etc/passwd", "root:x:0:0::/state:/bin/bash\n")
    host.write("/usr/bin/getent", "#!/bin/bash\ncat /etc/passwd\n")
    spec = MachineSpec("m", PoolSpec(name="p", labels={"b": "2", "a": "1"}))
    shown = "$PWD|$MACHINE|$NODE_LABELS|$POD_CIDR|$VERSION|$MASTER_IP|$MASTER|$TOKEN|$CA_CERT_HASH"
    body = f'false\ncat\necho "{shown}"\nexit 7'

    def run(**versions):
        item = SetupItem(index=0, upgrade=body, kubelet="1.34.3", **versions)
        values = {"address": awkward, "endpoint": "api:6443", "token": awkward, "ca_cert_hash": "sha256:1"}
        result = host.run(setup_script("upgrade", item, cluster=ClusterSpec(name="c", pools=()), spec=spec, **values))
        assert (result.status, host.files("/run", "/tmp", "/var")) == (7, {})
        return result.output.strip().removeprefix("/state|default/m|a=1 b=2|10.244.0.0/16|")

    assert run() == f"||api:6443|{awkward}|sha256:1"
    assert run(control_plane="1.34.3") == f"v1.34.3|{awkward}|||"


def test_the_module_returns_and_picks():
    versions = {"kubelet_version": "v1.33.4", "control_plane_version": "1.33.4"}
    result = succeed("machine_setup_info", path=str(EXAMPLE), check=True, **versions)
    assert (result["changed"], len(result["setups"]), result["picked"]) == (False, 4, result["setups"][0])
    assert result["picked"]["shutdown_script"] == "sudo kubeadm reset --force\n"
    assert "Put it in quotes" in fail("machine_setup_info", path=str(EXAMPLE), kubelet_version=1.3)
    assert "is not a file" in fail("machine_setup_info", path=str(EXAMPLE.parent))
    assert "cannot be read: Not a directory" in fail("machine_setup_info", path=str(EXAMPLE / "below"))
