"""discover and adopt on a real API server and sshd, with what real kubeadm makes. Only the kubelet is a stand-in."""

import contextlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._model.stock import COMPONENTS

from tests.lab import binaries, playbooks
from tests.lab.apiserver import RBAC, ApiServer
from tests.lab.joinable import SYSTEM, VERSION, Joinable
from tests.lab.modules import fail, succeed

ADDRESS = "192.0.2.7"
NETWORKING = {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12", "dnsDomain": "cluster.local"}
AUDIT_POLICY = "/etc/kubernetes/audit.yaml"
FILES = "find /etc/kubernetes /var/lib -type f -exec md5sum {} + | sort"


@cache
def printed_defaults(version):
    components = "--component-configs=KubeletConfiguration,KubeProxyConfiguration"
    text = subprocess.check_output([binaries.kubeadm(version), "config", "print", "init-defaults", components])
    return list(yaml.safe_load_all(text))[1:]


def rendered(folder, version, name, configuration):
    """The static pods. A dry run writes only into `folder`."""
    init = {"apiVersion": configuration["apiVersion"], "kind": "InitConfiguration"}
    init |= {"localAPIEndpoint": {"advertiseAddress": ADDRESS}, "nodeRegistration": {"name": name}}
    folder.mkdir()
    (folder / "config").write_text(yaml.dump_all([init, configuration]))
    for phase in (["control-plane", "all"], ["etcd", "local"]):
        command = [binaries.kubeadm(version), "init", "phase", *phase, "--dry-run", f"--config={folder / 'config'}"]
        subprocess.run(command, env={"KUBEADM_INIT_DRYRUN_DIR": str(folder)}, check=True, capture_output=True)
    return {name: yaml.safe_load(next(folder.rglob(f"{name}.yaml")).read_text()) for name in COMPONENTS}


class Theirs:
    """A cluster with the control plane m1, of which only the API knows."""

    def __init__(self, world, folder):
        self.world, self.client, self.folder = world, world.client, folder
        self.kubeconfig = str(world.apiserver.kubeconfig_for(world.name))

    def build(self, version=VERSION, *, kubelet=(), **more):
        configuration, self.kubelet, proxy = printed_defaults(version)
        self.kubelet = {**self.kubelet, **dict(kubelet)}
        configuration = {**configuration, "kubernetesVersion": f"v{version}", "networking": NETWORKING, **more}
        self.pods = rendered(self.folder / "rendered", version, "m1", configuration)
        for name, key, document in (
            ("kubeadm-config", "ClusterConfiguration", configuration),
            ("kubelet-config", "kubelet", self.kubelet),
            ("kube-proxy", "config.conf", {**proxy, "clusterCIDR": NETWORKING["podSubnet"]}),
        ):
            self.put(f"{SYSTEM}/configmaps", name, "v1", "ConfigMap", data={key: yaml.dump(document)})
        self.node("m1", version, {"node-role.kubernetes.io/control-plane": ""})
        self.mirror()

    def put(self, collection, name, version, kind, **fields):
        metadata = {"name": name, **fields.pop("metadata", {})}
        self.client.apply(f"{collection}/{name}", {"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    def mirror(self):
        for name, pod in self.pods.items():
            self.client.request(
                "DELETE", f"{SYSTEM}/pods", query={"labelSelector": f"component={name}"}, body={"gracePeriodSeconds": 0}
            )
            spec, labels = {**pod["spec"], "nodeName": "m1"}, pod["metadata"]["labels"]
            self.put(f"{SYSTEM}/pods", f"{name}-m1", "v1", "Pod", metadata={"labels": labels}, spec=spec)

    def node(self, name, version, labels):
        system = {"kubeletVersion": f"v{version}", "containerRuntimeVersion": "containerd://2.1.0"}
        system["bootID"] = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": system}
        status["addresses"] = [{"type": "InternalIP", "address": ADDRESS if name == "m1" else "192.0.2.8"}]
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **labels}
        self.client.delete(f"/api/v1/nodes/{name}")
        self.client.create("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})

    def host(self, short, node, *flags, config="/var/lib/kubelet/config.yaml"):
        host, server = self.world.host(short), self.world.apiserver
        login = "/var/lib/kubelet/pki/kubelet-client-current.pem"
        host.write(login, "".join(server.certificate_for(f"system:node:{node}")))
        host.write("/etc/kubernetes/kubelet.conf", yaml.dump(server.kubeconfig_with({"client-certificate": login})))
        host.write("/var/lib/kubelet/config.yaml", yaml.dump(self.kubelet))
        for key in ("ca", "front-proxy-ca", "etcd/ca") * (node == "m1"):
            host.write(f"/etc/kubernetes/pki/{key}.key", "secret")
        host.write("/run/lab/kubelet", "sleep 600; true\n")
        kubelet = 'setsid bash /run/lab/kubelet "$@" < /dev/null &> /dev/null & echo $!'
        pid = host.run(kubelet, f"--config={config}", *flags).strip()
        host.fake(
            "systemctl", f'[ "$1" = show ] && echo {pid} || echo EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env'
        )
        return host

    def login(self):
        files = {"private_key_file": "id_lab", "known_hosts_file": "known_hosts"}
        return {
            "user": "root",
            "config_file": os.devnull,
            **{key: str(self.folder / name) for key, name in files.items()},
        }

    def discover(self, **options):
        return succeed("cluster_discover", name=self.world.name, kubeconfig=self.kubeconfig, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("server"), arguments=["--allow-privileged"]) as server:
        labels, create = {"app": "proxy"}, server.client.create
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        create("/apis/apps/v1/namespaces/kube-system/daemonsets", {"metadata": {"name": "kube-proxy"}, "spec": spec})
        create(f"{SYSTEM}/services", {"metadata": {"name": "kube-dns"}, "spec": {"ports": [{"port": 53}]}})
        binding = {
            "metadata": {"name": "kubeadm:bootstrap-signer-clusterinfo"},
            "roleRef": {"kind": "Role", "name": "a"},
        }
        create(f"{RBAC}/namespaces/kube-public/rolebindings", binding)
        yield server


@pytest.fixture
def theirs(server, tmp_path):
    with Joinable(server, tmp_path) as world, contextlib.ExitStack() as stack:
        stack.callback(server.client.delete, "/api/v1/nodes/w1.example.com")
        yield Theirs(world, tmp_path)


@pytest.mark.parametrize("version", [*binaries.OLDER_VERSIONS, VERSION])
@pytest.mark.parametrize("networking", [NETWORKING, {"serviceSubnet": "10.96.0.0/12", "dnsDomain": "cluster.local"}])
def test_nothing_of_what_kubeadm_does_by_itself_is_declared_or_listed(theirs, version, networking):
    theirs.build(version, networking=networking)
    found = theirs.discover()
    found["declaration"].get("kubeadm", {}).get("kube_proxy_configuration", {}).pop("clusterCIDR", None)
    assert not any(found["declaration"].get("kubeadm", {}).values())
    assert (found["unexpressed"], found["refusals"]) == ([], [])
    assert {verb for verb, _ in theirs.world.apiserver.requests_of(theirs.world.name)} == {"get", "list"}


def test_what_was_added_by_hand_is_declared_so_that_kubeadm_makes_the_same_and_no_secret_is(theirs, tmp_path):
    theirs.build(kubelet={"maxPods": 200, "failSwapOn": False}, scheduler={"extraArgs": [{"name": "v", "value": "2"}]})
    pod = theirs.pods["kube-apiserver"]["spec"]
    container = pod["containers"][0]
    container["command"] += [f"--audit-policy-file={AUDIT_POLICY}", "--oidc-client-secret=hunter2", "--odd={{ 7 * 7 }}"]
    container["volumeMounts"].append({"name": "audit", "mountPath": AUDIT_POLICY, "readOnly": True})
    pod["volumes"].append({"name": "audit", "hostPath": {"path": AUDIT_POLICY, "type": "File"}})
    etcd = theirs.pods["etcd"]["spec"]["containers"][0]
    etcd["command"].append(f"--listen-metrics-urls=http://{ADDRESS}:2381")
    etcd["resources"]["limits"] = {"memory": "1Gi"}
    theirs.mirror()
    host = theirs.host("m1", "m1", "--max-pods", "150", "--node-ip=192.0.2.7")
    host.write(AUDIT_POLICY, "kind: Policy\n", 0o600)
    before, output = host.run(FILES), tmp_path / "found.yml"
    options = {"ssh": theirs.login(), "hosts": [{"name": "any", "address": "127.0.0.1", "ssh": {"port": host.port}}]}

    found = theirs.discover(**options, output=str(output))

    assert (found["changed"], found["warnings"], host.run(FILES)) == (True, [], before)
    assert found["unexpressed"] == [
        "The first upgrade would lose on m1: etcd's flag listen-metrics-urls; etcd's resources."
    ]
    assert "hunter2" not in json.dumps(found)
    assert "!unsafe '{{ 7 * 7 }}'" in output.read_text()
    declaration = found["declaration"]
    assert declaration["files"] == [
        {"path": AUDIT_POLICY, "role": "control_plane", "mode": "0600", "content": "kind: Policy\n"}
    ]
    assert declaration["kubeadm"]["kubelet_configuration"] == {"failSwapOn": False, "maxPods": 200}
    assert declaration["kubeadm"]["kubelet_args"] == {"max-pods": "150"}
    text = json.dumps(declaration["kubeadm"]["cluster_configuration"]).replace(
        "{{ secret_oidc_client_secret }}", "hunter2"
    )
    configuration = {**printed_defaults(VERSION)[0], "kubernetesVersion": f"v{VERSION}", "networking": NETWORKING}
    for name, again in rendered(tmp_path / "again", VERSION, "m1", configuration | json.loads(text)).items():
        for key in ("command", "volumeMounts") * (name != "etcd"):
            old, new = (
                sorted(map(yaml.dump, each["spec"]["containers"][0][key])) for each in (theirs.pods[name], again)
            )
            assert old == new
    assert not theirs.discover(**options, output=str(output))["changed"]
    output.write_text("mine")
    assert "says something else" in fail("cluster_discover", name="a", kubeconfig=theirs.kubeconfig, output=str(output))


def test_the_workers_of_a_kubespray_cluster_are_adopted_by_its_inventory_and_given_up(theirs, tmp_path):
    theirs.build()
    data = theirs.client.get(f"{SYSTEM}/configmaps/kubeadm-config")["data"]
    configuration = yaml.safe_load(data["ClusterConfiguration"]) | {"certificatesDir": "/etc/kubernetes/ssl"}
    configuration["etcd"] = {"external": {"endpoints": ["https://192.0.2.7:2379"]}}
    theirs.put(
        f"{SYSTEM}/configmaps",
        "kubeadm-config",
        "v1",
        "ConfigMap",
        data={"ClusterConfiguration": yaml.dump(configuration)},
    )
    theirs.node("w1.example.com", VERSION, {"disk": "ssd"})
    hosts = {
        name: theirs.host(name[:2], name, config="/etc/kubernetes/kubelet-config.yaml")
        for name in ("m1", "w1.example.com")
    }
    worker, login = hosts["w1.example.com"], theirs.login()
    lines = [f"{name} ansible_host=127.0.0.1 ansible_port={host.port}" for name, host in hosts.items()]
    lines += ["[kube_control_plane]", "m1", "[kube_node]", *hosts, "[all:vars]", "ansible_user=root"]
    lines += [f"ansible_ssh_private_key_file={login['private_key_file']}"]
    lines += [f"ansible_ssh_common_args='-F /dev/null -o UserKnownHostsFile={login['known_hosts_file']}'"]
    (tmp_path / "inventory.ini").write_text("\n".join(lines))
    before, name = worker.run(FILES), theirs.world.name

    def run(playbook, *arguments, **variables):
        return playbooks.run(
            "ansible-playbook",
            f"machinist.k8s.{playbook}",
            "-i",
            "inventory.ini",
            *arguments,
            "-e",
            json.dumps(variables),
            folder=tmp_path,
        )

    shown = run("discover", machinist_name=name, machinist_kubeconfig=theirs.kubeconfig, machinist_output="found.yml")
    assert "w1.example.com can be drained, rebooted and removed" in shown
    (pool,) = yaml.safe_load((tmp_path / "found.yml").read_text())["machinist_cluster"]["pools"]
    assert pool["hosts"] == [{"name": "w1.example.com", "inventory_host": "w1.example.com", "node_ip": "192.0.2.8"}]
    run("adopt", "-e", "@found.yml", machinist_confirm=name)
    assert {
        line.split()[1].rpartition("/")[0] for line in {*worker.run(FILES).splitlines()} - {*before.splitlines()}
    } == {
        "/var/lib/machinist",
        "/var/lib/machinist/phases",
    }
    assert f"{name} is as declared: 1 worker" in run("provision", "-e", "@found.yml")
    run("release", "-e", "@found.yml", machinist_confirm=name)
    assert worker.run(FILES) == before
    assert "machinist.k8s/" not in json.dumps(theirs.client.get("/api/v1/nodes/w1.example.com"))
