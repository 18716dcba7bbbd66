"""Somebody else's cluster, and hosts that can join it without becoming nodes.

The API server and sshd are real. kubeadm is a stand-in: it checks the token and the CA's hash against the server, and
registers a Ready Node as the kubelet would. Every program that would change the kernel or a service is a fake.
"""

import base64
import contextlib
import hashlib
import json
import os
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Denied, MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._commands import cluster_kubeconfig
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import CONTROL_PLANE_LABEL
from ansible_collections.machinist.k8s.plugins.module_utils._observe import api as access
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.lab import modules
from tests.lab.apiserver import eventually
from tests.lab.sshd import FAKES, SshHost

VERSION = "1.34.3"
SYSTEM = "/api/v1/namespaces/kube-system"
CALLS = "/run/lab/calls"
DISARMED = (
    *("ctr", "systemctl", "reboot", "shutdown", "sysctl", "modprobe", "swapoff", "nft", "apt-get", "dnf", "kubelet"),
    *(f"{family}{tool}" for family in ("iptables", "ip6tables") for tool in ("", "-save", "-restore")),
)

_RECORD = f'echo "${{0##*/}} $*" >> {CALLS}\n'
_IP = """
case $* in
  *"address show"*) echo "2: eth0 inet $address/24 scope global eth0" ;;
  *"route show default") echo "default via 192.0.2.254 dev eth0" ;;
esac
"""
# `kubeadm join ENDPOINT --token TOKEN --discovery-token-ca-cert-hash HASH` is the form for setup scripts.
_KUBEADM = r"""
tell() { curl -q -sS --noproxy '*' --fail-with-body --data-binary @- "$kubelet/$1"; }
case $1 in
  join)
    if [ -e /run/lab/failure ]; then cat /run/lab/failure >&2; exit 1; fi
    if [ "$2" = --config ]; then cat "$3"; else
      printf '{"nodeRegistration": {"name": "%s"}, "discovery": {"bootstrapToken": ' "$HOSTNAME"
      printf '{"apiServerEndpoint": "%s", "token": "%s", "caCertHashes": ["%s"]}}}' "$2" "$4" "$6"
    fi | tell join || exit 1
    mkdir -p /etc/kubernetes
    : > /etc/kubernetes/kubelet.conf ;;
  upgrade) printf '{"name": "%s", "version": "%s"}' "$HOSTNAME" "$3" | tell upgrade ;;
esac
"""
_INIT = 'if [ "$1 $2" = "init --config" ]; then cp "$3" /run/lab/init; cp /run/lab/admin.conf /etc/kubernetes/; fi'


class Joinable:
    """Use as a context manager. Our cluster is called `name`, and each host NAME-SHORTNAME.

    `joins` has each JoinConfiguration that kubeadm was given, by host. On a host, `kubeadm upgrade node VERSION` makes
    its Node report that version.
    """

    def __init__(self, apiserver, folder):
        self.apiserver, self.client, self.folder = apiserver, apiserver.client, folder
        self.name = f"j{secrets.token_hex(3)}"
        self.hosts = {}
        self.joins = {}
        self.kubelet_version = VERSION
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.announce(VERSION)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Kubelet)
        self._server.world = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(self._server.server_close)
        self._stack.callback(self._server.shutdown)
        return self

    def __exit__(self, *exception):
        for host in self.hosts.values():
            self.client.delete(f"/api/v1/nodes/{host.name}")
        self._stack.close()

    def announce(self, version):
        """Publish what kubeadm publishes of a cluster of that version."""
        networking = {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12", "dnsDomain": "cluster.local"}
        configuration = {"kubernetesVersion": f"v{version}", "networking": networking}
        public = {"clusters": self.apiserver.kubeconfig_with({})["clusters"]}
        for namespace, name, data in (
            ("kube-system", "kubeadm-config", {"ClusterConfiguration": json.dumps(configuration)}),
            ("kube-public", "cluster-info", {"kubeconfig": json.dumps(public)}),
        ):
            manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
            self.client.apply(f"/api/v1/namespaces/{namespace}/configmaps/{name}", manifest)

    def host(self, short):
        """The SshHost, started on first use."""
        if short not in self.hosts:
            host = self._stack.enter_context(SshHost(self.folder, f"{self.name}-{short}"))
            host.fake("fake", _RECORD)
            host.run(f": > {CALLS}; for program; do ln -s fake {FAKES}/$program; done", *DISARMED)
            host.fake("ip", f"address=192.0.2.{len(self.hosts) + 1}{_IP}")
            host.fake("kubeadm", f"{_RECORD}kubelet=http://127.0.0.1:{self._server.server_port}{_KUBEADM}")
            self.hosts[short] = host
        return self.hosts[short]

    def declaration(self, *shorts, pool=(), **cluster):
        """One pool of these hosts. `pool` and `cluster` are laid over its keys."""
        hosts = [self.host(short) for short in shorts]
        listed = [{"name": host.name, "address": "127.0.0.1", "ssh": {"port": host.port}} for host in hosts]
        files = {"private_key_file": self.folder / "id_lab", "known_hosts_file": self.folder / "known_hosts"}
        return {
            "name": self.name,
            "kubernetes_version": VERSION,
            "backend": "ssh",
            "join": {"kubeconfig": str(self.apiserver.kubeconfig)},
            "ssh": {"user": "root", "config_file": os.devnull, **{key: str(path) for key, path in files.items()}},
            "skip_phases": ["host", "packages", "runtime"],
            "pools": [{"name": "work", "hosts": listed, **dict(pool)}],
            **cluster,
        }

    @contextlib.contextmanager
    def own_cluster(self, *, pool=(), **cluster):
        """Gives the declaration of a cluster of ours on the host cp, for `provision`. The server's log has its name."""
        host, with_port = self.host("cp"), (access, cluster_kubeconfig)
        host.fake("kubeadm", _INIT)
        host.write("/run/lab/admin.conf", self.apiserver.kubeconfig_for(self.name).read_text())
        declaration = self.declaration("cp", pool={"role": "control_plane", **dict(pool)}, **cluster)
        del declaration["join"]
        labels = {"machinist.k8s/cluster": self.name, "machinist.k8s/pool": "work", CONTROL_PLANE_LABEL: ""}
        status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": f"v{VERSION}"}}
        self.client.create("/api/v1/nodes", {"metadata": {"name": host.name, "labels": labels}, "status": status})
        with pytest.MonkeyPatch.context() as patch:
            for module in with_port:
                patch.setattr(module, "API_PORT", self.apiserver.port)
            yield declaration
        self.client.delete(f"{SYSTEM}/configmaps/machinist")

    def provision(self, declaration, **options):
        return modules.succeed("cluster_apply", cluster=declaration, inventory=False, **options)

    def fail_kubeadm(self, short, output):
        """Each join on that host prints `output` and fails; None ends that."""
        if output is None:
            self.host(short).run("rm /run/lab/failure")
        else:
            self.host(short).write("/run/lab/failure", output + "\n")

    def calls(self, short, program):
        """The arguments of each call of a fake program so far."""
        calls = (line.partition(" ") for line in self.host(short).read(CALLS).splitlines())
        return [arguments for name, _, arguments in calls if name == program]

    def node(self, short):
        return self.client.get(f"/api/v1/nodes/{self.name}-{short}")

    def events(self, short):
        """The reason of each Event of that Node."""
        fields = {"involvedObject.name": f"{self.name}-{short}"}
        return [event["reason"] for event in self.client.list("/api/v1/namespaces/default/events", fields=fields)]

    def tokens(self):
        """The bootstrap tokens that were issued in our cluster's name."""
        return list(self.client.list(f"{SYSTEM}/secrets", labels={"machinist.k8s/cluster": self.name}))

    @property
    def lease_path(self):
        return f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/machinist-{self.name}"

    def lease(self):
        """Its holder, or None."""
        return (self.client.get(self.lease_path) or {}).get("spec", {}).get("holderIdentity") or None

    def issued_secrets(self):
        """The secret half of each token that kubeadm was given."""
        configurations = (one for attempts in self.joins.values() for one in attempts)
        return {one["discovery"]["bootstrapToken"]["token"].partition(".")[2] for one in configurations}

    def _join(self, configuration):
        registration, discovery = configuration["nodeRegistration"], configuration["discovery"]["bootstrapToken"]
        name = registration["name"]
        self.joins.setdefault(name, []).append(configuration)
        key = x509.load_pem_x509_certificate(self.apiserver.ca_pem.encode()).public_key()
        ca_hash = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()
        if discovery["caCertHashes"] != [f"sha256:{ca_hash}"]:
            raise MachinistError("the CA's hash differs")
        if f"https://{discovery['apiServerEndpoint']}" != self.apiserver.url:
            raise MachinistError("that is not the cluster's endpoint")
        eventually(lambda: self._accepts(discovery["token"]), "the server to accept the token", 30)
        flags = {flag["name"]: flag["value"] for flag in registration.get("kubeletExtraArgs", ())}
        labels = dict(pair.split("=") for pair in flags.get("node-labels", "").split(",") if pair)
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
            "spec": {"taints": registration.get("taints", []), "providerID": flags.get("provider-id", "")},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": flags["node-ip"]}] if "node-ip" in flags else [],
                "nodeInfo": {"kubeletVersion": f"v{self.kubelet_version}"},
            },
        }
        taints = self.client.create("/api/v1/nodes", node)["spec"].get("taints", [])
        # The server taints every new Node, and the node controller lifts that once it is Ready.
        kept = [taint for taint in taints if taint["key"] != "node.kubernetes.io/not-ready"]
        self.client.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": kept}})
        ca = base64.b64encode(self.apiserver.ca_pem.encode()).decode()
        self.host(name.removeprefix(f"{self.name}-")).run(
            "mkdir -p /etc/kubernetes/pki; base64 -d > /etc/kubernetes/pki/ca.crt", stdin=ca
        )

    def _accepts(self, token):
        with contextlib.closing(connect(self.apiserver.kubeconfig_with({"token": token}))) as client:
            try:
                return client.get("/api")
            except Denied:
                return False

    def _upgrade(self, request):
        status = {"nodeInfo": {"kubeletVersion": f"v{request['version']}"}}
        self.client.patch(f"/api/v1/nodes/{request['name']}/status", {"status": status})


class _Kubelet(BaseHTTPRequestHandler):
    def do_POST(self):
        world = self.server.world
        status, answer = 200, "This node has joined the cluster."
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            {"/join": world._join, "/upgrade": world._upgrade}[self.path](body)
        except (MachinistError, TimeoutError, ValueError) as error:
            status, answer = 400, f"error execution phase preflight: {error}"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"{answer}\n".encode())

    def log_message(self, *arguments):
        pass
