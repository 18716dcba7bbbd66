"""Debian 12 with nothing of ours in it becomes a cluster by the default path. Each test goes on from the one before."""

import contextlib
import json
import re
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_bundle

from tests.lab import stock
from tests.lab.subnet import ip, plugged_into
from tests.vm.cluster import OLD, PODS, is_serving, patiently

pytestmark = pytest.mark.slow

# One subnet as a /23, and two as /24.
ADDRESSES = {"story-cp-0": "192.168.78.10", "story-work-0": "192.168.79.10"}
CONTROL_PLANE, WORKER = ADDRESSES
NETPLAN = "/etc/netplan/60-nodes.yaml"


def netplan(name, prefix):
    address = ADDRESSES[name]
    routes = [{"to": "192.168.78.0/23", "via": address.replace(".10", ".2")}] * (prefix == 24)
    # It answers nothing, but without any name server CoreDNS would forward to itself.
    lan = {"addresses": [f"{address}/{prefix}"], "routes": routes, "nameservers": {"addresses": [stock.SERVER]}}
    return json.dumps({"network": {"ethernets": {"lan0": lan}}})


@pytest.fixture(scope="module")
def image():
    """Before the cluster's namespace, which has no way out."""
    stock.registry_program()
    return stock.image()


@pytest.fixture(scope="module")
def story(image, cluster, tmp_path_factory):
    folder, bundle = tmp_path_factory.mktemp("servers"), ensure_bundle(OLD, "x86_64", Progress())
    cluster.declaration |= {
        "packages": {"repository": f"http://{stock.SERVER}/core:/stable:/v{{minor}}"},
        "registries": {"registry.k8s.io": {"mirrors": [f"http://{stock.SERVER}:5000"]}},
        "network": {"node_cidr": "192.168.78.0/23", "policies": "refuse"},
    }
    for pool, name in zip(cluster.declaration["pools"], ADDRESSES, strict=True):
        files = [{"path": NETPLAN, "permissions": "0600", "content": netplan(name, 23)}]
        pool |= {"count": 1, "image": str(image), "cloud_init": {"write_files": files, "runcmd": ["netplan apply"]}}
    cluster.pool("work").update(disks=[{"name": "data", "size": "3GiB"}], annotations={"a.example/team": "web"})
    assert not cluster.call("machine_create").get("failed")
    stock.publish_packages(folder, bundle, OLD)
    with contextlib.ExitStack() as stack:
        stack.enter_context(plugged_into(cluster.machine(CONTROL_PLANE)["details"]["switch"]))
        stack.enter_context(stock.servers(folder))
        listing = [bundle / "bin/kubeadm", "config", "images", "list", "--kubernetes-version", OLD]
        for reference in [*subprocess.check_output(listing, text=True).split(), "registry.k8s.io/busybox:1"]:
            archive = bundle / f"images/{reference.rpartition('/')[2].partition(':')[0]}.tar"
            stock.push(archive, reference.removeprefix("registry.k8s.io/"))
        yield cluster


def pods_meet(story):
    """The worker's pod fetches a file from the control plane's."""
    address = story.api.get(f"{PODS}/{CONTROL_PLANE}")["status"]["podIP"]
    fetch = f"nsenter -n -t $(pidof httpd) curl -fsS -m 10 http://{address}:8080/hostname"
    return story.ssh(WORKER, fetch) == CONTROL_PLANE


def route(story):
    return story.ssh(WORKER, "ip route show proto 177") or ""


def test_it_gets_containerd_and_kubernetes_from_the_repository_and_the_registry(story):
    for name in ADDRESSES:
        assert patiently(lambda name=name: story.ssh(name, "command -v containerd kubeadm; echo none"), name) == "none"
    output = story.play("provision")
    assert "not checked" not in output
    assert "containerd 1.6.20 is older than its project lists" in " ".join(output.split())
    assert story.ssh(WORKER, "apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
    assert story.ssh(WORKER, "blockdev --getsize64 /dev/disk/by-id/virtio-data") == str(3 << 30)
    metadata = story.nodes()[WORKER]["metadata"]
    assert metadata["labels"]["node.kubernetes.io/instance-type"] == "1cpu-1536MiB"
    assert metadata["annotations"]["a.example/team"] == "web"
    assert story.is_settled()


def test_pods_meet_after_networkd_has_restarted(story):
    for name in ADDRESSES:
        container = {
            "name": "web",
            "image": "registry.k8s.io/busybox:1",
            "command": ["httpd", "-f", "-p", "8080", "-h", "/etc"],
        }
        story.api.create(PODS, {"metadata": {"name": name}, "spec": {"nodeName": name, "containers": [container]}})
    patiently(lambda: all(is_serving(story.api.get(f"{PODS}/{name}")) for name in ADDRESSES), "the pods")
    patiently(lambda: pods_meet(story), "the pods to meet")
    assert "dev lan0" in route(story)
    restart = "timeout 20 ip monitor route & sleep 1; systemctl restart systemd-networkd; wait; true"
    for name in ADDRESSES:
        assert "Deleted 10.244." in story.ssh(name, restart)
    patiently(lambda: pods_meet(story), "the pods to meet again", timeout=120)


def test_a_check_names_the_pair_whose_traffic_is_dropped(story):
    assert {machine["pod_network"] for machine in story.call("bootstrap_check", timeout=60)["machines"]} == {True}
    rule = "PREROUTING -i lan0 -s 10.244.0.0/16 -j DROP"
    leftovers = "ip netns | grep machinist; ls /run/cni-ipam/machinist | grep ^10"
    before = story.ssh(WORKER, leftovers)
    story.ssh(CONTROL_PLANE, f"iptables -t raw -A {rule}")
    said = story.call("bootstrap_check", names=[WORKER])["msg"]
    story.ssh(CONTROL_PLANE, f"iptables -t raw -D {rule}")
    assert set(re.search(r"no traffic passes between the pods of (\S+) and (\S+):", said).groups()) == set(ADDRESSES)
    assert story.ssh(WORKER, leftovers) == before is not None


def test_pods_meet_across_two_subnets(story):
    for address in ADDRESSES.values():
        ip("address", "add", f"{address.replace('.10', '.2')}/24", "dev", "tap0")
    subprocess.run(["sysctl", "-q", "net.ipv4.ip_forward=1", "net.ipv4.conf.all.send_redirects=0"], check=True)
    subprocess.run(["sysctl", "-q", "net.ipv4.conf.tap0.send_redirects=0"], check=True)
    for name in ADDRESSES:
        story.ssh(name, f"echo '{netplan(name, 24)}' > {NETPLAN}; netplan apply")
    patiently(lambda: "dev machinist0" in route(story) and pods_meet(story), "the pods to meet by tunnel", timeout=300)
    assert not story.call("bootstrap_check", timeout=60).get("failed")


def test_the_worker_stays_while_kubeadm_rejects_the_settings_of_its_successor(story):
    story.declaration["drain"] = {"force": True}
    story.pool("work")["rollout"] = {"strategy": "replace", "max_surge": 0}
    story.pool("work")["kubeadm"] = {"join_configuration": {"caCertPath": "not-absolute"}}
    said = story.call("cluster_apply", confirm="story")["msg"]
    assert f"kubeadm rejects it, so {WORKER} stays as it is" in said
    assert not story.nodes()[WORKER]["spec"].get("unschedulable")
