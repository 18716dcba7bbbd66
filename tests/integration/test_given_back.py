"""A host's claim and its reset, on real sshd. tests/vm/test_given_host.py does the same with a real kubeadm."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.reset import reset_script
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer

from tests.lab.joinable import Joinable
from tests.lab.modules import fail, succeed
from tests.lab.repository import certificate, pem

LISTING = "cd /; find etc usr/local var/lib -xdev -type f -exec md5sum {} + -o -print | sort"
THEIRS = """\
*filter
:INPUT ACCEPT [0:0]
:KUBE-FORWARD - [0:0]
-A INPUT -j KUBE-FORWARD
"""
LATER = """\
:KUBE-API-GUARD - [0:0]
:CNI-FORWARD - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-TCOU7JCQXEZGVUNU - [0:0]
-A INPUT -p tcp -m tcp --dport 6443 -j KUBE-API-GUARD
-A INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A FORWARD -s 10.244.0.0/16 -m comment --comment MACHINIST -j ACCEPT
-A KUBE-SERVICES -j KUBE-SVC-TCOU7JCQXEZGVUNU
COMMIT
"""


@pytest.fixture
def world(apiserver, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Joinable(apiserver, tmp_path) as joinable:
        yield joinable


def test_a_host_with_data_in_etcds_folder_is_not_claimed(world):
    host = world.host("a")
    host.run("mkdir -p /var/lib/etcd/lost+found /var/lib/etcd/default")
    assert "data that kubeadm would delete (/var/lib/etcd/default" in fail(
        "cluster_apply", cluster=world.declaration("a")
    )
    host.run("rmdir /var/lib/etcd/default")
    world.provision(world.declaration("a"))


def test_what_we_added_goes_and_what_was_there_stays_also_through_a_retried_join(world):
    host = world.host("a")
    for path in ("/etc/cni/net.d/50-own.conf", "/var/lib/cni/networks/own/ip", "/etc/kubernetes/pki/own.crt"):
        host.write(path, "theirs")
    host.write("/run/lab/rules", THEIRS + "COMMIT\n")
    host.fake("iptables-save", "cat /run/lab/rules")
    host.fake("iptables-restore", 'echo "$*" > /run/lab/restored; cat >> /run/lab/restored')
    host.fake("update-ca-certificates", "")
    before = host.run(LISTING)
    declaration = world.declaration("a", proxy={"http": "http://proxy.test:3128"}, trusted_cas=[pem(certificate("CA"))])
    credentials = {"proxy_login": "me:secret"}
    world.fail_kubeadm("a", "it failed")
    assert "it failed" in fail("cluster_apply", cluster=declaration, credentials=credentials)
    world.fail_kubeadm("a", None)
    world.provision(declaration, credentials=credentials)
    assert "me:secret@" in host.read("/etc/apt/apt.conf.d/90machinist-proxy")
    host.write("/etc/cni/net.d/10-flannel.conflist", "of the cluster's network")
    host.write("/etc/cni/net.d/87-podman-bridge.conflist", "installed since")
    host.write("/run/lab/rules", THEIRS + LATER)

    succeed("machine_delete", cluster=declaration, confirm=world.name)

    host.run("rm /etc/cni/net.d/87-podman-bridge.conflist")
    assert host.run(LISTING) == before
    assert all("--skip-phases=remove-etcd-member" in call for call in world.calls("a", "kubeadm") if "reset" in call)
    assert host.read("/run/lab/restored").splitlines() == [
        "--noflush",
        "*filter",
        '-D INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES',
        "-D FORWARD -s 10.244.0.0/16 -m comment --comment MACHINIST -j ACCEPT",
        *(f"-{flag} {chain}" for flag in "FX" for chain in ("KUBE-SERVICES", "KUBE-SVC-TCOU7JCQXEZGVUNU")),
        "COMMIT",
    ]


def test_a_reset_that_was_meant_for_an_earlier_claim_does_nothing(world):
    world.provision(world.declaration("a"))
    host, dialer = world.host("a"), SshDialer()
    before = host.run(LISTING)
    assert dialer.connect(host.login()).run(reset_script("an-earlier-uid"), timeout=60).status == 0
    dialer.close()
    assert host.run(LISTING) == before
