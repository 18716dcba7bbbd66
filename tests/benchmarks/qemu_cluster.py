"""Starts a control plane and a worker on QEMU, with provision and with a bare script, and then provisions again.

    python -m tests.benchmarks.qemu_cluster

The script (bare_cluster.sh) boots the same VMs and gives kubeadm the same configuration. It checks and records
nothing, and its disks are made before the clock starts. It ends when both Nodes and the DNS are Ready. It needs
root, for a network namespace.
"""

import argparse
import json
import os
import shlex
import time
import uuid
from functools import partial
from pathlib import Path

import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu import process
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.backend import DEFAULT_DISK
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.disk import base_image, fill_folder
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.store import Record
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.switch import Switch
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._host import kubeadm_config
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of
from ansible_collections.machinist.k8s.plugins.module_utils._image import hypervisor, node_image
from ansible_collections.machinist.k8s.plugins.module_utils._kube.tokens import new_token
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec
from ansible_collections.machinist.k8s.plugins.module_utils._operations.first_boot import user_data

from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns, timed
from tests.lab import modules
from tests.lab.subnet import inside_namespace

VERSION = "1.34.3"
ADDRESSES = {"cp": "192.168.77.10", "work": "192.168.77.11"}
ENDPOINT = f"{ADDRESSES['cp']}:6443"
CLUSTER = {
    "name": "race",
    "kubernetes_version": VERSION,
    "backend": "qemu",
    "pools": [
        {"name": "cp", "role": "control_plane", "cpus": 2, "memory": "2560MiB"},
        {"name": "work", "cpus": 1, "memory": "1536MiB"},
    ],
}
SETTLING_SECONDS = 60


def bare_script(folder):
    """Its time. Each machine's folder gets its disks, its command line, and the files that go to the guest."""
    cluster, architecture, token = REGISTRY.parse(CLUSTER), hypervisor.host_architecture(), new_token()
    accelerator, switch = hypervisor.accelerator("auto", architecture), Switch(folder)
    image = yaml.safe_load((node_image.locate_bundle(VERSION, architecture) / "image.json").read_text())
    ensure_key(folder / "key")
    for number, pool in enumerate(cluster.pools):
        spec, home = MachineSpec(cluster.machine_name(pool, 0), pool), folder / pool.name
        base = base_image(pool, VERSION, architecture, Progress())
        record = Record(
            labels={},
            uid=str(uuid.uuid4()),
            created=time.time(),
            address=f"{ADDRESSES[pool.name]}/24",
            architecture=architecture,
            cpus=pool.cpus,
            memory=pool.memory,
            disk=DEFAULT_DISK,
            internet=False,
            kernel_arguments=base.kernel_arguments,
            ssh_port=2200 + number,
            api_port=6443 * pool.is_control_plane,
        )
        fill_folder(home, spec.name, record, base, user_data(spec, "machinist", [public_key_of(folder / "key")]))
        (home / "boot").write_text(
            shlex.join(process.command_line(home, record, accelerator, switch.folder, home / "qmp"))
        )
        node = kubeadm_config.NodeInputs(
            cluster=cluster, spec=spec, address=ADDRESSES[pool.name], slow=accelerator == "tcg", image=image
        )
        for path, text in _guest_files(node, token).items():
            (home / f"files{path}").parent.mkdir(parents=True, exist_ok=True)
            (home / f"files{path}").write_text(text)
    switch.start(Progress())
    try:
        return timed(["bash", Path(__file__).with_name("bare_cluster.sh")], cwd=folder, timeout=3600)
    finally:
        for name in ADDRESSES:
            process.stop(folder / name, folder / name / "qmp", grace=0, progress=Progress())
        switch.stop(Progress())


def _guest_files(node, token):
    if node.spec.pool.is_control_plane:
        documents = kubeadm_config.init_documents(node, node.cluster.kubernetes_version, ENDPOINT)
        documents[0]["bootstrapTokens"] = [{"token": token}]
    else:
        documents = [kubeadm_config.join_document(node, kubeadm_config.Invitation(ENDPOINT, token, ""))]
        # So that the join can start before there is a CA.
        documents[0]["discovery"]["bootstrapToken"] |= {"caCertHashes": [], "unsafeSkipCAVerification": True}
    ipam = {"type": "host-local", "subnet": f"10.244.{int(not node.spec.pool.is_control_plane)}.0/24"}
    bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": ipam}
    return {
        "/kubeadm.yaml": kubeadm_config.render(documents),
        "/etc/cni/net.d/10.conflist": json.dumps({"cniVersion": "1.0.0", "name": "bare", "plugins": [bridge]}),
        **kubeadm_config.patch_files(node),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="of provision with nothing to do")
    arguments = parser.parse_args()
    node_image.ensure_node_image(VERSION, hypervisor.host_architecture(), Progress(print))

    with scratch_folder() as folder, inside_namespace(f"machinist-race-{os.getpid()}"):
        player = Player(folder)
        player.seconds([*player.provision(CLUSTER), "--check"])
        starting = {"bare script": [bare_script(folder)]}
        try:
            starting["provision"] = [player.seconds(player.provision(CLUSTER), shown=True)]
            print("A control plane and a worker")
            print_table(starting, ours="bare script")
            time.sleep(SETTLING_SECONDS)
            plays = {"one ping": player.ping(), "provision": player.provision(CLUSTER)}
            contenders = {name: partial(player.seconds, play) for name, play in plays.items()}
            print(f"\nNothing to do, {arguments.rounds} rounds")
            print_table(take_turns(contenders, arguments.rounds), ours="one ping")
        finally:
            modules.succeed("machine_delete", cluster=CLUSTER, confirm=CLUSTER["name"])


if __name__ == "__main__":
    main()
