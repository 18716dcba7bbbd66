"""A real etcd and kube-apiserver on loopback, and optionally kube-controller-manager. There is no kubelet."""

import base64
import datetime
import ipaddress
import json
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Denied, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.lab import binaries

START_SECONDS = 300
ADMIN = "lab-admin"
RBAC = "/apis/rbac.authorization.k8s.io/v1"

# Runs a program until standard input closes, which it does however the test process ends.
TETHER = """
import os, subprocess, sys, threading
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (os.read(0, 1), child.kill()), daemon=True).start()
sys.exit(child.wait())
"""
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    # One line for each request, written before it is answered.
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "None", "users": [ADMIN, "system:apiserver"]}, {"level": "Metadata"}],
}


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def eventually(check, what, timeout=120):
    """The first true value of `check`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(0.02)
    return value


class ApiServer:
    """Use as a context manager. It has `url`, `port`, `kubeconfig` (the admin's, a Path), `client` and `ca_pem`.

    `controllers` are kube-controller-manager's names; `arguments` are added to kube-apiserver's; `etcd` is a program.
    `storage` are the arguments for an etcd that runs already.
    """

    def __init__(self, folder, *, controllers=(), arguments=(), etcd=None, storage=(), port=0):
        self.folder = Path(folder)
        self._controllers = controllers
        self._arguments, self._storage = arguments, storage
        self._etcd = etcd or binaries.path("etcd")
        self._processes = {}
        self._ca_key = ec.generate_private_key(ec.SECP256R1())
        self._ca_name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kubernetes")])
        self.ca_pem = self._sign(self._ca_name, self._ca_key, x509.BasicConstraints(ca=True, path_length=None))
        free, self._etcd_port, self._peer_port = free_ports(3)
        self.port = port or free
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd_url = f"http://127.0.0.1:{self._etcd_port}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.kubeconfig = self.kubeconfig_for(ADMIN)
        self.client = connect(str(self.kubeconfig))

    def __enter__(self):
        try:
            if not self._storage:
                self._start_etcd()
            self._start_apiserver()
            eventually(self._ready, "kube-apiserver to be ready", START_SECONDS)
            if self._controllers:
                self.start_controllers(*self._controllers)
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self.client.close()
        while self._processes:
            _, process = self._processes.popitem()
            process.stdin.close()
            process.wait(START_SECONDS)

    def start_controllers(self, *names):
        """Run these controllers from now on, in a kube-controller-manager of their own. Repeating it is harmless."""
        label = "controllers-" + "-".join(names)
        if label not in self._processes:
            self._spawn(
                label,
                binaries.path("kube-controller-manager"),
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={','.join(names)}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=500",
            )

    def certificate_for(self, user, groups=("system:masters",)):
        """A client certificate and its key, as PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        name = x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, user)])
        return self._sign(name, key, x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH])), _pem(key)

    def kubeconfig_for(self, user, groups=("system:masters",)):
        """The path of a kubeconfig for `user`, whose requests `requests_of` then lists."""
        certificate, key = self.certificate_for(user, groups)
        credentials = {"client-certificate-data": _base64(certificate), "client-key-data": _base64(key)}
        return self._write(f"{user}.kubeconfig", json.dumps(self.kubeconfig_with(credentials), indent=1))

    def kubeconfig_with(self, user_section, **cluster_settings):
        """A kubeconfig for this server, as a mapping."""
        cluster = {"server": self.url, "certificate-authority-data": _base64(self.ca_pem), **cluster_settings}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user_section}],
        }

    def grant(self, user, rules):
        """Give `user` these RBAC rules in all namespaces."""
        metadata = {"name": f"lab-{secrets.token_hex(4)}"}
        self.client.create(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {"roleRef": {"kind": "ClusterRole", **metadata}, "subjects": [{"kind": "User", "name": user}]}
        self.client.create(f"{RBAC}/clusterrolebindings", {"metadata": metadata, **binding})
        rule = rules[0]
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
        review = {"spec": {"user": user, "resourceAttributes": {**attributes, "verb": rule["verbs"][0]}}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.client.create(reviews, review)["status"]["allowed"], f"the rights of {user}")

    def requests_of(self, user):
        """(verb, URI) of each request so far, from the audit log. The admin's are not recorded."""
        complete_lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in complete_lines if user in line)
        return [(event["verb"], event["requestURI"]) for event in events if event["user"].get("username") == user]

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{self._peer_port}"
        self._spawn(
            "etcd",
            self._etcd,
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls=http://127.0.0.1:{self._etcd_port}",
            f"--advertise-client-urls=http://127.0.0.1:{self._etcd_port}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
            "--unsafe-no-fsync",
        )
        eventually(self._etcd_listens, "etcd to listen", START_SECONDS)

    def _start_apiserver(self):
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("kubernetes")]
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kube-apiserver")])
        certificate_file = self._write("server.crt", self._sign(subject, key, x509.SubjectAlternativeName(names)))
        key_file = self._write("server.key", _pem(key))
        self._spawn(
            "kube-apiserver",
            binaries.path("kube-apiserver"),
            *(self._storage or [f"--etcd-servers={self.etcd_url}"]),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate_file}",
            f"--tls-private-key-file={key_file}",
            f"--client-ca-file={self._write('ca.crt', self.ca_pem)}",
            "--authorization-mode=Node,RBAC",
            "--enable-bootstrap-token-auth",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key_file}",
            f"--service-account-signing-key-file={key_file}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # No controller makes the default service accounts that this plugin would ask for.
            "--disable-admission-plugins=ServiceAccount",
            f"--audit-policy-file={self._write('audit-policy.json', json.dumps(AUDIT_POLICY))}",
            f"--audit-log-path={self.folder / 'audit.log'}",
            *self._arguments,
        )

    def _spawn(self, label, program, *arguments):
        command = [sys.executable, "-I", "-S", "-c", TETHER, program, *arguments]
        with (self.folder / f"{label}.log").open("wb") as log:
            self._processes[label] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )

    def _check_processes(self):
        for label, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{label} ended:\n{(self.folder / f'{label}.log').read_text()[-2000:]}")

    def _etcd_listens(self):
        self._check_processes()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._etcd_port)) == 0

    def _ready(self):
        self._check_processes()
        try:
            self.client.request("GET", "/readyz")
            return all(self.client.get(f"/api/v1/namespaces/{name}") for name in ("default", "kube-public"))
        except (Unreachable, Denied, ApiError):
            return False

    def _sign(self, subject, key, extension):
        now = datetime.datetime.now(datetime.UTC)
        builder = (
            x509.CertificateBuilder(self._ca_name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(hours=1))
            .not_valid_after(now + datetime.timedelta(days=30))
            .add_extension(extension, critical=key is self._ca_key)
            # Python 3.13 verifies strictly, and wants the next three.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca_key.public_key()), False)
            .add_extension(x509.KeyUsage(True, *[False] * 4, key is self._ca_key, *[False] * 3), critical=True)
        )
        return builder.sign(self._ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def _write(self, name, content):
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_text(content)
        return path


def _pem(key):
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(encoding, form, serialization.NoEncryption()).decode()


def _base64(text):
    return base64.b64encode(text.encode()).decode()
