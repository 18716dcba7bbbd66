"""The kubevirt backend against its stand-in, with no more rights than its page asks for."""

import base64
import json
import random
import socket
import socketserver
import subprocess
import threading

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.base import Context, NewMachine
from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.backend import KubeVirtBackend
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    InvalidInput,
    Refused,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import side_by_side
from ansible_collections.machinist.k8s.plugins.module_utils._kube import client, credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import CLUSTER_LABEL, Marks, Power, State
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.lab.apiserver import eventually
from tests.lab.kubevirt import VMIS, VMS, KubeVirt

USER_DATA = "#cloud-config\n" + "# longer than KubeVirt takes inline\n" * 100
KEY = "ssh-ed25519 AAAA"
CONTROL_PLANE = {"role": "control_plane", "bootstrap": "ssh", "disk": "10GiB"}


@pytest.fixture
def lab(apiserver):
    with KubeVirt(apiserver) as stand_in:
        yield stand_in


class Shop:
    """A cluster of one pool, and its backend."""

    def __init__(self, lab, settings=None, cluster=None, **pool):
        self.lab = lab
        self.cluster = REGISTRY.parse(
            {
                "name": "shop",
                "backend": "kubevirt",
                "kubernetes_version": "1.34.3",
                "network": {"service_cidr": "10.95.0.0/16"},
                "kubevirt": {**lab.settings, "control_plane_may_lose": "address", **(settings or {})},
                "pools": [{"name": "work", "bootstrap": "none", "image": "registry.example/node:1", **pool}],
                **(cluster or {}),
            }
        )
        self.pool = self.cluster.pools[0]
        self.backend = KubeVirtBackend(self.pool.settings, Context(self.cluster, Credentials(), Progress()))
        self.spec = self.spec_of(0)
        self.name = self.spec.name

    def spec_of(self, number):
        return MachineSpec(f"shop-work-{number}", self.pool)

    def create(self, number=0):
        self.backend.create(NewMachine(self.spec_of(number), Marks("shop", "work", self.pool.role), USER_DATA, ()))

    def now(self):
        return self.backend.find(self.name)

    def settled(self):
        self.lab.settle()
        return self.now()

    def running(self):
        self.create()
        machine = self.settled()
        assert machine.ready, machine.reason
        return machine


def kinds(lab):
    return sorted(entry.partition("/")[0] for entry in lab.inventory())


@pytest.mark.parametrize("disk", [None, "10GiB"])
def test_life_of_a_machine(lab, disk):
    shop = Shop(lab, disk=disk, cpus=3, memory="2GiB")
    shop.backend.preflight(shop.spec)
    assert kinds(lab) == []
    first = shop.running()
    assert lab.controller.boots == [(shop.name, USER_DATA)]
    assert (first.provider_id, first.cpus, first.memory) == ("kubevirt://shop-work-0", 3, 2 * 2**30)
    assert first.internal_ip == lab.vmi(shop.name)["status"]["interfaces"][0]["ipAddress"]
    assert first.uid == (lab.vm if disk else lab.vmi)(shop.name)["metadata"]["uid"]
    assert shop.backend.drift(shop.spec, first) == []
    assert shop.backend.machines() == [first]
    shop.backend.remember_host_key(first, KEY)
    assert shop.now().host_key == KEY

    with lab.paused():
        shop.backend.power(shop.spec, first, Power.RESTART)
        assert (shop.now().state, shop.now().addresses) == (State.STARTING, ())
    second = shop.settled()
    assert second.ready and second.internal_ip != first.internal_ip
    assert (second.uid == first.uid, second.host_key) == ((True, KEY) if disk else (False, ""))

    shop.backend.power(shop.spec, second, Power.OFF)
    stopped = shop.settled()
    assert (stopped.state, stopped.terminal) == (State.STOPPED, False)
    assert shop.backend.ssh_route(shop.spec, stopped) is None

    for _ in range(2):
        shop.backend.delete(shop.spec, stopped)
        assert shop.settled() is None
    assert kinds(lab) == []


@pytest.mark.parametrize("then", ["create", "delete"])
def test_creation_cut_between_its_writes_leaks_nothing(lab, then):
    with lab.outage(lambda method, path: "secrets" in path), pytest.raises(Unreachable):
        Shop(lab).create()
    shop = Shop(lab)
    cut = shop.settled()
    assert cut.state is State.INCOMPLETE
    if then == "create":
        assert shop.running().details["vm_uid"] == cut.details["vm_uid"]
        assert kinds(lab) == ["secrets", VMS]
    else:
        shop.backend.delete(shop.spec, cut)
        assert kinds(lab) == []


def test_deletion_cut_between_its_writes_leaks_nothing(lab):
    shop = Shop(lab, disk="10GiB")
    machine = shop.running()
    with lab.paused():
        with lab.outage(lambda method, path: "secrets" in path), pytest.raises(Unreachable):
            shop.backend.delete(shop.spec, machine)
        assert shop.now().state is State.DELETING
        with pytest.raises(Refused, match="still being deleted"):
            shop.create()
    assert kinds(lab) == []


def test_secret_that_lost_its_owner_is_a_leftover(lab):
    shop = Shop(lab)
    shop.create(1)
    secret = shop.running().details["secret"]
    lab.client.patch(lab.path("secrets", secret), {"metadata": {"ownerReferences": None}})
    lab.client.delete(lab.path(VMS, shop.name))
    assert shop.backend.leftovers() == [f"Secret {lab.namespace}/{secret}"]
    shop.backend.clean_up()
    assert kinds(lab) == ["secrets", VMS]


@pytest.mark.parametrize("kind", [VMS, "secrets"])
def test_lost_reply_and_repeat_make_nothing_twice(lab, kind):
    shop = Shop(lab)
    lab.lose_next_reply(kind)
    shop.create()
    shop.running()
    assert kinds(lab) == ["secrets", VMS]


def test_strangers_are_seen_and_left_alone(lab):
    shop = Shop(lab)
    lab.add_stranger(shop.name, {CLUSTER_LABEL: "shop-work"})
    lab.add_stranger("shop-work-1", kind=VMIS)
    lab.add_stranger("unrelated")
    before = lab.inventory()
    assert [(each.name, each.marks) for each in shop.backend.machines()] == [(shop.name, None), ("shop-work-1", None)]
    with pytest.raises(Refused, match="belongs to cluster shop-work"):
        shop.create()
    with pytest.raises(Refused):
        shop.backend.delete(shop.spec, shop.now())
    with pytest.raises(Refused):
        shop.backend.power(shop.spec, shop.now(), Power.ON)
    assert lab.inventory() == before


def test_namesake_and_disowned_vm_are_spared(lab):
    shop = Shop(lab)
    old = shop.running()
    shop.backend.delete(shop.spec, old)
    lab.settle()
    new = shop.running()
    shop.backend.delete(shop.spec, old)
    shop.backend.remember_host_key(old, KEY)
    with pytest.raises(Refused, match="replaced"):
        shop.backend.power(shop.spec, old, Power.OFF)
    assert shop.settled() == new and "machinist.k8s/host-key" not in lab.vm(shop.name)["metadata"]["annotations"]
    lab.client.patch(lab.path(VMS, shop.name), {"metadata": {"labels": {CLUSTER_LABEL: None}}})
    with pytest.raises(Refused, match="does not carry"):
        shop.backend.delete(shop.spec, new)


def test_cause_of_a_vm_that_cannot_start(lab):
    shop = Shop(lab, {"instancetype": "./big"})
    with pytest.raises(InvalidInput, match=r"instancetype: \./big does not exist"):
        shop.backend.preflight(shop.spec)
    shop.create()
    machine = shop.settled()
    assert (machine.state, machine.terminal) == (State.STARTING, False) and "FailedFindInstancetype" in machine.reason
    lab.controller.obstacles[shop.name] = "ErrorUnschedulable"
    lab.add_instancetype("big", cpus=8, memory="16Gi")
    assert "ErrorUnschedulable; Unschedulable: 0/3 nodes" in shop.settled().reason
    lab.controller.obstacles.clear()
    machine = shop.settled()
    assert (machine.ready, machine.instance_type, machine.cpus) == (True, "big", 8)


def test_guest_that_ends_under_once_is_terminal(lab):
    shop = Shop(lab, {"run_strategy": "Once"})
    shop.running()
    lab.end_guest(shop.name)
    ended = shop.settled()
    assert ended.terminal and "Failed" in ended.reason
    shop.backend.power(shop.spec, ended, Power.ON)
    assert shop.settled().ready


def test_evacuation_ends_only_the_instance_that_was_asked(lab):
    shop = Shop(lab, {"eviction_strategy": "External"})
    assert not shop.running().evacuating
    lab.request_evacuation(shop.name)
    asked = shop.now()
    assert asked.evacuating and not asked.terminal
    for _ in range(2):
        shop.backend.evacuate(shop.spec, asked)
        back = shop.settled()
        assert back.ready and not back.evacuating and back.details["host"] != asked.details["host"]
    assert len(lab.controller.boots) == 2


def test_resize_shows_as_drift_until_the_guest_has_it(lab):
    machine = Shop(lab, disk="10GiB").running()
    shop = Shop(lab, disk="10GiB", cpus=4, memory="8GiB")
    expected = [("cpus 2 -> 4", True), ("memory 4GiB -> 8GiB", True)]
    with lab.outage(lambda method, path: method == "DELETE"), pytest.raises(Unreachable):
        shop.backend.update(shop.spec, machine)
    assert [(str(each), each.in_place) for each in shop.backend.drift(shop.spec, shop.settled())] == expected
    shop.backend.update(shop.spec, machine)
    resized = shop.settled()
    assert (resized.ready, resized.uid, shop.backend.drift(shop.spec, resized)) == (True, machine.uid, [])


def test_every_kind_of_pool_passes_schema_and_admission(lab):
    pools = [
        *({"image": image} for image in ("https://a.example/b.qcow2", "pvc://golden/a", "datasource://a")),
        {**CONTROL_PLANE, "settings": {"spread": "required", "storage_class": "fast", "networks": ["a/b", "c"]}},
        {**CONTROL_PLANE, "settings": {"pod_network": "none", "networks": ["a"], "api_service": "none"}},
        {"settings": {"pod_network": "masquerade", "template": {"spec": {"template": {"spec": {"hostname": "a"}}}}}},
    ]
    for number, pool in enumerate(pools):
        Shop(lab, **pool).create(number)
    lab.settle()
    machines = Shop(lab).backend.machines()
    assert [machine.state for machine in machines] == [State.RUNNING] * len(pools)
    multus = {each.get("name"): each["ipAddress"] for each in lab.vmi("shop-work-3")["status"]["interfaces"]}
    addresses = [each.address for each in machines[3].addresses]
    assert addresses == [multus["net1"], multus["net2"], multus["default"], "shop-work-3"]


def test_preflight_names_what_would_stop_creation(lab):
    def refusal(settings):
        shop = Shop(lab, settings)
        with pytest.raises(InvalidInput) as caught:
            shop.backend.preflight(shop.spec)
        return str(caught.value)

    assert "nodeSelectr" in refusal({"template": {"spec": {"template": {"spec": {"nodeSelectr": {"a": "b"}}}}}})
    assert "kubevirt.namespace: nowhere does not exist" in refusal({"namespace": "nowhere"})
    lab.front.bridge_on_pod_network = False
    assert "bridge on the pod network" in refusal({})
    assert kinds(lab) == []


@pytest.mark.parametrize("kind", ["ClusterIP", "LoadBalancer"])
def test_service_is_the_api_endpoint(lab, kind):
    shop = Shop(lab, {"api_service": kind}, **CONTROL_PLANE)
    shop.backend.preflight(shop.spec)
    machine = shop.running()
    endpoint = shop.backend.ensure_api_endpoint()
    service = lab.client.get(lab.path("services", "api-shop"))["spec"]
    assert endpoint == shop.backend.ensure_api_endpoint()
    assert endpoint == (f"{service['clusterIP']}:6443" if kind == "ClusterIP" else "localhost:6443")
    assert service["selector"].items() <= lab.vmi(shop.name)["metadata"]["labels"].items()
    assert shop.backend.api_addresses(machine) == ([] if kind == "ClusterIP" else [endpoint])
    direct = Shop(lab, {"api_service": kind, "ssh_via": "direct"}, **CONTROL_PLANE)
    assert direct.backend.api_addresses(machine)[-1] == f"{machine.internal_ip}:6443"
    assert direct.backend.ssh_route(direct.spec, machine).host == machine.internal_ip
    shop.backend.delete(shop.spec, machine)
    assert shop.backend.leftovers() == [f"Service {lab.namespace}/api-shop"]
    shop.backend.clean_up()
    assert kinds(lab) == []


def test_ranges_that_hold_a_load_balancers_cluster_ip_stop_only_a_new_cluster(lab):
    overlapping = Shop(lab, {"api_service": "LoadBalancer"}, {"network": {}}, **CONTROL_PLANE)
    with pytest.raises(InvalidInput, match=r"network\.service_cidr"):
        overlapping.backend.preflight(overlapping.spec)
    metadata = {"name": "api-shop", "labels": {"machinist.k8s/cluster": "shop"}}
    lab.client.create(
        lab.path("services"), {"metadata": metadata, "spec": {"type": "LoadBalancer", "ports": [{"port": 6443}]}}
    )
    overlapping.backend.preflight(overlapping.spec)


def test_service_that_could_not_work_is_refused(lab):
    overlapping = Shop(lab, cluster={"network": {}}, **CONTROL_PLANE)
    with pytest.raises(InvalidInput, match=r"network\.service_cidr"):
        overlapping.backend.preflight(overlapping.spec)
    assert Shop(lab, cluster={"api_endpoint": "api.example"}, **CONTROL_PLANE).backend.ensure_api_endpoint() == ""
    assert kinds(lab) == []
    lab.client.create(lab.path("services"), {"metadata": {"name": "api-shop"}, "spec": {"ports": [{"port": 80}]}})
    shop = Shop(lab, **CONTROL_PLANE)
    with pytest.raises(Refused, match="not ours"):
        shop.backend.ensure_api_endpoint()
    shop.backend.clean_up()
    assert kinds(lab) == ["services"]


def test_requests_are_few(lab, monkeypatch):
    shop, requests = Shop(lab), lab.front.requests
    with lab.paused():
        side_by_side(shop.create, range(12), limit=12)
        assert [method for method, _ in requests] == ["POST"] * 24
        requests.clear()
        monkeypatch.setattr(client, "PAGE_SIZE", 5)
        fresh = Shop(lab).backend
        assert [each.state for each in fresh.machines()] == [State.STARTING] * 12
        assert len(requests) == 1 + 3 + 3

        # The first read is held until all the others have asked.
        monkeypatch.undo()
        requests.clear()
        lab.add_stranger("shop-work-12")
        names = [f"shop-work-{number}" for number in range(14)]

        def hold(method, path):
            if len(requests) == 1:
                eventually(lambda: len(fresh._survey._rounds._names) == len(names), "all to ask")

        lab.front.fault = hold
        first = threading.Thread(target=fresh.find, args=[names[0]])
        first.start()
        eventually(lambda: requests, "the first read")
        found = side_by_side(fresh.find, names, limit=14)
        first.join()
    assert [each.name for each in found[:13]] == names[:13]
    assert (found[12].marks, found[13]) == (None, None)
    assert len(requests) == 2 + 2 + 2 * 2


def test_outage_and_refusal_are_never_absence(lab):
    shop = Shop(lab)
    with lab.outage(), pytest.raises(Unreachable):
        shop.now()
    for kubeconfig in (lab.kubeconfig_with("wrong"), lab.apiserver.kubeconfig_for("nobody", groups=())):
        with pytest.raises(Denied):
            Shop(lab, {"kubeconfig": str(kubeconfig)}).backend.machines()


def test_the_hosting_cluster_is_the_one_that_was_named_or_that_of_our_pod(lab, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(lab.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(lab.kubeconfig.read_text())
    with pytest.raises(InvalidInput, match=r"kubevirt\.kubeconfig: is required"):
        Shop(lab, {"kubeconfig": ""}).now()
    several = yaml.safe_load(lab.kubeconfig.read_text())
    several["contexts"].append({**several["contexts"][0], "name": "staging"})
    with pytest.raises(InvalidInput, match=r"has 2 contexts\. Set kubevirt\.context to one of"):
        Shop(lab, {"kubeconfig": several}).now()
    named = Shop(lab, {"kubeconfig": several, "context": "staging"})
    assert named.backend.where() == f"{several['clusters'][0]['cluster']['server']}, namespace {lab.namespace}"

    (tmp_path / "token").write_text(lab.front.token)
    (tmp_path / "ca.crt").write_text(lab.apiserver.ca_pem)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(lab.front.server_port))
    assert Shop(lab, {"kubeconfig": ""}).backend.machines() == []


class Echo(socketserver.StreamRequestHandler):
    """Sends lines back, and hangs up after an empty one."""

    def handle(self):
        while line := self.rfile.readline().strip():
            self.wfile.write(line + b"\n")


@pytest.fixture
def echo():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_port_forward_is_a_socket(lab, echo):
    shop = Shop(lab)
    route = shop.backend.ssh_route(shop.spec, shop.running())
    with pytest.raises(Unreachable, match="500: dialing VM"):
        route.open_socket()
    lab.ports[22] = echo
    line = random.Random(1).randbytes(500_000).hex().encode() + b"\n"
    with route.open_socket() as connection, connection.makefile("rb") as replies:
        connection.settimeout(120)
        connection.sendall(line)
        assert replies.readline() == line
        eventually(lambda: lab.front.pongs, "a pong")
        connection.sendall(b"\n")
        assert replies.read() == b""
    with route.open_socket() as connection:
        connection.shutdown(socket.SHUT_WR)
        eventually(lambda: all("port-forward" not in each.name for each in threading.enumerate()), "the relay to end")
    wrong = Shop(lab, {"kubeconfig": str(lab.kubeconfig_with("wrong"))})
    with pytest.raises(Denied):
        wrong.backend.ssh_route(shop.spec, shop.now()).open_socket()


def test_proxy_command_carries_bytes_and_no_secret(lab, echo):
    shop = Shop(lab)
    machine = shop.running()
    lab.ports[22] = echo
    command = shop.backend.ssh_route(shop.spec, machine).proxy_command
    with subprocess.Popen(["sh", "-c", f"exec {command}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        proxy.stdin.write(b"hello\n\n")
        proxy.stdin.flush()
        assert proxy.stdout.read() == b"hello\n"
    assert proxy.returncode == 0 and lab.front.token not in command
    inline = Shop(lab, {"kubeconfig": lab.kubeconfig.read_text()})
    assert inline.backend.ssh_route(shop.spec, machine).proxy_command == ""


def test_a_disk_that_does_not_come_says_why(lab):
    shop = Shop(lab, disk="10GiB")
    lab.controller.obstacles[shop.name] = "DataVolumeError"
    shop.create()
    assert "no accessMode specified in StorageProfile local-path (see kubevirt.access_mode" in shop.settled().reason


@pytest.mark.parametrize(("root", "kind"), [({"disk": "10GiB"}, "dataVolume"), ({}, "emptyDisk")])
def test_further_disks_last_as_long_as_the_first_and_multus_never_has_the_best_route(lab, root, kind):
    shop = Shop(lab, {"networks": ["storage"]}, disks=[{"name": "data", "size": "5GiB"}], **root)
    machine = shop.running()
    guest = lab.client.get(lab.path(VMS, shop.name))["spec"]["template"]["spec"]
    devices = guest["domain"]["devices"]
    assert [(disk["name"], disk.get("serial")) for disk in devices["disks"][:2]] == [("root", None), ("data", "data")]
    assert kind in guest["volumes"][1]
    assert machine.disk == (10 << 30 if root else None)
    secret = lab.client.get(lab.path("secrets", machine.details["secret"]))
    ethernets = json.loads(base64.b64decode(secret["data"]["networkdata"]))["ethernets"]
    multus, rest = (ethernets[name] for name in sorted(ethernets))
    assert multus["match"] == {"macaddress": devices["interfaces"][1]["macAddress"]}
    assert multus["dhcp4-overrides"]["route-metric"] > 100
    assert rest == {"match": {"name": "e*"}, "dhcp4": True}
