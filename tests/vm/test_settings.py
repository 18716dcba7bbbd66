"""A living cluster is changed in place, while a pod runs. Each test goes on from the one before."""

import base64
import json
import subprocess

import pytest

from tests.vm.cluster import patiently

pytestmark = pytest.mark.slow

SERVER, WORKER = "story-cp-0", "story-work-0"
SECRETS = "/api/v1/namespaces/default/secrets"
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
POLICY = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "verbs": ["create"]}]}
UNIT = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/cp /etc/story/token /run/seen\n"
ETCD = "curl -s --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key https://127.0.0.1:2379"


@pytest.fixture(scope="module", autouse=True)
def undisturbed(cluster):
    """Gives a check that no machine was replaced, and that the pod has kept its container."""
    cluster.pool("work")["count"], cluster.declaration["encryption"] = 1, {"enabled": False}
    cluster.play("provision")

    def state():
        (pod,) = patiently(lambda: cluster.ready_pods(app="web"), "the pod")
        uids = {name: node["metadata"]["uid"] for name, node in cluster.nodes().items()}
        return uids, pod["status"]["containerStatuses"][0]["containerID"]

    cluster.deploy(1, min_available=0)
    before = state()

    def check():
        assert cluster.is_settled()
        assert state() == before

    return check


def processes(cluster, machine, *names):
    return [cluster.ssh(machine, f"pidof {name}") for name in names]


def server_flags(cluster):
    return cluster.declaration["kubeadm"]["cluster_configuration"]["apiServer"]["extraArgs"]


def stored(cluster):
    """The Secret as etcd has it."""
    body = json.dumps({"key": base64.b64encode(b"/registry/secrets/default/story").decode()})
    answer = cluster.ssh(SERVER, f"cd /etc/kubernetes/pki/etcd; {ETCD}/v3/kv/range -d '{body}'")
    return base64.b64decode(json.loads(answer)["kvs"][0]["value"])


def test_an_audit_policy_and_more_pods(cluster, undisturbed):
    others = processes(cluster, SERVER, "etcd", "kubelet", "containerd")
    volumes = [("policy", "/etc/kubernetes/audit"), ("log", "/var/log/audit-story")]
    server = {
        "certSANs": ["story.example"],
        "extraArgs": {
            "audit-policy-file": "/etc/kubernetes/audit/policy.json",
            "audit-log-path": f"{volumes[1][1]}/log",
        },
        "extraVolumes": [
            {"name": n, "hostPath": p, "mountPath": p, "pathType": "DirectoryOrCreate"} for n, p in volumes
        ],
    }
    policy = {"path": "/etc/kubernetes/audit/policy.json", "content": json.dumps(POLICY), "role": "control_plane"}
    cluster.declaration |= {"files": [policy], "kubeadm": {"cluster_configuration": {"apiServer": server}}}
    cluster.pool("work")["kubeadm"] = {"kubelet_configuration": {"maxPods": 123}}

    assert "restarts kube-apiserver; the API will be away" in cluster.play("provision")

    patiently(lambda: cluster.ssh(SERVER, "grep -m 1 audit.k8s.io /var/log/audit-story/log"), "the audit log")
    patiently(lambda: cluster.nodes()[WORKER]["status"]["capacity"]["pods"] == "123", "the new capacity")
    assert cluster.nodes()[SERVER]["status"]["capacity"]["pods"] == "110"
    assert "DNS:story.example" in cluster.ssh(SERVER, "openssl s_client 127.0.0.1:6443 </dev/null | openssl x509 -text")
    assert processes(cluster, SERVER, "etcd", "kubelet", "containerd") == others
    undisturbed()


def test_the_machine_takes_an_unknown_flag_back_after_the_controller_is_killed(cluster, undisturbed):
    before = cluster.ssh(SERVER, f"cat {MANIFEST}")
    server_flags(cluster)["no-such-flag"] = "1"
    run = cluster.start("provision")
    patiently(lambda: cluster.ssh(SERVER, f"grep no-such-flag {MANIFEST}") or run.process.poll(), "the new manifest")
    run.kill()

    log = patiently(
        lambda: cluster.ssh(SERVER, "cd /var/lib/machinist; grep -q 'are back' logs/settings && cat logs/settings"),
        "the rollback",
    )
    assert "unknown flag: --no-such-flag" in log
    assert "the node is healthy" in log
    assert cluster.ssh(SERVER, f"cat {MANIFEST}") == before
    assert "no-such-flag" not in json.dumps(cluster.api.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config"))

    del server_flags(cluster)["no-such-flag"]
    server = processes(cluster, SERVER, "kube-apiserver")
    assert "an earlier run did not finish it" in cluster.play("provision")
    assert processes(cluster, SERVER, "kube-apiserver") == server
    undisturbed()


def test_a_secret_is_unreadable_in_etcd_before_and_after_a_rotation(cluster, undisturbed):
    cluster.api.create(SECRETS, {"metadata": {"name": "story"}, "stringData": {"word": "swordfish"}, "immutable": True})
    assert b"swordfish" in stored(cluster)
    cluster.declaration["encryption"] = {"enabled": True}
    cluster.play("provision")
    before, server = stored(cluster), processes(cluster, SERVER, "kube-apiserver")
    cluster.play("rotate_encryption_key")
    after = stored(cluster)

    for value in (before, after):
        assert value.startswith(b"k8s:enc:secretbox:v1:") and b"swordfish" not in value
    old, new = (value.split(b":")[4].decode() for value in (before, after))
    keys = cluster.ssh(SERVER, "cat /etc/kubernetes/pki/machinist-encryption.json")
    assert (old in keys, new in keys) == (False, True)
    assert base64.b64decode(cluster.api.get(f"{SECRETS}/story")["data"]["word"]) == b"swordfish"
    assert processes(cluster, SERVER, "kube-apiserver") == server
    undisturbed()


def test_a_bad_kubelet_flag_is_taken_back_with_all_that_came_with_it(cluster, undisturbed):
    pool = cluster.pool("work")
    pool["kubeadm"]["kubelet_args"] = {"no-such-flag": 1}
    pool |= {"files": [{"path": "/etc/motd", "content": "new\n"}], "sysctl": {"vm.max_map_count": 300000}}
    state = "cat /etc/motd /proc/sys/vm/max_map_count /var/lib/kubelet/kubeadm-flags.env"
    before, run = cluster.ssh(WORKER, f"echo old > /etc/motd; {state}"), cluster.start("provision")

    assert run.wait() != 0
    assert "unknown flag: --no-such-flag" in run.output
    assert cluster.ssh(WORKER, state) == before
    del pool["kubeadm"]["kubelet_args"], pool["files"], pool["sysctl"]
    undisturbed()


def test_extras_come_are_put_back_and_go(cluster, undisturbed, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    key, cri = (tmp_path / "key.pub").read_text(), "io.containerd.grpc.v1.cri"
    extras = {
        "files": [
            {"path": "/etc/motd", "content": "ours\n"},
            {"path": "/etc/systemd/system/story.service", "content": UNIT},
            {"path": "/etc/story/token", "secret": "token", "restart": ["story.service"]},
        ],
        "sysctl": {"vm.max_map_count": 300000},
        "kernel_modules": ["dummy"],
        "containerd": {"plugins": {cri: {"max_concurrent_downloads": 7}}},
        "ssh": {"authorized_keys": [key]},
    }
    state = "cat /etc/motd /proc/sys/vm/max_map_count /etc/containerd/config.toml ~machinist/.ssh/authorized_keys"
    before, cluster.credentials = cluster.ssh(WORKER, state), {"secrets": {"token": "open sesame"}}
    cluster.pool("work").update(extras)

    assert "open sesame" not in cluster.play("provision", "-v", "--diff")
    applied = cluster.ssh(WORKER, state)
    assert all(text in applied for text in ("ours\n300000", "max_concurrent_downloads = 7", key.split()[1]))
    assert cluster.ssh(WORKER, "stat -c %a /etc/story/token; ls -d /sys/module/dummy; cat /run/seen").split("\n") == [
        "600",
        "/sys/module/dummy",
        "open sesame",
    ]

    cluster.ssh(WORKER, "echo mine > /etc/motd; sed -i 's/^maxPods.*/maxPods: 9/' /var/lib/kubelet/config.yaml")
    checked = cluster.call("bootstrap_check", deep=True)["machines"]
    assert [machine["changed_files"] for machine in checked] == [[], ["/etc/motd", "/var/lib/kubelet/config.yaml"]]
    cluster.play("provision", "-e", "machinist_deep=true")
    assert cluster.ssh(WORKER, state) == applied
    assert cluster.ssh(WORKER, "grep ^maxPods /var/lib/kubelet/config.yaml") == "maxPods: 123"
    assert not cluster.call("cluster_plan", deep=True)["steps"]

    for name in extras:
        del cluster.pool("work")[name]
    cluster.play("provision")
    assert cluster.ssh(WORKER, f"! ls /etc/story/token /etc/systemd/system/story.service && {state}") == before
    undisturbed()


def test_kube_proxy_gets_its_old_settings_back_if_it_fails(cluster, undisturbed):
    settings = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
    before = cluster.api.get(settings)["data"]
    cluster.declaration["kubeadm"]["kube_proxy_configuration"] = {"mode": "userspace"}
    run = cluster.start("provision")
    assert run.wait() != 0
    assert "kube-proxy fails with the new settings" in run.output
    assert cluster.api.get(settings)["data"] == before

    del cluster.declaration["kubeadm"]["kube_proxy_configuration"]
    cluster.play("provision")
    undisturbed()


def test_our_name_for_the_api_leads_to_a_later_endpoint(cluster, undisturbed):
    address = cluster.ssh(SERVER, "sed -n 's/.*--advertise-address=//p' " + MANIFEST)
    for name in (SERVER, WORKER):
        cluster.ssh(name, f"echo '{address} api.story.example' >> /etc/hosts")
    cluster.declaration["api_endpoint"] = "api.story.example"
    cluster.play("provision")
    assert cluster.ssh(WORKER, "cut -d ' ' -f 1 /var/lib/machinist/hosts") == "api.story.example"
    assert cluster.ssh(WORKER, "grep '# machinist' /etc/hosts") == f"{address} api.story.machinist.internal # machinist"
    assert (
        cluster.ssh(WORKER, "curl -sf --cacert /etc/kubernetes/pki/ca.crt https://api.story.example:6443/readyz")
        == "ok"
    )
    undisturbed()
