"""Backs up a large etcd, beside `etcdctl snapshot save` followed by `ssh cat`.

    python -m tests.benchmarks.backup [--mebibytes 1024] [--rounds 3]

etcd, sshd and the API server are real, in a network namespace; kubeadm is a stand-in. It needs root.
"""

import argparse
import base64
import os
import shlex
import shutil
import ssl

import pyrage
import urllib3
import yaml

from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns, timed
from tests.lab import debian
from tests.lab.apiserver import ApiServer
from tests.lab.etcd import Members
from tests.lab.joinable import VERSION, Joinable
from tests.lab.snapshots import FILES
from tests.lab.subnet import inside_namespace

OURS, PEER = "machinist.k8s.backup", "etcdctl snapshot save, then ssh cat"


def fill(etcd, mebibytes):
    context = ssl.create_default_context(cafile=etcd.folder / "ca.crt")
    context.load_cert_chain(etcd.folder / "healthcheck-client.crt", etcd.folder / "healthcheck-client.key")
    with urllib3.PoolManager(ssl_context=context) as pool:
        for _ in range(mebibytes):
            key, value = (base64.b64encode(os.urandom(size)).decode() for size in (8, 1 << 20))
            assert (
                pool.request("POST", f"{etcd.clients['cp']}/v3/kv/put", json={"key": key, "value": value}).status == 200
            )


def control_plane(world, etcd):
    """Gives its declaration."""
    host, declaration = (
        world.host("cp"),
        world.declaration("cp", pool={"role": "control_plane"}, network={"cni": "none"}),
    )
    del declaration["join"]
    host.fake("kubeadm", '[ "$1" != init ] || cp -rT /run/lab/kubernetes /etc/kubernetes')
    files = {
        **{path.removeprefix("/etc/kubernetes/"): data.decode() for path, data in FILES.items()},
        **{f"pki/etcd/{file.name}": file.read_text() for file in etcd.folder.glob("*.[ck][re][ty]")},
        **dict.fromkeys(("admin.conf", "kubelet.conf"), admin_conf(world.apiserver)),
        "pki/ca.crt": world.apiserver.ca_pem,
        "manifests/etcd.yaml": "",
        "manifests/kube-apiserver.yaml": f"image: kube-apiserver:v{VERSION}\n",
    }
    for name, text in files.items():
        host.write(f"/run/lab/kubernetes/{name}", text)
    labels = {
        "machinist.k8s/cluster": world.name,
        "machinist.k8s/pool": "work",
        "node-role.kubernetes.io/control-plane": "",
    }
    status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": f"v{VERSION}"}}
    world.client.create("/api/v1/nodes", {"metadata": {"name": host.name, "labels": labels}, "status": status})
    world.provision(declaration)
    return declaration


def admin_conf(server):
    return yaml.safe_dump(yaml.safe_load(server.kubeconfig.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, program = parser.parse_args(), debian.etcd_programs() / "etcd"
    with (
        scratch_folder() as folder,
        inside_namespace("machinist-backup"),
        ApiServer(folder / "api", port=6443) as server,
        Members(folder, ["cp"], program=program, ports=[2379, 2380], quota_backend_bytes=8 << 30) as etcd,
        Joinable(server, folder) as world,
    ):
        player, host = Player(folder), world.host("cp")
        etcd.members("cp", healthy=["cp"])
        fill(etcd, arguments.mebibytes)
        backup = {"to": str(folder / "backups"), "recipients": [str(pyrage.x25519.Identity.generate().to_public())]}
        playbook = [OURS, *player.provision({**control_plane(world, etcd), "backup": backup})[1:]]
        ssh = f"ssh -F/dev/null -i{host.key_file} -oUserKnownHostsFile={host.known_hosts} -p{host.port} root@127.0.0.1"
        save = shlex.join(
            [shutil.copy(program.with_name("etcdctl"), folder), *etcd.etcdctl("cp", "snapshot", "save")[1:]]
        )

        def ours():
            shutil.rmtree(backup["to"], ignore_errors=True)
            return player.seconds(playbook)

        def peer():
            seconds = timed(["sh", "-ec", f"{ssh} {save} {folder}/saved; {ssh} cat {folder}/saved > {folder}/copy"])
            (folder / "saved").unlink(), (folder / "copy").unlink()
            return seconds

        ping = {"a playbook of one ping": lambda: player.seconds(player.ping())}
        print_table(take_turns({OURS: ours, PEER: peer, **ping}, arguments.rounds), ours=PEER)
        print(
            f"{etcd.through('cp').status().size >> 20} MiB; ours holds {player.peak(playbook).megabytes:.0f} MB at most"
        )


if __name__ == "__main__":
    main()
