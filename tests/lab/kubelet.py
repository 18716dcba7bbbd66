"""A stand-in for a node's kubelet: it registers the Node, reports pods as running, and confirms their deletion."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
# A pod with this annotation keeps the status that the test gives it.
MANUAL = "lab.machinist.k8s/manual"


def pod_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def set_readiness(client, node_name, status):
    """Register the Node if need be. "Unknown" is what the control plane writes when a kubelet falls silent."""
    path = f"/api/v1/nodes/{node_name}"
    if client.get(path) is None:
        # The server tracks no field managers for an object that was created without fields.
        labels = {"kubernetes.io/hostname": node_name}
        client.create("/api/v1/nodes", {"metadata": {"name": node_name, "labels": labels}})
    client.patch(f"{path}/status", {"status": {"conditions": [{"type": "Ready", "status": status}]}})


class Kubelet:
    """Use as a context manager. Pods take `stop_seconds` to stop, or their grace period if that is shorter."""

    def __init__(self, apiserver, node_name, *, stop_seconds=0):
        self.node_name = node_name
        self._stop_seconds = stop_seconds
        self._client = connect(str(apiserver.kubeconfig))
        self._stopped = threading.Event()
        self._handled = set()
        self._workers = ThreadPoolExecutor(128)
        self._futures = []
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        set_readiness(self._client, self.node_name, "True")
        self._watcher.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._stopped.set()
        while self._watcher.is_alive():
            self._client.close()
            self._watcher.join(0.02)
        self._workers.shutdown()
        self._client.close()
        for future in self._futures:
            future.result()

    def _watch(self):
        fields = {"spec.nodeName": self.node_name}
        while not self._stopped.is_set():
            with contextlib.suppress(Unreachable, ApiError):
                for event in self._client.watch("/api/v1/pods", resource_version="0", fields=fields, timeout=300):
                    if event["type"] != "DELETED":
                        self._sync(event["object"])
            self._stopped.wait(0.1)

    def _sync(self, pod):
        metadata = pod["metadata"]
        step = self._remove if metadata.get("deletionTimestamp") else self._start
        if (metadata["uid"], step) not in self._handled:
            self._handled.add((metadata["uid"], step))
            self._futures.append(self._workers.submit(step, pod))

    def _start(self, pod):
        if MANUAL not in pod["metadata"].get("annotations", {}):
            with _unless_gone():
                patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": RUNNING}
                self._client.patch(f"{pod_path(pod)}/status", patch)

    def _remove(self, pod):
        if not self._stopped.wait(min(self._stop_seconds, pod["metadata"]["deletionGracePeriodSeconds"])):
            with _unless_gone():
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                self._client.request("DELETE", pod_path(pod), body=options)


@contextlib.contextmanager
def _unless_gone():
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise
