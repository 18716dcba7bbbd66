"""The kubevirt backend's parts that do no I/O: rules, manifests and the reading of status."""

import copy
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt import layout, manifest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.backend import KubeVirtBackend
from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.settings import KubeVirtSettings
from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.status import Instance, read_machine
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, Refused
from ansible_collections.machinist.k8s.plugins.module_utils._model.fields import Section
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks, State
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.lab.kubevirt import RULES
from tests.lab.kubevirt_admission import objections

ROOT = Path(__file__).parents[2]
NODE = {"bootstrap": "ssh", "role": "control_plane"}
SAFE = {"control_plane_may_lose": ["disk", "address"]}


def parse(*others, **pool):
    pools = [{"name": "a", "image": "registry.example:5000/node:1", "bootstrap": "none", **pool}, *others]
    return REGISTRY.parse({"name": "shop", "backend": "kubevirt", "kubernetes_version": "1.34.3", "pools": pools})


def spec_for(**pool):
    return MachineSpec("shop-a-0", parse(**pool).pools[0])


def vm_for(**pool):
    spec = spec_for(**pool)
    vm = manifest.virtual_machine(spec, Marks("shop", "a", spec.pool.role), "x")
    vm["metadata"] |= {"uid": "vm", "namespace": "default", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return vm


def guest_template(**guest):
    return {"template": {"spec": {"template": {"spec": guest}}}}


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ({"image": ""}, "image: is required"),
        ({"image": "/srv/disk.qcow2"}, "image: is not an image"),
        ({"image": "https://user:secret@a.example/b"}, "image: is not an image"),
        ({"image_checksum": "sha256:" + "0" * 64}, "image_checksum"),
        ({"cpus": 2, "kubevirt": {"instancetype": "u1.large"}}, "cpus: is set by the instancetype"),
        ({"cpus": 2, "kubevirt": guest_template(domain={"cpu": {"sockets": 2}})}, "cpus: is also set"),
        ({"kubevirt": {"pod_network": "none"}}, "without a network"),
        ({"kubevirt": {"eviction_strategy": "LiveMigrate"}}, "a bridged pod network cannot migrate"),
        ({"kubevirt": {"template": {"metadata": {"name": "b"}}}}, "metadata.name is set by us"),
        ({"kubevirt": {"template": {"metadata": {"labels": {"machinist.k8s/pool": "b"}}}}}, "are ours"),
        ({"kubevirt": {"template": {"spec": {"running": True}}}}, "run_strategy"),
        ({"kubevirt": {"template": {"domain": {}}}}, "template.domain: is not a known key"),
        ({"kubevirt": guest_template(volumes=[{"name": "b", "cloudInitConfigDrive": {}}])}, "cloud-init volume"),
        ({"kubevirt": guest_template(volumes=[{"name": "root", "persistentVolumeClaim": {}}])}, "from one disk"),
        ({**NODE, "kubevirt": {"networks": "a", "ephemeral": True}}, "loses etcd"),
        ({"disk": "20GiB", "kubevirt": {"ephemeral": True}}, "needs a container image, and no disk"),
        ({**NODE, "disk": "20GiB"}, "new pod address"),
        ({**NODE, "kubevirt": {**SAFE, "pod_network": "masquerade"}}, "10.0.2.2"),
        ({**NODE, "kubevirt": {**SAFE, "pod_network": "none", "networks": "a"}}, "one Service cannot"),
    ],
)
def test_refusals(pool, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        parse(**pool)


@pytest.mark.parametrize(
    ("pool", "persistent"),
    [
        ({"bootstrap": "ssh"}, True),
        ({"bootstrap": "cloud_init"}, True),
        ({"bootstrap": "ssh", "kubevirt": {"ephemeral": True}}, False),
        ({"bootstrap": "none"}, False),
    ],
)
def test_a_node_has_a_persistent_disk_unless_it_asks_for_none(pool, persistent):
    pools = parse({"name": "cp", "image": "node", **NODE, "kubevirt": SAFE}, **pool).pools
    vm = manifest.virtual_machine(MachineSpec("shop-a-0", pools[0]), Marks("shop", "a"), "x")
    assert layout.is_persistent(layout.guest_of(vm)) == persistent


def test_rules_across_pools():
    other = {"name": "b", "image": "node"}
    with pytest.raises(InvalidInput, match="cannot reach a ClusterIP"):
        parse({**other, "kubevirt": {"context": "far"}}, **NODE, kubevirt=SAFE)
    parse({**other, "kubevirt": {"context": "far"}}, **NODE, kubevirt={**SAFE, "api_service": "LoadBalancer"})
    with pytest.raises(InvalidInput, match="node_cidr: is required"):
        parse({**other, "bootstrap": "cloud_init", "kubevirt": {"networks": "a"}}, **NODE, kubevirt=SAFE)
    with pytest.raises(InvalidInput, match="differs from that of pool b"):
        parse({**other, "bootstrap": "none", "kubevirt": {"kubeconfig": "far.yaml"}})


def test_template_is_laid_over_ours():
    data = {"metadata": {"name": "data"}, "spec": {"source": {"blank": {}}, "storage": {}}}
    disks = [{"name": "root", "disk": {"bus": "scsi"}}]
    given = guest_template(
        affinity=None,
        volumes=[{"name": "data", "dataVolume": {"name": "data"}}],
        domain={"devices": {"disks": disks}, "resources": {"requests": {"memory": "8Gi"}}},
    )
    given["template"]["spec"]["dataVolumeTemplates"] = [data]
    spec = spec_for(**NODE, disk="10GiB", kubevirt={**SAFE, **given})
    before = copy.deepcopy(spec.settings.template)
    vm = manifest.virtual_machine(spec, Marks("shop", "a"), "x")
    guest = layout.guest_of(vm)
    names = [disk["metadata"]["name"] for disk in vm["spec"]["dataVolumeTemplates"]]
    assert names == [each["dataVolume"]["name"] for each in guest["volumes"][:2]]
    assert names == ["shop-a-0-root-x", "shop-a-0-data-x"]
    assert guest["domain"]["devices"]["disks"][0] == disks[0]
    assert "affinity" not in guest and "memory" not in guest["domain"]
    assert spec.settings.template == before and not list(objections(vm))


def paths_in(value, above=()):
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*above, key)
            yield from paths_in(item, (*above, key))


@pytest.mark.parametrize("junk", [None, 1, "text", {}, [], [None], [{}], [{"name": "root"}], {"name": []}], ids=str)
def test_any_template_is_refused_or_keeps_our_marks_and_user_data(junk):
    for path in paths_in(vm_for(disk="9GiB")):
        template = junk
        for key in reversed(path):
            template = {key: template}
        try:
            vm = vm_for(disk="9GiB", kubevirt={"template": template})
        except InvalidInput:
            continue
        assert Marks.read(vm["metadata"]["labels"], "shop") == Marks("shop", "a")
        assert vm["spec"]["template"]["metadata"]["labels"][layout.MACHINE_LABEL] == "shop-a-0"
        assert layout.secret_name(layout.guest_of(vm))


def test_control_planes_are_spread_and_probed():
    guest = layout.guest_of(vm_for(**NODE, kubevirt={**SAFE, "spread": "required"}))
    (term,) = guest["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["labelSelector"]["matchLabels"] == manifest.control_plane_labels("shop")
    assert layout.probes_api(guest)
    assert not {"affinity", "readinessProbe"} & layout.guest_of(vm_for()).keys()


@pytest.mark.parametrize(
    ("pool", "needed"), [({}, False), ({"disk": "9GiB"}, True), ({"kubevirt": {"networks": "a"}}, True)]
)
def test_network_data_is_given_where_cloud_init_alone_would_fail(pool, needed):
    source = layout.volume(layout.guest_of(vm_for(**pool)), "cloud-init")["cloudInitNoCloud"]
    assert ("networkDataSecretRef" in source) == needed


def test_oversized_user_data_is_refused():
    with pytest.raises(InvalidInput, match="limit for a Secret"):
        manifest.secret_data(spec_for(), "x" * 2**20)


def machine_with(vm, phase="Running", conditions=("Ready",), metadata=None, **status):
    status |= {"phase": phase, "conditions": [{"type": each, "status": "True"} for each in conditions]}
    metadata = {"uid": "vmi", "ownerReferences": [{"kind": "VirtualMachine", "uid": "vm"}], **(metadata or {})}
    instance = Instance.read({"metadata": metadata, "spec": layout.guest_of(vm), "status": status})
    return read_machine(vm, instance, "shop")


@pytest.mark.parametrize(
    ("strategy", "instance", "state", "terminal"),
    [
        ("Always", {"conditions": ()}, State.STARTING, False),
        ("Always", {"conditions": ["Paused"]}, State.UNKNOWN, False),
        ("Always", {"phase": "Failed"}, State.STARTING, False),
        ("Always", {"metadata": {"ownerReferences": []}}, State.STARTING, False),
        ("Always", {"metadata": {"labels": {"machinist.k8s/terminal": ""}}}, State.RUNNING, True),
        ("Always", {"evacuationNodeName": "a"}, State.RUNNING, True),
        ("Always", {"evacuationNodeName": "a", "conditions": ["Ready", "LiveMigratable"]}, State.RUNNING, False),
        ("Halted", {}, State.STOPPING, False),
        ("Halted", {"phase": "Succeeded"}, State.STOPPED, False),
        ("Once", {"phase": "Succeeded"}, State.STOPPED, True),
        ("Once", {"phase": "Failed", "metadata": {"deletionTimestamp": "now"}}, State.STARTING, False),
        ("RerunOnFailure", {"phase": "Failed"}, State.STARTING, False),
        ("RerunOnFailure", {"phase": "Succeeded"}, State.STOPPED, True),
    ],
)
def test_state(strategy, instance, state, terminal):
    vm = vm_for()
    vm["spec"]["runStrategy"] = strategy
    machine = machine_with(vm, **instance)
    assert (machine.state, machine.terminal) == (state, terminal)


def test_pod_address_never_stands_in_for_the_nodes():
    vm = vm_for(kubevirt={"networks": "a", "pod_network": "masquerade"})
    pod, net = {"name": "default", "ipAddress": "127.0.0.2"}, {"name": "net1", "ipAddress": "fe80::1"}
    assert machine_with(vm, interfaces=[pod, net]).addresses == ()
    leased = machine_with(vm, interfaces=[pod, {**net, "ipAddresses": ["fe80::1", "127.0.0.3"]}])
    assert [each.address for each in leased.addresses] == ["127.0.0.3", "shop-a-0"]


def test_new_size_on_a_container_disk_means_replacement():
    (drift,) = KubeVirtBackend.drift(spec_for(cpus=4), machine_with(vm_for()))
    assert (drift.field, drift.in_place) == ("cpus", False)


def test_clone_that_inherited_our_labels_is_not_ours():
    vm = vm_for()
    vm["metadata"]["name"] = "shop-a-0-backup"
    assert machine_with(vm).marks is None


def test_marks_of_a_newer_release_are_refused():
    vm = vm_for()
    vm["metadata"]["labels"]["machinist.k8s/format"] = "2"
    with pytest.raises(Refused, match="format 2"):
        machine_with(vm)


def test_storage_that_cdi_does_not_know_gets_its_modes_and_a_clone_the_size_of_its_source():
    vm = vm_for(image="pvc://golden", kubevirt={"access_mode": "ReadWriteOnce", "volume_mode": "filesystem"})
    (disk,) = vm["spec"]["dataVolumeTemplates"]
    assert disk["spec"]["storage"] == {"accessModes": ["ReadWriteOnce"], "volumeMode": "Filesystem"}


@pytest.mark.parametrize(("settings", "direct"), [({}, True), ({"ssh_via": "port_forward"}, False)])
def test_without_the_pod_network_ssh_is_direct(settings, direct):
    spec = spec_for(kubevirt={"pod_network": "none", "networks": ["nodes"], **settings})
    backend = SimpleNamespace(_namespace=None, _proxy_prefix="")
    route = KubeVirtBackend.ssh_route(backend, spec, SimpleNamespace(name="shop-a-0", internal_ip="192.0.2.1"))
    assert (route.host == "192.0.2.1") == direct


def test_page_and_example_are_true():
    page = (ROOT / "docs/backends/kubevirt.md").read_text()
    assert [name for name in Section(KubeVirtSettings).settings if f"| `{name}` |" not in page] == []
    assert yaml.safe_load(re.search(r"```yaml\n(rules:.*?)```", page, re.DOTALL)[1])["rules"] == RULES
    cluster = REGISTRY.parse(yaml.safe_load((ROOT / "examples/kubevirt.yml").read_text())["machinist_cluster"])
    for pool in cluster.pools:
        vm = manifest.virtual_machine(MachineSpec("a", pool), Marks(cluster.name, pool.name), "x")
        assert not list(objections(vm))
