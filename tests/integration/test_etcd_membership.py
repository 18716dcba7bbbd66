"""Membership against three real etcd processes on loopback, behind TLS with client certificates."""

import ipaddress
import json
import subprocess
import sys

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._errors import Refused, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._host.etcd import Etcd
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result
from ansible_collections.machinist.k8s.plugins.module_utils._model.quorum import check_all_serve, find_member
from ansible_collections.machinist.k8s.plugins.module_utils._operations.etcd import try_removal
from ansible_collections.machinist.k8s.plugins.module_utils._progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._waiting import wait_for
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from tests.lab import binaries
from tests.lab.apiserver import TETHER, ApiServer, _pem, eventually, free_ports

NAMES = ("one", "two", "three")


class LocalShell:
    """The scripts only run curl, so they need no machine of their own."""

    def run(self, script, *, timeout):
        done = subprocess.run(["bash"], input=script.text(), capture_output=True, text=True, timeout=timeout)
        return Result(done.returncode, done.stdout, done.stderr)


class Trio:
    def __init__(self, folder):
        self.folder, ports = folder, iter(free_ports(6))
        self.clients = {name: f"https://127.0.0.1:{next(ports)}" for name in NAMES}
        peers = {name: f"http://127.0.0.1:{next(ports)}" for name in NAMES}
        self._write_certificates()
        self.processes = {}
        for name in NAMES:
            flags = {
                "name": name,
                "data-dir": folder / name,
                "listen-client-urls": self.clients[name],
                "advertise-client-urls": self.clients[name],
                "listen-peer-urls": peers[name],
                "initial-advertise-peer-urls": peers[name],
                "initial-cluster": ",".join(map("=".join, peers.items())),
                "cert-file": folder / "healthcheck-client.crt",
                "key-file": folder / "healthcheck-client.key",
                "trusted-ca-file": folder / "ca.crt",
                "client-cert-auth": "true",
                "unsafe-no-fsync": "true",
            }
            command = [sys.executable, "-c", TETHER, binaries.path("etcd"), *(f"--{k}={v}" for k, v in flags.items())]
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def _write_certificates(self):
        authority, key = ApiServer(self.folder), ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "etcd")])
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        (self.folder / "ca.crt").write_text(authority.ca_pem)
        (self.folder / "healthcheck-client.crt").write_text(authority._sign(subject, key, names))
        (self.folder / "healthcheck-client.key").write_text(_pem(key))

    def stop(self, name):
        process = self.processes.pop(name)
        process.stdin.close()
        process.wait()

    def through(self, name):
        return Etcd(LocalShell(), self.clients[name], str(self.folder), seconds_per_call=10)

    def members(self, through, *, healthy):
        def look():
            try:
                members = self.through(through).members()
            except Unreachable:
                return None
            return {m.name for m in members if m.healthy} == set(healthy) and any(m.leader for m in members) and members

        return eventually(look, f"{healthy} to be healthy")

    def remove(self, name, *, through, address=""):
        said, etcd = [], self.through(through)

        def attempt():
            return try_removal(etcd, lambda members: find_member(members, name, [address]), said.append)

        wait_for(attempt, subject=name, what="the removal", timeout=120, progress=Progress(), interval=0.5)
        return said


@pytest.fixture
def trio(tmp_path):
    started = Trio(tmp_path)
    yield started
    for name in list(started.processes):
        started.stop(name)


def test_a_nameless_learner_then_the_leader_and_never_the_last_member_are_removed(trio):
    trio.members("one", healthy=NAMES)

    def add_learner():
        tls = ["--cacert", "ca.crt", "--cert", "./healthcheck-client.crt", "--key", "healthcheck-client.key"]
        body = json.dumps({"peerURLs": ["http://127.0.0.9:9"], "isLearner": True})
        call = ["curl", "-s", "--noproxy", "*", *tls, "--data", body, f"{trio.clients['one']}/v3/cluster/member/add"]
        return "member" in json.loads(subprocess.check_output(call, cwd=trio.folder))

    eventually(add_learner, "etcd to accept a learner")
    members = eventually(lambda: (found := trio.members("one", healthy=NAMES))[3:] and found, "the learner")
    assert [(m.name, m.learner, m.address) for m in members if not m.serves] == [("", True, "127.0.0.9")]
    with pytest.raises(Refused, match=r"at 127\.0\.0\.9 are unhealthy or half joined"):
        check_all_serve(members, "add four")
    trio.remove("four", through="one", address="127.0.0.9")

    leader = next(member.name for member in trio.members("one", healthy=NAMES) if member.leader)
    survivor, other = (name for name in NAMES if name != leader)
    assert "leadership" in trio.remove(leader, through=survivor)[0]
    assert len(trio.members(survivor, healthy=[survivor, other])) == 2
    assert trio.remove(leader, through=survivor) == []
    leaving = find_member(trio.through(survivor).members(), other, [])
    trio.remove(other, through=survivor)
    trio.members(survivor, healthy=[survivor])
    trio.through(survivor).remove(leaving)  # As after a lost reply. Only etcd's words tell that it is gone.
    assert len(trio.members(survivor, healthy=[survivor])) == 1
    with pytest.raises(Refused, match="last member"):
        trio.remove(survivor, through=survivor)


def test_with_one_member_dead_only_that_one_may_go(trio):
    trio.members("one", healthy=NAMES)
    trio.stop("three")
    trio.members("one", healthy=["one", "two"])
    with pytest.raises(
        Refused, match=r"2 would stay, of which 2 // 2 \+ 1 = 2 must be healthy, and 1 are \(three not\)"
    ):
        trio.remove("two", through="one")
    trio.remove("three", through="one")
    assert [member.name for member in trio.members("one", healthy=["one", "two"])] == ["one", "two"]
    with pytest.raises(Unreachable):
        trio.through("three").members()
