"""The API client of the in-memory world."""

import json

from ansible_collections.machinist.k8s.plugins.module_utils._errors import Denied, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError, KubeClient
from ansible_collections.machinist.k8s.plugins.module_utils._kube.times import timestamp_of

NODES = "/api/v1/nodes"
SECRETS = "/api/v1/namespaces/kube-system/secrets"
KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
COLLECTIONS = ("nodes", "secrets", "pods", "volumeattachments", "poddisruptionbudgets")


def copy_of(value):
    return json.loads(json.dumps(value)) if isinstance(value, dict | list) else value


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return copy_of(patch)
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def store(world, path, item):
    before = world.objects.get(path, {}).get("metadata", {})
    identity = {"uid": f"o{world.number()}", "creationTimestamp": timestamp_of(world.clock.now), **before}
    kept = {key: identity[key] for key in ("uid", "creationTimestamp")}
    world.objects[path] = merge_patch(item, {"metadata": {**kept, "resourceVersion": str(world.number())}})
    return world.objects[path]


def below(world, collection):
    return [item for path, item in sorted(world.objects.items()) if path.startswith(f"{collection}/")]


def report_nodes(world):
    """What kubelets and the node controller would have written by now."""
    for node in below(world, NODES):
        computer, status = world.named(node["metadata"]["name"]), node.setdefault("status", {})
        reports = computer and computer.works and computer.kubelet and world.reaches_api(computer)
        ready, message = "Unknown", "Kubelet stopped posting node status."
        if reports:
            ready, message = ("True", "ready") if computer.disk.network else ("False", "NetworkPluginNotReady")
            status["nodeInfo"] = {"kubeletVersion": f"v{computer.kubelet}", "bootID": f"{computer.uid}-{computer.boot}"}
            status["addresses"] = [{"type": "InternalIP", "address": computer.address}]
        if status.get("conditions", [{}])[0].get("status") != ready:
            since = timestamp_of(world.clock.now)
            status["conditions"] = [{"type": "Ready", "status": ready, "message": message, "lastTransitionTime": since}]


class MemoryApi(KubeClient):
    def __init__(self, world, server):
        self._world, self._server = world, server

    def close(self):
        pass

    def watch(self, *_, **__):
        raise Unreachable("There are no pods to watch.")

    def request(self, method, path, *, query=None, body=None, content_type="", timeout=None):
        world = self._world
        world.read()
        if world.expired:
            raise Denied("The credentials have expired.")
        if not world.serves_api(self._server):
            raise Unreachable(f"The API on {self._server.name} does not answer.")
        if path.startswith(NODES):
            report_nodes(world)
        if method == "GET":
            return self._get(path, query or {})
        if path.endswith("/events"):
            return {}
        return world.write(f"{method} {path}", lambda: self._change(method, path, body, content_type))

    def _get(self, path, query):
        if path.rpartition("/")[2] in COLLECTIONS:
            wanted = dict(pair.split("=") for pair in query.get("labelSelector", "").split(",") if pair)
            items = [
                item
                for item in below(self._world, path)
                if wanted.items() <= item["metadata"].get("labels", {}).items()
            ]
            return {"metadata": {"resourceVersion": "1"}, "items": copy_of(items)}
        if path not in self._world.objects:
            raise ApiError(404)
        return copy_of(self._world.objects[path])

    def _change(self, method, path, body, content_type):
        world = self._world
        if method == "POST":
            path = f"{path}/{body['metadata']['name']}"
            if path in world.objects:
                raise ApiError(409)
        if method == "POST" or "apply" in content_type:
            return store(world, path, body)
        present = world.objects.get(path)
        if present is None:
            raise ApiError(404)
        if method == "DELETE":
            return world.objects.pop(path)
        if body.get("metadata", {}).get("resourceVersion") not in (None, present["metadata"]["resourceVersion"]):
            raise ApiError(409)
        return store(world, path, body if method == "PUT" else merge_patch(present, body))
