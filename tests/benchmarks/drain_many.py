"""Drains 20 nodes of 110 pods by a selector, with node_drain and once with kubectl, on a real API server.

Its floor is a client that sends the same evictions and nothing else. The kubelets are stand-ins.
"""

import argparse
import contextlib
import itertools
import time

from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import side_by_side

from tests.benchmarks.drain import PODS, TIMEOUT, pod_on
from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns, timed
from tests.lab import binaries
from tests.lab.apiserver import ApiServer, eventually
from tests.lab.kubelet import Kubelet

RUNS = itertools.count()


def measure(server, tool, nodes, pods):
    """Seconds, and requests for each pod."""
    client, run = server.client, f"run-{next(RUNS)}"
    names = [f"{run}-{number}" for number in range(nodes)]
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(Kubelet(server, name, stop_seconds=1))
            client.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": {"run": run}}})
        every = [pod_on(name, number) for number in range(pods) for name in names]
        side_by_side(lambda pod: client.create(PODS, pod), every, limit=8)
        eventually(lambda: not has_pods(client, {"status.phase": "Pending"}), "the pods to run", TIMEOUT)
        seconds = tool(f"run={run}", server.kubeconfig_for(run), every)
        if has_pods(client):
            raise RuntimeError("A drain reported success and left pods.")
    return seconds, len(server.requests_of(run)) / len(every)


def has_pods(client, fields=None):
    time.sleep(0.1)
    return next(client.list(PODS, fields=fields, only_metadata=True), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-kubectl", action="store_true", help="it takes eight minutes")
    arguments = parser.parse_args()
    with scratch_folder() as folder, ApiServer(folder, controllers=["disruption"]) as server:
        player = Player(folder)

        def node_drain(selector, kubeconfig, pods):
            options = {"node_selector": selector, "kubeconfig": str(kubeconfig), "timeout": TIMEOUT}
            return player.seconds(player.tasks({"machinist.k8s.node_drain": options}))

        def kubectl(selector, kubeconfig, pods):
            options = [f"--kubeconfig={kubeconfig}", f"--cache-dir={server.folder / 'kubectl'}"]
            return timed([binaries.path("kubectl"), *options, "drain", f"--selector={selector}"])

        def floor(selector, kubeconfig, pods):
            started, head = time.perf_counter(), {"apiVersion": "policy/v1", "kind": "Eviction"}
            names = [pod["metadata"]["name"] for pod in pods]
            side_by_side(
                lambda n: server.client.create(f"{PODS}/{n}/eviction", {**head, "metadata": {"name": n}}),
                names,
                limit=16,
            )
            eventually(lambda: not has_pods(server.client), "the pods' end")
            return time.perf_counter() - started

        def run(tool):
            return lambda: measure(server, tool, arguments.nodes, 110)

        results = take_turns({"node_drain": run(node_drain), "evictions alone": run(floor)}, arguments.rounds)
        results |= {} if arguments.without_kubectl else {"kubectl": [run(kubectl)()]}
    seconds = {name: [seconds for seconds, _ in runs] for name, runs in results.items()}
    requests = {name: f"{max(requests for _, requests in runs) or 1:.3f}" for name, runs in results.items()}
    print_table(seconds, ours="node_drain", columns={"requests a pod": requests})


if __name__ == "__main__":
    main()
