"""The scripts of a restore on a real file system, over SSH. kubeadm, ctr and systemctl are stand-ins."""

import contextlib
import dataclasses
import hashlib

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._host import restore
from ansible_collections.machinist.k8s.plugins.module_utils._host.holding import ASIDE, read_files, read_holding
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import NodeInputs
from ansible_collections.machinist.k8s.plugins.module_utils._host.probe import probe
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._model.restoration import Begun
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.lab.joinable import DISARMED
from tests.lab.snapshots import FILES
from tests.lab.sshd import SshHost

SNAPSHOT = b"a snapshot"
BEGUN = Begun(source="/an archive's place", snapshot=hashlib.sha256(SNAPSHOT).hexdigest(), seed="a")
OWN_KEYS = "/etc/keys of mine.yaml"
API_SERVER = "    - --service-cluster-ip-range=10.1.0.0/16\n    image: a:5000/b:v1.34.3\n"
CTR = """
case $* in
  *"snapshot status"*) echo '{"revision":7}' ;;
  *"snapshot restore"*) while [ "$1" != --data-dir ]; do shift; done; mkdir -p "$2/member"; echo new > "$2/member/db" ;;
esac
"""


@pytest.fixture(params=["/var/lib/etcd", "/opt/on another disk"])
def server(request, tmp_path):
    """A control plane, its shell and its cluster."""
    flags = {"encryption-provider-config": OWN_KEYS, "audit-log-path": "/var/log/audit"}
    configuration = {"etcd": {"local": {"dataDir": request.param}}, "apiServer": {"extraArgs": flags}}
    pools = [{"name": "cp", "role": "control_plane", "hosts": ["a"]}]
    declaration = {"name": "shop", "kubernetes_version": "1.34.3", "backend": "ssh", "pools": pools}
    cluster = REGISTRY.parse({**declaration, "kubeadm": {"cluster_configuration": configuration}})
    with SshHost(tmp_path) as host, contextlib.closing(SshDialer()) as dialer:
        for program in (*DISARMED, "ip"):
            host.fake(program, CTR * (program == "ctr"))
        host.fake("kubeadm", '[ "$1" != config ] || echo k8s/etcd:3')
        for path, text in {
            **{path: data.decode() for path, data in FILES.items()},
            "/etc/kubernetes/manifests/kube-apiserver.yaml": API_SERVER,
            "/etc/kubernetes/manifests/theirs.yaml": "",
            "/etc/kubernetes/admin.conf": "    server: https://api.shop:6443\n",
            "/etc/kubernetes/kubelet.conf": "",
            "/var/lib/machinist/intent": "init",
            "/var/lib/machinist/joined": "",
            "/var/log/audit": "",
            f"{request.param}/member/snap/db": "old",
            OWN_KEYS: "mine",
        }.items():
            host.write(path, text)
        yield host, dialer.connect(host.login()), cluster, request.param


def run_twice(shell, script):
    for _ in range(2):
        result = shell.run(script, timeout=60)
        assert result.status == 0, result.output + result.errors


def test_the_old_data_is_kept_and_only_the_cas_and_what_flags_name_are_written(server):
    host, shell, cluster, data = server
    held, files = read_holding(shell, cluster, "a", control_plane=True), read_files(shell, cluster, "a")
    assert (held.origin.version, held.origin.endpoint, held.origin.service_cidr) == (
        "1.34.3",
        "api.shop:6443",
        "10.1.0.0/16",
    )
    assert (held.database, bool(held.to_copy), files[OWN_KEYS]) == (3, data.startswith("/opt"), b"mine")
    assert "/var/log/audit" not in files
    assert shell.feed(restore.receive_script(BEGUN, len(SNAPSHOT)), [SNAPSHOT[:-1]], timeout=60).status
    assert "too full" in shell.feed(restore.receive_script(BEGUN, 1 << 50), [SNAPSHOT], timeout=60).errors
    assert not shell.feed(restore.receive_script(BEGUN, len(SNAPSHOT)), [SNAPSHOT], timeout=60).status

    run_twice(shell, fence := restore.fence_script(cluster, "a", BEGUN, "", 5))
    assert host.run("ls /etc/kubernetes/manifests") == "theirs.yaml\n"
    assert shell.run(restore.fence_script(cluster, "a", dataclasses.replace(BEGUN, seed="b"), "", 5), timeout=60).status
    run_twice(shell, set_aside := restore.set_aside_script(cluster, "a", BEGUN))
    now = read_holding(shell, cluster, "a", control_plane=True)
    assert (now.origin, now.begun, now.joined, now.database) == (held.origin, BEGUN, False, 0)

    host.run('rm "$1"', OWN_KEYS)
    pool, hostile = cluster.pools[0], {"/etc/cron.d/evil": b"x", "/etc/kubernetes/pki/../../evil": b"x"}
    node = NodeInputs(cluster=cluster, spec=MachineSpec("a", pool, pool.hosts[0]), address="192.0.2.1")
    run_twice(shell, restore.seed_script(node, cluster.kubernetes_version, "a:1", "eth0", BEGUN, files | hostile))
    run_twice(shell, fence), run_twice(shell, set_aside)
    assert read_files(shell, cluster, "a") == {**FILES, OWN_KEYS: b"mine"}
    assert read_files(shell, cluster, "a", set_aside=True).items() >= FILES.items()
    assert host.run("find /etc -name evil; stat -c %a /etc/kubernetes/pki/ca.key") == "600\n"
    assert probe(shell).restoring

    run_twice(shell, restore.end_script(BEGUN, ["one", "two"]))
    assert (host.read(f"{data}/member/db"), host.run(f"cat {ASIDE}/*/member/snap/db")) == ("new\n", "old")
    assert (probe(shell).restoring, probe(shell).joined, probe(shell).fenced) == (False, True, ["one", "two"])
