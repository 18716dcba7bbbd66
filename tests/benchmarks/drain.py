"""Drains a node with node_drain, kubectl and kubernetes.core.k8s_drain, on a real API server.

    python -m tests.benchmarks.drain [--peer-python PYTHON]

The peers get a virtual environment in the cache, with the newest `ansible` that PYTHON can install. Both modules run
under that one ansible-playbook, with the same libraries. The kubelet is a stand-in.
"""

import argparse
import itertools
import sys
from functools import partial

from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import side_by_side

from tests.benchmarks.peers import ansible_version, collection_version, install_peers
from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns, timed
from tests.lab import binaries
from tests.lab.apiserver import ApiServer, eventually
from tests.lab.kubelet import Kubelet

PODS = "/api/v1/namespaces/default/pods"
OURS = "node_drain"
TIMEOUT = 300


class Race:
    def __init__(self, server, peers):
        self._server = server
        self._player = Player(server.folder, peers)
        self._runs = itertools.count()

    def measure(self, tool, pods):
        """Seconds and requests for one drain of a fresh node."""
        node = f"node-{next(self._runs)}"
        client = self._server.client

        def phases():
            return [pod["status"]["phase"] for pod in client.list(PODS, fields={"spec.nodeName": node})]

        with Kubelet(self._server, node, stop_seconds=1):
            side_by_side(lambda number: client.create(PODS, pod_on(node, number)), range(pods), limit=8)
            eventually(lambda: phases() == ["Running"] * pods, "the pods to run")
            seconds = tool(node, self._server.kubeconfig_for(node))
            if phases():
                raise RuntimeError(f"A drain of {node} reported success and left {len(phases())} pods.")
        return seconds, len(self._server.requests_of(node))

    def node_drain(self, node, kubeconfig):
        return self._play("machinist.k8s.node_drain", name=node, kubeconfig=str(kubeconfig), timeout=TIMEOUT)

    def k8s_drain(self, node, kubeconfig, **tuning):
        # It waits only if given a timeout.
        options = {"wait_timeout": TIMEOUT, **tuning}
        return self._play("kubernetes.core.k8s_drain", name=node, kubeconfig=str(kubeconfig), delete_options=options)

    def kubectl(self, node, kubeconfig):
        options = [f"--kubeconfig={kubeconfig}", f"--cache-dir={self._server.folder / 'kubectl'}"]
        return timed([binaries.path("kubectl"), *options, "drain", node, f"--timeout={TIMEOUT}s"])

    def empty_play(self):
        """What Ansible costs before a module has done anything."""
        return self._play("ansible.builtin.ping"), 0

    def _play(self, module, **options):
        return self._player.seconds(self._player.tasks({module: options}))


def pod_on(node, number):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    return {
        "metadata": {"name": f"{node}-{number}", "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "web", "image": "web"}]},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a newer Python gets a newer kubernetes.core")
    parser.add_argument("--pods", type=int, default=110)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    peers = install_peers(arguments.peer_python)
    core_version = collection_version(peers, "kubernetes.core")

    with scratch_folder() as folder, ApiServer(folder, controllers=["disruption"]) as server:
        race = Race(server, peers)
        tools = {
            OURS: race.node_drain,
            f"k8s_drain {core_version}": race.k8s_drain,
            f"k8s_drain {core_version}, wait_sleep 1": partial(race.k8s_drain, wait_sleep=1),
            f"kubectl {binaries.KUBERNETES_VERSION}": race.kubectl,
        }
        for tool in tools.values():
            race.measure(tool, pods=1)
        contenders = {name: partial(race.measure, tool, arguments.pods) for name, tool in tools.items()}
        results = take_turns({**contenders, "a playbook with one ping": race.empty_play}, arguments.rounds)

    print(f"{arguments.pods} pods that stop in 1 s, {arguments.rounds} rounds, ansible-core {ansible_version(peers)}")
    seconds = {name: [seconds for seconds, _ in runs] for name, runs in results.items()}
    requests = {name: max(requests for _, requests in runs) for name, runs in results.items()}
    print_table(seconds, ours=OURS, columns={"requests": requests})


if __name__ == "__main__":
    main()
