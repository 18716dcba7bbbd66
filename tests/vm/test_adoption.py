"""A cluster that a plain kubeadm script has built is discovered and adopted, gains a worker, and is upgraded."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_bundle
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

from tests.lab import modules
from tests.vm.cluster import NEW, OLD, SMALL_NETWORK, Run, is_serving, patiently

pytestmark = pytest.mark.slow

SERVER, WORKER, SPARE = GUESTS = ["story-big-0", "story-box-0", "story-box-1"]
TOKEN, FLAG = "abcdef.0123456789abcdef", "--event-ttl=2h0m0s"
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
STATE = """
ctr -n k8s.io tasks list | sort; pidof kubelet containerd
find /etc/kubernetes -type f -exec md5sum {} + | sort; find /etc/kubernetes -printf '%p %m %T@\\n' | sort
"""
# What a person gives machines that are this slow.
WAITS = ("controlPlaneComponentHealthCheck", "kubeletHealthCheck", "etcdAPICall", "tlsBootstrap", "discovery")
TIMEOUTS = dict.fromkeys((*WAITS, "kubernetesAPICall", "upgradeManifests"), "15m")
PROBE = {"periodSeconds": 30, "timeoutSeconds": 60, "failureThreshold": 60}
SHARES = {"etcd": "250m", "kube-apiserver": "400m", "kube-controller-manager": "75m", "kube-scheduler": "50m"}
ELECTION = {"leader-elect-lease-duration": "90s", "leader-elect-renew-deadline": "80s"}
ELECTION["leader-elect-retry-period"] = "10s"


def flags(given):
    return [{"name": name, "value": value} for name, value in given.items()]


def kubeadm_script(address, server, image):
    head = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    node = {**head, "timeouts": TIMEOUTS, "patches": {"directory": "/etc/kubernetes/patches"}}
    node["nodeRegistration"] = {"kubeletExtraArgs": flags({"node-ip": address, "housekeeping-interval": "1m"})}
    files, discovery = {}, {"apiServerEndpoint": f"{server}:6443", "token": TOKEN, "unsafeSkipCAVerification": True}
    documents = [{**node, "kind": "JoinConfiguration", "discovery": {"bootstrapToken": discovery}}]
    if starts := address == server:
        init = {"localAPIEndpoint": {"advertiseAddress": address}, "bootstrapTokens": [{"token": TOKEN}]}
        shared = {**image, "kubernetesVersion": f"v{OLD}", "networking": {"podSubnet": "10.244.0.0/16"}}
        shared |= {"encryptionAlgorithm": "ECDSA-P256", "scheduler": {"extraArgs": flags(ELECTION)}}
        shared["controllerManager"] = {"extraArgs": flags({**ELECTION, "node-monitor-grace-period": "120s"})}
        shared["etcd"]["local"]["extraArgs"] = flags({"heartbeat-interval": "1000", "election-timeout": "10000"})
        documents = [{**node, "kind": "InitConfiguration", **init}, {**head, "kind": "ClusterConfiguration", **shared}]
        for name, share in SHARES.items():
            container = {"name": name, "livenessProbe": PROBE, "startupProbe": {**PROBE, "periodSeconds": 10}}
            container |= {"resources": {"requests": {"cpu": share}}, "env": flags({"GOGC": "300"})}
            container |= (
                {"readinessProbe": {**PROBE, "periodSeconds": 10}} if name in ("etcd", "kube-apiserver") else {}
            )
            files[f"/etc/kubernetes/patches/{name}.yaml"] = yaml.dump({"spec": {"containers": [container]}})
    files["/root/kubeadm.yaml"] = yaml.dump_all(documents)
    writes = "".join(f"cat > {path} <<'END'\n{text}END\n" for path, text in files.items())
    run = f"kubeadm {'init' if starts else 'join'} --config /root/kubeadm.yaml > /root/log 2>&1"
    return f"mkdir -p /etc/kubernetes/patches\n{writes}{run} && echo done || tail /root/log"


def add_flag_by_hand(cluster, api):
    assert (
        cluster.ssh(
            SERVER, f"sed 's/^    - kube-apiserver$/&\\n    - {FLAG}/' {MANIFEST} > /root/new; mv /root/new {MANIFEST}"
        )
        == ""
    )
    patiently(lambda: FLAG in server_command(api), "the API server with the flag")


def server_command(api):
    return api.get(f"/api/v1/namespaces/kube-system/pods/kube-apiserver-{SERVER}")["spec"]["containers"][0]["command"]


def all_serve(api, pods):
    return [is_serving(pod) for pod in api.list("/api/v1/pods")] == [True] * pods


def is_at_rest(cluster):
    """The other components may restart some time after the API server has."""
    before = cluster.ssh(SERVER, STATE)
    time.sleep(45)
    return cluster.ssh(SERVER, STATE) == before


@pytest.fixture(scope="module")
def theirs(cluster):
    """Gives each guest's entry for a declaration, the login, and a kubeconfig."""
    cluster.declaration = {"name": "story", "bootstrap": "none", "kubernetes_version": OLD, "backend": "qemu"}
    cluster.declaration["pools"] = [
        {"name": "big", "cpus": 2, "memory": "2560MiB"},
        {"name": "box", "count": 2, "cpus": 1, "memory": "1536MiB"},
    ]
    cluster.play("provision")
    cluster.play("bootstrap_check", "-e", "machinist_check_timeout=900")
    machines = {name: cluster.machine(name) for name in GUESTS}
    addresses = {name: machine["addresses"][0]["address"] for name, machine in machines.items()}
    image = json.loads(cluster.ssh(SERVER, "cat /usr/share/machinist/image.json"))["cluster_configuration"]
    scripts = {name: kubeadm_script(addresses[name], addresses[SERVER], image) for name in (SERVER, WORKER)}
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(cluster.ssh, scripts, scripts.values())) == ["done"] * 2
    hosts = {
        name: {
            "name": name,
            "address": "127.0.0.1",
            "node_ip": addresses[name],
            "ssh": {"port": m["details"]["ssh_port"]},
        }
        for name, m in machines.items()
    }
    login = {"user": "machinist", "private_key_file": str(cluster.key), "config_file": "/dev/null"}
    login |= {"known_hosts_file": str(cluster.folder / "known_hosts"), "host_key_checking": "accept_new"}
    admin = yaml.safe_load(cluster.ssh(SERVER, "cat /etc/kubernetes/admin.conf"))
    admin["clusters"][0]["cluster"] |= {"server": "https://127.0.0.1:16443", "tls-server-name": "kubernetes"}
    options = ["-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=QUIET"]
    way = [f"-i{cluster.key}", f"-p{hosts[SERVER]['ssh']['port']}", "-NL16443:127.0.0.1:6443", "machinist@127.0.0.1"]
    with subprocess.Popen(["ssh", *options, *way]) as tunnel, contextlib.ExitStack() as stack:
        stack.callback(tunnel.terminate)
        api, network = connect(admin), yaml.safe_load(SMALL_NETWORK.read_text())
        patiently(lambda: api.apply("/apis/apps/v1/namespaces/kube-system/daemonsets/small-network", network), "it")
        add_flag_by_hand(cluster, api)
        patiently(lambda: all_serve(api, 10) and is_at_rest(cluster), "all pods")
        yield hosts, login, admin


def play(playbook, file, *arguments):
    run = Run([f"machinist.k8s.{playbook}", "-e", f"@{file}", *arguments])
    assert run.wait() == 0, run.output[-3000:]
    return run.output


def test_it_is_adopted_untouched_then_grows_and_is_upgraded_with_its_flag(cluster, theirs):
    (hosts, login, admin), file = theirs, cluster.folder / "found.yml"
    api, before = connect(admin), [cluster.ssh(name, STATE) for name in (SERVER, WORKER)]
    assert all("RUNNING" in state and "kubelet.conf" in state for state in before)

    listed = [hosts[SERVER], hosts[WORKER]]
    found = modules.succeed(
        "cluster_discover", name="given", kubeconfig=admin, ssh=login, hosts=listed, output=str(file)
    )
    print(found["text"])
    assert (found["refusals"], found["unexpressed"], found["warnings"]) == ([], [], [])
    play("adopt", file, "-e", "machinist_confirm=given")
    assert "given is as declared" in play("provision", file)
    assert [cluster.ssh(name, STATE) for name in (SERVER, WORKER)] == before

    declaration = found["declaration"]
    declaration |= {"timeouts": {"phase": "30m", "ready": "15m"}, "packages": {"source": "preinstalled"}}
    declaration["pools"][1]["hosts"].append(hosts[SPARE])
    file.write_text(json.dumps({"machinist_cluster": declaration}))
    play("provision", file)
    patiently(lambda: all_serve(api, 12), "the pods of the new worker")

    declaration["kubernetes_version"] = NEW
    declaration["packages"] = {"source": "files", "directory": str(ensure_bundle(NEW, host_architecture(), Progress()))}
    declaration["kubeadm"] |= {"join_configuration": {"timeouts": TIMEOUTS}, "ignore_preflight_errors": ["CreateJob"]}
    declaration["rollout"] = {"max_unavailable": 2}
    file.write_text(json.dumps({"machinist_cluster": declaration}))
    play("upgrade", file)
    nodes = patiently(lambda: list(api.list("/api/v1/nodes")), "the Nodes")
    assert [node["status"]["nodeInfo"]["kubeletVersion"][: len(NEW) + 1] for node in nodes] == [f"v{NEW}"] * 3
    assert [node["spec"].get("providerID") for node in nodes] == [None, None, f"ssh://{SPARE}"]
    assert api.request("GET", "/version")["gitVersion"].startswith(f"v{NEW}")
    assert FLAG in cluster.ssh(SERVER, "xargs -0 < /proc/$(pidof kube-apiserver)/cmdline")
    assert "given is as declared" in play("provision", file)
