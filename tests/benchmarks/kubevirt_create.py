"""Creates VMs with machine_create and with a loop over kubevirt.core.kubevirt_vm, then does it again for nothing.

    MACHINIST_SCHEMAS=FOLDER python -m tests.benchmarks.kubevirt_create [--count 100] [--repeats 3]

The API server is real and has KubeVirt's CRDs but no controllers, and nobody waits for a VM to start. Both run under
the peers' ansible-playbook (see peers.py). The peer writes the same VMs, but with their user data inline, which spares
it a Secret for each.
"""

import argparse
import itertools
import sys
from functools import partial

from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt import layout, manifest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.benchmarks.peers import ansible_version, collection_version, install_peers
from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns
from tests.lab import kubevirt
from tests.lab.apiserver import ApiServer

OURS = "machine_create"
CLUSTER = "bench"


class Race:
    def __init__(self, server, peers):
        self._server = server
        self._player = Player(server.folder, peers)
        self._runs = itertools.count()
        key = ed25519.Ed25519PrivateKey.generate()
        form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        self._key_file = server.folder / "id_ed25519"
        self._key_file.touch(mode=0o600)
        self._key_file.write_bytes(key.private_bytes(*form))

    def measure(self, task, count, player=None):
        """(seconds, requests) of a run in an empty namespace, and of the run after it."""
        player = player or self._player
        namespace = f"run-{next(self._runs):04}"
        client = self._server.client
        client.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        playbook = player.tasks(task(namespace, str(self._server.kubeconfig_for(namespace)), count))
        results, versions = [], []
        for _ in range(2):
            before = len(self._server.requests_of(namespace))
            seconds = player.seconds(playbook)
            results.append((seconds, len(self._server.requests_of(namespace)) - before))
            vms = client.list(f"/apis/kubevirt.io/v1/namespaces/{namespace}/virtualmachines")
            versions.append([vm["metadata"]["resourceVersion"] for vm in vms])
        if len(versions[0]) != count or versions[0] != versions[1]:
            raise RuntimeError(f"{task.__name__} made {len(versions[0])} of {count} VMs, or changed them afterwards.")
        return results

    def machine_create(self, namespace, kubeconfig, count):
        return {"machinist.k8s.machine_create": {"cluster": self._cluster(namespace, kubeconfig, count), "wait": False}}

    def kubevirt_vm(self, namespace, kubeconfig, count):
        pool = REGISTRY.parse(self._cluster(namespace, kubeconfig, count)).pools[0]
        vm = manifest.virtual_machine(MachineSpec("{{ item }}", pool), Marks(CLUSTER, pool.name), "peer")
        guest = layout.guest_of(vm)
        guest["volumes"][-1]["cloudInitNoCloud"] = {"userData": "#cloud-config\n"}
        options = {"name": "{{ item }}", "labels": vm["metadata"]["labels"], "run_strategy": "Always", "spec": guest}
        return {
            "kubevirt.core.kubevirt_vm": {"kubeconfig": kubeconfig, "namespace": namespace, "wait": False, **options},
            "loop": [f"{CLUSTER}-{pool.name}-{number}" for number in range(count)],
        }

    def _cluster(self, namespace, kubeconfig, count):
        return {
            "name": CLUSTER,
            "backend": "kubevirt",
            "bootstrap": "none",
            "kubevirt": {"kubeconfig": kubeconfig, "namespace": namespace},
            "ssh": {"private_key_file": str(self._key_file)},
            "pools": [{"name": "work", "count": count, "image": "registry.example/node:1"}],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a newer Python gets a newer kubevirt.core")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not kubevirt.crd_file().is_file():
        parser.error(kubevirt.NO_SCHEMAS)
    peers = install_peers(arguments.peer_python)
    peer_version = collection_version(peers, "kubevirt.core")

    with scratch_folder() as folder, ApiServer(folder) as server:
        kubevirt.install(server)
        race = Race(server, peers)
        tasks = {OURS: race.machine_create, f"kubevirt_vm {peer_version}": race.kubevirt_vm}
        for task in tasks.values():
            race.measure(task, count=1)
        contenders = {name: partial(race.measure, task, arguments.count) for name, task in tasks.items()}
        results = take_turns(contenders, arguments.repeats)

    for run, title in enumerate([f"Creating {arguments.count} VMs", "The same again, nothing to do"]):
        print(f"{title}, {arguments.repeats} repeats, ansible-core {ansible_version(peers)}")
        seconds = {name: [each[run][0] for each in repeats] for name, repeats in results.items()}
        requests = {name: max(each[run][1] for each in repeats) for name, repeats in results.items()}
        print_table(seconds, ours=OURS, columns={"requests": requests})


if __name__ == "__main__":
    main()
