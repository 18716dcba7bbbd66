"""A real guest is given as a host, becomes a control plane, and is given back as it was."""

import pytest

from tests.lab import modules
from tests.lab.repository import certificate, pem
from tests.vm.cluster import OLD, patiently

pytestmark = pytest.mark.slow

GUEST = "story-box-0"
OPERATORS_WORK = """
fallocate -l 16M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap; echo '/swap none swap sw 0 0' >> /etc/fstab
iptables -N KUBE-API-GUARD; iptables -A INPUT -p tcp --dport 6443 -j KUBE-API-GUARD
echo '{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "loopback"}]}' > /etc/cni/net.d/87-own.conflist
echo 'kind: Policy' > /etc/kubernetes/audit.conf
sysctl -q net.ipv4.ip_forward=0
echo done
"""
STATE = """
find /etc /usr/local -type f -exec md5sum {} + -o -type l -printf '%p -> %l\\n' -o -print | sort
find /etc /usr/local -printf '%p %m %u\\n' | sort
(iptables-save; ip6tables-save) | grep -E '^(-A|:[^ ]+ -)'
swapon --show=NAME; sysctl net.ipv4.ip_forward; ls /sys/class/net; ip route; ls /var/lib/machinist /var/lib/etcd 2>&1
true
"""


def test_etc_and_the_firewall_are_as_before_the_claim(cluster):
    cluster.declaration = {"name": "story", "bootstrap": "none", "kubernetes_version": OLD, "backend": "qemu"}
    cluster.declaration["pools"] = [{"name": "box", "cpus": 2, "memory": "2560MiB"}]
    cluster.play("provision")
    cluster.play("bootstrap_check", "-e", "machinist_check_timeout=900")
    assert cluster.ssh(GUEST, OPERATORS_WORK) == "done"
    before = set(cluster.ssh(GUEST, STATE).splitlines())

    login = {"user": "machinist", "private_key_file": str(cluster.key), "config_file": "/dev/null"}
    login |= {"known_hosts_file": str(cluster.folder / "known_hosts"), "host_key_checking": "accept_new"}
    host = {"name": "given", "address": "127.0.0.1", "node_ip": "192.168.77.10"}
    host["ssh"] = {"port": cluster.machine(GUEST)["details"]["ssh_port"]}
    declaration = {
        "name": "given",
        "kubernetes_version": OLD,
        "backend": "ssh",
        "ssh": login,
        "proxy": {"http": "http://127.0.0.1:3128"},
        "trusted_cas": [pem(certificate("CA"))],
        "registries": {"docker.io": {"mirrors": ["https://mirror.test"], "username": "robot"}},
        "network": {"policies": "refuse"},
        "timeouts": {"phase": "30m", "ready": "15m"},
        "pools": [{"name": "cp", "role": "control_plane", "hosts": [host]}],
    }
    given = {"cluster": declaration, "credentials": {"proxy_login": "me:pw", "registry_passwords": {"docker.io": "pw"}}}
    modules.succeed("cluster_apply", **given)
    patiently(
        lambda: cluster.ssh(GUEST, "iptables-save | grep KUBE-SVC- && ls -d /sys/class/net/cni0"), "pods and rules"
    )
    assert any("machinist-proxy" in line for line in set(cluster.ssh(GUEST, STATE).splitlines()) - before)

    modules.succeed("machine_delete", confirm="given", **given)

    assert set(cluster.ssh(GUEST, STATE).splitlines()) ^ before == set()
