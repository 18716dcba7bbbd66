"""A node and a namespace of one test's own, to fill with pods and drain."""

import secrets
import subprocess
import threading

from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import KubeClient
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.model import DrainOptions, read_pod
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.node import drain

from tests.lab import binaries, modules
from tests.lab.apiserver import eventually
from tests.lab.kubelet import MANUAL, RUNNING, Kubelet

EMPTYDIR = [{"name": "scratch", "emptyDir": {}}]


class Scene:
    """The node, the namespace and the user who drains are all called `name`."""

    def __init__(self, apiserver):
        self.apiserver = apiserver
        self.client = apiserver.client
        self.name = f"drain-{secrets.token_hex(4)}"
        self.node_path = f"/api/v1/nodes/{self.name}"
        self.pods_path = f"/api/v1/namespaces/{self.name}/pods"
        self.budgets_path = f"/apis/policy/v1/namespaces/{self.name}/poddisruptionbudgets"
        self.kubeconfig = str(apiserver.kubeconfig_for(self.name))
        self.kubelet = Kubelet(apiserver, self.name)

    def __enter__(self):
        self.client.create("/api/v1/namespaces", {"metadata": {"name": self.name}})
        self.kubelet.__enter__()
        return self

    def __exit__(self, *exception):
        self.kubelet.stop()
        self.client.delete(self.node_path)

    def add_pod(self, name, *, owner="ReplicaSet", status=RUNNING, node=None, volumes=(), **metadata):
        metadata.setdefault("annotations", {})[MANUAL] = ""
        if owner:
            reference = {"apiVersion": "apps/v1", "kind": owner, "name": "owner", "uid": "owner", "controller": True}
            metadata["ownerReferences"] = [reference]
        spec = {"nodeName": node or self.name, "containers": [{"name": "app", "image": "app"}], "volumes": volumes}
        pod = self.client.create(self.pods_path, {"metadata": {"name": name, **metadata}, "spec": spec})
        return self.client.patch(f"{self.pods_path}/{name}/status", {"status": status}) if status else pod

    def remove_pod(self, name):
        self.client.request("DELETE", f"{self.pods_path}/{name}", body={"gracePeriodSeconds": 0})

    def add_budget(self, name, app, minimum, **spec):
        """Covers the pods labelled app=`app`, or with None the namespace. Returns once the controller has seen it."""
        self.apiserver.start_controllers("disruption")
        selector = {"matchLabels": {"app": app}} if app else {}
        spec = {"selector": selector, "minAvailable": minimum, **spec}
        self.client.create(self.budgets_path, {"metadata": {"name": name}, "spec": spec})
        pods = list(self.client.list(self.pods_path, labels=selector.get("matchLabels")))
        healthy = sum(read_pod(pod).ready for pod in pods)

        def settled():
            status = self.client.get(f"{self.budgets_path}/{name}")["status"]
            return (status["expectedPods"], status["currentHealthy"]) == (len(pods), healthy)

        eventually(settled, f"the status of the budget {name}")

    def kubectl(self, verb):
        """Somebody else cordons or uncordons the node."""
        options = [f"--kubeconfig={self.apiserver.kubeconfig}", f"--cache-dir={self.apiserver.folder / 'kubectl'}"]
        subprocess.run([binaries.path("kubectl"), *options, verb, self.name], check=True, capture_output=True)

    def pod(self, name):
        return self.client.get(f"{self.pods_path}/{name}")

    def pods(self):
        """Names of the pods on the node."""
        return [
            pod["metadata"]["name"] for pod in self.client.list(self.pods_path, fields={"spec.nodeName": self.name})
        ]

    def node(self):
        return self.client.get(self.node_path)

    def cordoned(self):
        return self.node()["spec"].get("unschedulable", False)

    def keys(self, *names):
        return [f"{self.name}/{name}" for name in names]

    def requests(self, verb=None):
        return [uri for seen, uri in self.apiserver.requests_of(self.name) if verb in (None, seen)]

    def evictions(self, name):
        return sum(f"/pods/{name}/eviction" in uri for uri in self.requests("create"))

    def call(self, **options):
        """The result of node_drain, failed or not."""
        return modules.call(
            "node_drain", **{"name": self.name, "kubeconfig": self.kubeconfig, "timeout": 120, **options}
        )

    def succeed(self, **options):
        result = self.call(**options)
        assert not result.get("failed"), result["msg"]
        return result

    def drain(self, client=None, **options):
        with client or connect(self.kubeconfig) as client:
            return drain(client, self.name, DrainOptions(**{"timeout": 120, **options}), Progress())

    def meddling_client(self, suffix, action):
        """A client that, the first time it requests a path that ends in `suffix`, calls `action(send)` instead.

        No other request begins meanwhile, so that the drain never lists a scene that is half changed.
        """
        pending, acting = [action], threading.Lock()

        class Meddling(KubeClient):
            def request(self, method, path, **options):
                def send():
                    return KubeClient.request(self, method, path, **options)

                with acting:
                    if pending and f"{method} {path}".endswith(suffix):
                        return pending.pop()(send)
                return send()

        return Meddling(connect(self.kubeconfig).endpoint)
