from pathlib import Path

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils.backend import InvalidInput, MachineSpec

METAL = {"url": "https://api.example", "project": "p", "partition": "a-1", "size": "s", "networks": ["n", "m"]}


def parse(**pool):
    pools = [{"name": "work", "image": "ubuntu-24.04", "bootstrap": "none", **pool}]
    cluster = {"name": "shop", "backend": "metal", "kubernetes_version": "1.34.3", "join": {}}
    return REGISTRY.parse({**cluster, "metal": METAL, "pools": pools}).pools[0]


def test_the_example_is_valid_and_repairs_by_restart():
    example = yaml.safe_load((Path(__file__).parents[2] / "examples/metal.yml").read_text())
    pools = REGISTRY.parse(example["machinist_cluster"]).pools
    assert [(pool.settings.size, pool.remediation) for pool in pools] == [
        ("c1-large-x86", "restart"),
        ("c1-xlarge-x86", "restart"),
    ]


@pytest.mark.parametrize(
    ("pool", "field"),
    [
        ({"bootstrap": "cloud_init"}, "bootstrap"),
        ({"cpus": 4}, "cpus"),
        ({"disks": [{"name": "data", "size": "1GiB"}]}, "disks"),
        ({"cloud_init": {"write_files": [{"path": "/a", "source": {}}]}}, "cloud_init.write_files[0].source"),
        ({"image": ""}, "image"),
        ({"image": "https://images.example/a.qcow2"}, "image"),
        ({"ssh": {"user": "ubuntu"}}, "ssh.user"),
        ({"cloud_init": {"runcmd": ["true"], "packages": ["jq"]}}, "cloud_init.packages"),
        ({"user_data": "#cloud-config\nusers: []"}, "user_data.users"),
        ({"user_data": "#cloud-config\n- [secret"}, "user_data"),
        ({"user_data": "#!/bin/sh\necho secret"}, "user_data"),
        ({"user_data": '{"ignition": {"version": "3.4.0"}}'}, "user_data"),
        ({"metal": {"networks": []}}, "metal.networks"),
        ({"metal": {"networks": ["n", "n"]}}, "metal.networks"),
        ({"metal": {"connect_to": "external"}}, "metal.connect_to"),
        ({"metal": {"request_timeout": 0}}, "metal.request_timeout"),
        ({"metal": {"tags": {"machinist.k8s/cluster": "other"}}}, "metal.tags"),
        ({"metal": {"tags": {"team": "not a label"}}}, "metal.tags.team"),
    ],
)
def test_what_would_be_ignored_or_leak_is_refused(pool, field):
    with pytest.raises(InvalidInput) as refusal:
        parse(**pool)
    assert refusal.value.field == f"pools[0].{field}"
    assert "secret" not in str(refusal.value)


def test_only_what_was_allocated_makes_for_a_new_machine():
    def built_from(**metal):
        return REGISTRY.find("metal").built_from(MachineSpec("shop-work-0", parse(metal=metal)))

    assert built_from() == built_from(networks=["m", "n"], default_external_network="m", hmac_role="admin")
    assert built_from() != built_from(size="larger")


def test_kube_vip_is_refused():
    pools = [{"name": "cp", "role": "control_plane", "image": "ubuntu-26.04"}]
    cluster = {"name": "shop", "backend": "metal", "kubernetes_version": "1.34.3", "metal": METAL, "pools": pools}
    with pytest.raises(InvalidInput, match="kube_vip: announces its address by ARP"):
        REGISTRY.parse({**cluster, "kube_vip": {"address": "192.0.2.1"}})
