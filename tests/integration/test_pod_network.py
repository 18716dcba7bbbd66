"""The built-in network's service, with the real kubectl, iptables and kernel. Each node is a network namespace."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host import network
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.undo_kubeadm import UNDO_NETWORK

from tests.lab import binaries
from tests.lab.apiserver import ApiServer, eventually
from tests.lab.subnet import inside_namespace

ROUTER = "10.9.0.1"
# A private /etc and /run, and the /sys of its namespace. It ends with its standard input.
NODE = """
set -e
mount -t tmpfs lab /run
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work lab /etc
mkdir -p /etc/kubernetes
cp "$1/kubelet.conf" /etc/kubernetes/
cp "$1/machinist-network" /etc/
bash "$1/agent" &
read -r _
"""
SERVER = """
import socket
with socket.create_server(("", 80)) as server:
    while True:
        client, (address, _) = server.accept()
        with client:
            client.sendall(address.encode().ljust(100_000))
"""
CLIENT = """
import socket, sys
answer = socket.create_connection((sys.argv[1], 80), 1).makefile("rb").read()
print(answer.decode().strip() if len(answer) == 100_000 else "cut off")
"""


def sh(namespace, script):
    return subprocess.check_output(["ip", "netns", "exec", namespace, "bash", "-ec", script], text=True)


class Node:
    """With one pod. `address` is on lo, as in a routed fabric, unless the node is plugged into the router's bridge."""

    def __init__(self, lab, number, *, on_lo, tunnel=False):
        self.name, self.lab = f"{lab.name}-{number}", lab
        self.pod, self.pod_address = f"{self.name}-pod", f"10.244.{number}.2"
        self.address = f"10.8.0.{number}" if on_lo else f"10.9.0.{number + 1}"
        for namespace in (self.name, self.pod):
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            lab.stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        port, mtu = f"port{number}", 9000 if on_lo else 1500
        sh(lab.name, f"ip link add {port} mtu {mtu} up type veth peer lan0 mtu {mtu} netns {self.name}")
        if on_lo:
            sh(lab.name, f"ip route add {self.address} dev {port}")
            own = f"ip address add {self.address}/32 dev lo; ip route add default via {ROUTER} dev lan0 onlink"
        else:
            sh(lab.name, f"ip link set {port} master switch")
            own = f"ip address add {self.address}/24 dev lan0; ip route add default via {ROUTER}"
        sh(self.name, f"ip link set lo up; ip link set lan0 up; {own}; echo 1 > /proc/sys/net/ipv4/ip_forward")
        sh(self.name, "iptables -A FORWARD -j REJECT")
        sh(self.name, f"ip link add cni0 mtu {mtu} up type veth peer eth0 mtu {mtu} netns {self.pod}")
        sh(self.name, f"ip address add 10.244.{number}.1/24 dev cni0")
        sh(self.pod, f"ip address add {self.pod_address}/24 dev eth0; ip link set eth0 up")
        sh(self.pod, f"ip route add default via 10.244.{number}.1")
        server = subprocess.Popen(["ip", "netns", "exec", self.pod, sys.executable, "-c", SERVER])
        lab.stack.callback(lambda: (server.kill(), server.wait()))
        status = {"addresses": [{"type": "InternalIP", "address": self.address}]}
        spec = {"podCIDR": f"10.244.{number}.0/24"}
        lab.api.client.create("/api/v1/nodes", {"metadata": {"name": self.name}, "spec": spec, "status": status})
        self._start(lab.folder / self.name, tunnel)

    def _start(self, folder, tunnel):
        files = network.network_script(self.name, "10.244.0.0/16", tunnel=tunnel).files
        folder.mkdir()
        (folder / "agent").write_text(files["/usr/local/sbin/machinist-network"])
        (folder / "machinist-network").write_text(files["/etc/machinist-network"])
        kubeconfig = json.loads(self.lab.api.kubeconfig_for("node").read_text())
        kubeconfig["clusters"][0]["cluster"] |= {"server": f"https://{ROUTER}:{self.lab.api.port}"}
        kubeconfig["clusters"][0]["cluster"] |= {"tls-server-name": "127.0.0.1"}
        (folder / "kubelet.conf").write_text(json.dumps(kubeconfig))
        alone = ["ip", "netns", "exec", self.name, "unshare", "--mount", "--pid", "--fork", "--kill-child"]
        path = f"{binaries.path('kubectl').parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        self.agent = subprocess.Popen([*alone, "bash", "-c", NODE, "node", folder], stdin=-1, env={"PATH": path})
        self.lab.stack.callback(self.stop)

    def stop(self):
        self.agent.stdin.close()
        self.agent.wait(60)

    def cni(self):
        with open(f"/proc/{self.agent.pid}/root/etc/cni/net.d/10-machinist.conflist") as file:  # noqa: PTH123
            return json.load(file)["plugins"][0]

    def reaches(self, other):
        """Its pod gets a long answer from the other's, which sees the pod's own address."""
        command = ["ip", "netns", "exec", self.pod, sys.executable, "-c", CLIENT, other.pod_address]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() == self.pod_address


class Lab:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.name = stack, folder, f"pods{os.getpid()}-{threading.get_native_id()}"
        stack.enter_context(inside_namespace(self.name))
        sh(self.name, f"ip link add switch up type bridge; ip address add {ROUTER}/24 dev switch")
        sh(self.name, "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.api = stack.enter_context(ApiServer(folder / "api", arguments=["--bind-address=0.0.0.0"]))


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Two on one subnet, and two that have their address on lo."""
    if os.geteuid() or not shutil.which("iptables"):
        pytest.skip("Network namespaces need root, and these need iptables.")
    binaries.path("kubectl")
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "RULES_SECONDS", 2)
        lab = Lab(stack, tmp_path_factory.mktemp("pods"))
        first, second = Node(lab, 1, on_lo=False), Node(lab, 2, on_lo=False)
        eventually(lambda: first.reaches(second), "the neighbours' pods to meet")
        assert "machinist0" not in sh(first.name, "ip link")
        yield [first, second, Node(lab, 3, on_lo=True), Node(lab, 4, on_lo=True)]


def all_meet(nodes):
    for one, other in ((one, other) for one in nodes for other in nodes if one is not other):
        eventually(lambda one=one, other=other: one.reaches(other), f"{one.pod} to reach {other.pod}", timeout=60)


def test_pods_meet_directly_on_one_subnet_and_by_tunnel_elsewhere(nodes):
    all_meet(nodes)
    routes = sh(nodes[0].name, "ip route show proto 177")
    assert [line.split()[4] for line in routes.splitlines()] == ["lan0", "machinist0", "machinist0"]
    assert [node.cni()["mtu"] for node in nodes] == [1500, 1500, 9000, 9000]
    assert nodes[2].cni()["ipam"]["ranges"] == [[{"subnet": "10.244.3.0/24"}]]


@pytest.mark.parametrize(
    "harm",
    ["ip route flush proto 177", "ip link delete machinist0", "iptables -F; iptables -X; iptables -P FORWARD DROP"],
)
def test_what_is_removed_comes_back(nodes, harm):
    all_meet(nodes[:3])
    sh(nodes[0].name, harm)
    all_meet(nodes[:3])


def test_only_nodes_may_send_into_the_tunnel(nodes):
    def dropped():
        rules = sh(nodes[2].name, "iptables -v -S MACHINIST-TUNNEL")
        return rules.splitlines()[-1].endswith("-j DROP") and "-c 0 0" not in rules.splitlines()[-1]

    def stranger_sends():
        sh(nodes[0].lab.name, f"echo > /dev/udp/{nodes[2].address}/{network.TUNNEL_PORT}")
        return dropped()

    all_meet(nodes[2:])
    assert not dropped()
    eventually(stranger_sends, "a stranger's packet to be dropped", timeout=30)


def test_a_node_that_leaves_is_forgotten_and_keeps_nothing(nodes):
    stays, leaves = nodes[0], nodes[3]
    all_meet([stays, leaves])
    leaves.stop()
    leaves.lab.api.client.request("DELETE", f"/api/v1/nodes/{leaves.name}")
    state = "ip route; iptables -S"
    eventually(lambda: not any(mark in sh(stays.name, state) for mark in ("10.244.4.", leaves.address)), "its end")
    without_files = "rm() { :; }; rmdir() { :; }; systemctl() { :; }"
    sh(leaves.name, Script("undo", f"{without_files}\n{UNDO_NETWORK}undo_network", {"STATE": "/nonexistent"}).text())
    assert "machinist" not in sh(leaves.name, "ip link; ip route; iptables-save").lower()


def test_neighbours_use_the_tunnel_when_told_to(nodes):
    lab = nodes[0].lab
    pair = [Node(lab, number, on_lo=False, tunnel=True) for number in (5, 6)]
    all_meet(pair)
    assert "dev machinist0" in sh(pair[0].name, "ip route show 10.244.6.0/24")
