"""Real etcd members on loopback, behind TLS with client certificates."""

import ipaddress
import subprocess
import sys

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._host.etcd import Etcd
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result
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


class Members:
    """Use as a context manager. `folder` has the client's files under kubeadm's names, and each member's data."""

    def __init__(self, folder, names=NAMES, *, program=None, ports=None, **flags):
        self.folder, self._program, self._flags = folder, program or binaries.path("etcd"), flags
        ports = iter(ports or free_ports(2 * len(names)))
        self.clients = {name: f"https://127.0.0.1:{next(ports)}" for name in names}
        self.peers = {name: f"http://127.0.0.1:{next(ports)}" for name in names}
        self.processes = {}

    def __enter__(self):
        self._write_certificates()
        for name in self.clients:
            self.start(name)
        return self

    def __exit__(self, *exception):
        for name in list(self.processes):
            self.stop(name)

    def start(self, name):
        flags = {
            "name": name,
            "data-dir": self.folder / name,
            "listen-client-urls": self.clients[name],
            "advertise-client-urls": self.clients[name],
            "listen-peer-urls": self.peers[name],
            "initial-advertise-peer-urls": self.peers[name],
            "initial-cluster": ",".join(map("=".join, self.peers.items())),
            "cert-file": self.folder / "healthcheck-client.crt",
            "key-file": self.folder / "healthcheck-client.key",
            "trusted-ca-file": self.folder / "ca.crt",
            "client-cert-auth": "true",
            **{key.replace("_", "-"): value for key, value in self._flags.items()},
        }
        command = [sys.executable, "-c", TETHER, self._program, *(f"--{k}={v}" for k, v in flags.items())]
        self.processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def etcdctl(self, name, *arguments):
        """The command."""
        files = {"cacert": "ca.crt", "cert": "healthcheck-client.crt", "key": "healthcheck-client.key"}
        options = [f"--{option}={self.folder / file}" for option, file in files.items()]
        return [str(binaries.path("etcdctl")), f"--endpoints={self.clients[name]}", *options, *arguments]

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

    def through(self, name, shell=None):
        return Etcd(shell or LocalShell(), self.clients[name], str(self.folder), seconds_per_call=10)

    def members(self, through, *, healthy):
        def look():
            try:
                members = self.through(through).members()
            except Unreachable:
                return None
            return {m.name for m in members if m.healthy} == set(healthy) and any(m.leader for m in members) and members

        return eventually(look, f"{healthy} to be healthy")
