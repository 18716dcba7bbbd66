"""A cluster that somebody else has built in the in-memory world, and the scripts that meet its nodes."""

import base64
import datetime
import hashlib
import json
from functools import cache

from ansible_collections.machinist.k8s.plugins.module_utils._model import stock
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.histories.api import CLUSTER_INFO, CONFIG_MAPS, DNS_PODS, DNS_SERVICE, KUBEADM_CONFIG, NODES, store
from tests.histories.world import Disk, EtcdMember, Failure

VERSION, FRONT = "1.33.4", "10.8.0.1"
ANONYMOUS = (
    "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo"
)
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


@cache
def _login_of(node):
    key, day = Ed25519PrivateKey.generate(), datetime.datetime(2020, 1, 1)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"system:node:{node}")])
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(key, None)
    return _encoded(certificate.public_bytes(Encoding.PEM).decode())


def build(world, authority, servers, workers, **configuration):
    """Each API server has the flag `by-hand`, which kubeadm's ConfigMap lacks."""
    world.front, world.clusters_started, world.has_a_foreign_network = FRONT, 1, True
    networking = {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12", "dnsDomain": "cluster.local"}
    configuration = {
        "kubernetesVersion": f"v{VERSION}",
        "clusterName": "kubernetes",
        "controlPlaneEndpoint": f"{FRONT}:6443",
        "networking": networking,
        **configuration,
    }
    for name in (*servers, *workers):
        world.hosts[name] = computer = world.new_computer(name, kubelet=VERSION)
        computer.disk = Disk(joined=True, unmarked=True, kubeadm=VERSION, kubelet=VERSION, api_addresses=(FRONT,))
        node = {"metadata": {"name": name, "labels": {"rack": "a"}, "annotations": {}}, "spec": {}}
        if name in servers:
            computer.disk.control_plane, computer.disk.api_server = True, VERSION
            computer.disk.flags = {"kube-apiserver": {"by-hand": "yes"}}
            world.members.append(EtcdMember(str(world.number()), name, computer.address))
            node["metadata"]["labels"][CONTROL_PLANE] = ""
            node["spec"] = {"taints": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}], "providerID": f"odd:{name}"}
            for component in stock.COMPONENTS:
                store(world, f"{DNS_PODS}/{component}-{name}", _mirror_pod(component, configuration, computer))
        store(world, f"{NODES}/{name}", node)
    endpoint = configuration["controlPlaneEndpoint"] or f"{world.hosts[servers[0]].address}:6443"
    public = {"server": f"https://{endpoint}", "certificate-authority-data": authority}
    ports = [{"protocol": "UDP", "port": 53, "targetPort": 53}]
    for path, item in {
        "/api/v1/namespaces/kube-system": {},
        "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy": {},
        ANONYMOUS: {},
        DNS_SERVICE: {"spec": {"clusterIP": "10.96.0.10", "ports": ports, "selector": {"app": "dns"}}},
        CLUSTER_INFO: {"data": {"kubeconfig": json.dumps({"clusters": [{"cluster": public}]})}},
        KUBEADM_CONFIG: {"data": {"ClusterConfiguration": json.dumps(configuration)}},
        f"{CONFIG_MAPS}/kubelet-config": {"data": {"kubelet": json.dumps({"cgroupDriver": "systemd"})}},
        f"{CONFIG_MAPS}/kube-proxy": {"data": {"config.conf": "mode: ipvs", "kubeconfig.conf": json.dumps(public)}},
    }.items():
        store(world, path, item)


def _mirror_pod(component, configuration, computer):
    flags = stock.stock_flags(component, configuration, computer.name, computer.address)
    flags |= computer.disk.flags.get(component, {})
    container = {
        "command": [component, *(f"--{name}={value}" for name, value in flags.items())],
        "image": f"registry.k8s.io/{component}:v{VERSION}",
        "resources": {"requests": stock.REQUESTS[component]},
        "livenessProbe": {"failureThreshold": 8},
    }
    metadata = {"name": f"{component}-{computer.name}", "namespace": "kube-system"}
    metadata["labels"] = {"tier": "control-plane", "component": component}
    metadata["annotations"] = {"kubernetes.io/config.mirror": "x"}
    volumes = [{"name": "etcd-data", "hostPath": {"path": "/var/lib/etcd"}}]
    spec = {"nodeName": computer.name, "containers": [container], "volumes": volumes}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}


class Takeover:
    def survey(self, **_):
        disk, computer = self.disk, self.computer
        lines = [f"boot {computer.boot_id}"]
        if disk.joined:
            command = "kubelet\0--config=/var/lib/kubelet/config.yaml\0"
            lines += [f"certificate {_login_of(computer.name)}", f"ca {self.authority()}", "packaged"]
            lines += [f"command {_encoded(command)}", f"kubelet {_encoded('cgroupDriver: systemd')}"]
            lines += ["keys"] * disk.control_plane + ["reads_flags"] * disk.stock_unit
        for path, text in disk.texts.items():
            lines += [f"sum 644 {hashlib.sha256(text.encode()).hexdigest()} {path}", f"text {_encoded(text)} {path}"]
        return "\n".join(lines)

    def adopt(self, boot, content, claim, phases, **_):
        disk = self.disk
        if boot != self.computer.boot_id or (disk.record and claim not in disk.record):
            raise Failure("It has restarted, or has been claimed meanwhile.")
        disk.conditions = {phase: f"Done {stamp}" for phase, stamp in map(str.split, phases.splitlines())}
        disk.record, disk.intent, disk.unmarked = disk.record or content, "adopt", False

    def disown(self, claim, **_):
        disk = self.disk
        if disk.record and not (claim and claim in disk.record):
            raise Failure("It has been claimed anew.")
        disk.record, disk.intent, disk.unmarked, disk.conditions = "", "", True, {}
