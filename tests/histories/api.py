"""The API server of the in-memory world, behind the product's own client."""

import json
import re
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import parse_qsl

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import KubeClient
from ansible_collections.machinist.k8s.plugins.module_utils._kube.times import timestamp_of

from tests.histories.scheduler import SCHEDULER
from tests.lab.serving import names_of, request_of

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
NODES = "/api/v1/nodes"
VOLUMES = "/api/v1/persistentvolumes"
SECRETS = "/api/v1/namespaces/kube-system/secrets"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
KUBEADM_CONFIG = f"{CONFIG_MAPS}/kubeadm-config"
JOURNAL = f"{CONFIG_MAPS}/machinist-journal-shop"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/machinist-shop"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
DNS_SERVICE = "/api/v1/namespaces/kube-system/services/kube-dns"
DNS_PODS = "/api/v1/namespaces/kube-system/pods"
COLLECTIONS = (
    "nodes",
    "secrets",
    "pods",
    "volumeattachments",
    "poddisruptionbudgets",
    "persistentvolumes",
    "networkpolicies",
    "certificatesigningrequests",
)
ACTIVITY = "machinist.k8s/activity"
RECORD = "machinist.k8s/record"
GRACE_SECONDS = 40


class Status(Exception):
    pass


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return json.loads(json.dumps(patch)) if isinstance(patch, list) else patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def store(world, path, item):
    kept = world.objects.get(path, {}).get("metadata") or {
        "uid": f"o{world.number()}",
        "creationTimestamp": timestamp_of(SCHEDULER.now),
    }
    identity = {key: kept[key] for key in ("uid", "creationTimestamp")}
    world.objects[path] = merge_patch(item, {"metadata": {**identity, "resourceVersion": str(world.number())}})
    return world.objects[path]


def patch_node(world, name, patch):
    """Behind the product's back."""
    store(world, f"{NODES}/{name}", merge_patch(world.objects[f"{NODES}/{name}"], patch))


def bind_volume(world, name):
    """A local volume on that node. Gives its claim."""
    number = world.number()
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    spec = {
        "local": {"path": "/data"},
        "claimRef": {"namespace": "db", "name": f"data-{number}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    volume = {"metadata": {"name": f"pv-{number}"}, "spec": spec, "status": {"phase": "Bound"}}
    store(world, f"{VOLUMES}/pv-{number}", volume)
    world.volumes[f"db/data-{number}"] = world.named(name)
    world.log.append(f"== db/data-{number} is bound on {name}")
    return f"db/data-{number}"


def ask_to_serve(world, name, address):
    """As that kubelet. Gives the request's path."""
    spec = {**request_of(name, names_of(name, address)), "username": f"system:node:{name}", "groups": ["system:nodes"]}
    request = f"csr-{world.number():05}"
    store(world, path := f"{REQUESTS}/{request}", {"metadata": {"name": request}, "spec": spec})
    return path


def below(world, collection):
    return [item for path, item in sorted(world.objects.items()) if path.startswith(f"{collection}/")]


def report_nodes(world):
    """What kubelets and the node controller would have written by now. A silent Node stays as it was for a while."""
    serving = {
        computer.address for computer in world.computers if computer.disk.control_plane and world.serves_api(computer)
    }
    leading = serving | {world.front} if serving else serving
    for node in below(world, NODES):
        name, status = node["metadata"]["name"], node.setdefault("status", {})
        computer = world.named(name)
        runs = (
            computer and computer.works and computer.kubelet and not computer.mute and computer.disk.authority == "ours"
        )
        runs = runs and SCHEDULER.now < computer.disk.kubelet_login_ends
        reports = runs and not computer.partitioned and not leading.isdisjoint(computer.disk.api_addresses)
        ready, message, since = "Unknown", "Kubelet stopped posting node status.", SCHEDULER.now
        if reports or not serving:
            world.heard[name] = SCHEDULER.now
        if reports:
            has_network = computer.disk.network or computer.disk.other_network or world.has_a_foreign_network
            ready, message = ("True", "ready") if has_network else ("False", "NetworkPluginNotReady")
            status["nodeInfo"] = {"kubeletVersion": f"v{computer.kubelet}", "bootID": computer.boot_id}
            status["nodeInfo"]["containerRuntimeVersion"] = f"{computer.runtime}://{computer.disk.containerd}"
            status["addresses"] = [{"type": "InternalIP", "address": computer.address}]
        elif (since := world.heard.setdefault(name, SCHEDULER.now) + GRACE_SECONDS) > SCHEDULER.now:
            continue
        if status.get("conditions", [{}])[0].get("status") != ready:
            condition = {
                "type": "Ready",
                "status": ready,
                "message": message,
                "lastTransitionTime": timestamp_of(since),
            }
            status["conditions"] = [condition]


def dns_pod(world):
    """It runs on the first Node that is Ready and takes it."""
    for node in below(world, NODES):
        taints = [taint for taint in node["spec"].get("taints") or () if "kubernetes.io/" not in taint["key"]]
        if node.get("status", {}).get("conditions", [{}])[0].get("status") == "True" and not taints:
            status = {"podIP": "10.244.0.2", "conditions": [{"type": "Ready", "status": "True"}]}
            return {"metadata": {"name": "dns"}, "spec": {"nodeName": node["metadata"]["name"]}, "status": status}
    return {"metadata": {"name": "dns"}, "spec": {}, "status": {}}


class MemoryApi(KubeClient):
    def __init__(self, world, server):
        super().__init__(SimpleNamespace(url=server.name, renews=False, close=lambda: None))
        self._world, self._server = world, server

    def watch(self, *_, **__):
        raise Unreachable("Nothing can be watched.")

    def _send(self, method, target, payload, content_type, timeout, stream):
        path, _, query = target.partition("?")
        try:
            status, answer = (
                200,
                self._answer(method, path, dict(parse_qsl(query)), json.loads(payload or "{}"), content_type),
            )
        except Status as refusal:
            status, answer = refusal.args[0], "{}"
        return SimpleNamespace(
            status=status, data=answer.encode(), headers={"Date": formatdate(SCHEDULER.now, usegmt=True)}
        )

    def _answer(self, method, path, query, body, content_type):
        world = self._world
        if world.expired or not world.serves_api(self._server):
            world.read()
            raise Status(401) if world.expired else ConnectionRefusedError("connection refused")
        if method == "GET":
            return world.read(lambda: json.dumps(self._get(path, query)))
        if path.endswith("/events") or "dryRun" in query:
            return world.read(lambda: "{}")
        if match := re.fullmatch(r"/api/v1/namespaces/(app|db)/(\w+)/(.+)", path):
            key = f"{match[2]}/{match[1]}/{match[3]}"
            if key in world.stored and (method, body) == ("PATCH", {}):
                return world.write(
                    f"rewrite {key}", lambda: world.store_through(self._server, key) or "{}", what="rewrite"
                )
        what, machine = self._purpose(method, path, body)
        return world.write(
            f"{method} {JOURNAL} {body.get('data')}"[:300] if what == "journal" else f"{method} {path}",
            lambda: json.dumps(self._change(method, path, body, content_type)),
            what=what,
            machine=machine,
        )

    def _purpose(self, method, path, body):
        """What kind of write it is, and which machine it concerns."""
        name = path.rpartition("/")[2]
        if path.endswith("/eviction"):
            return "cordon", self._world.objects.get(path.removesuffix("/eviction"), {}).get("spec", {}).get(
                "nodeName", ""
            )
        if name == "approval":
            return name, body["spec"]["username"].removeprefix("system:node:")
        if not path.startswith(NODES):
            name = body["metadata"]["name"] if method == "POST" else name
            if name == JOURNAL.rpartition("/")[2]:
                return "journal", [key for key in body.get("data", ()) if key.startswith(("machine.", "arrival."))]
            kind = "lease" if "/leases" in path else f"{method} secret" if path.startswith(SECRETS) else name
            return kind, ""
        annotations = body.get("metadata", {}).get("annotations", {})
        if method == "DELETE":
            return "delete Node", name
        if "unschedulable" in body.get("spec", {}):
            return "cordon" if body["spec"]["unschedulable"] else "uncordon", name
        if annotations.get(RECORD, "") is None:
            return "unrecord", name
        if not annotations:
            return "relabel", name
        return "record" if RECORD in annotations else "mark" if annotations[ACTIVITY] else "unmark", name

    def _get(self, path, query):
        world = self._world
        if world.next_read_fails:
            world.next_read_fails = False
            raise Status(500)
        if path.startswith(NODES):
            report_nodes(world)
        if path == DNS_PODS and "tier" not in query.get("labelSelector", ""):
            return {"metadata": {"resourceVersion": "1"}, "items": [dns_pod(world)]}
        if path == "/apis/apps/v1":
            return {"resources": [{"name": "daemonsets", "kind": "DaemonSet", "namespaced": True}]}
        if path.rpartition("/")[2] not in COLLECTIONS:
            if path not in world.objects:
                raise Status(404)
            return world.objects[path]
        items = [item for key, item in sorted(world.objects.items()) if key.split("/")[-2] == path.rpartition("/")[2]]
        for key, equals, value in (pair.partition("=") for pair in query.get("labelSelector", "").split(",") if pair):
            items = [
                i
                for i in items
                if key in (labels := i["metadata"].get("labels", {})) and (not equals or labels[key] == value)
            ]
        if node := query.get("fieldSelector", "").partition("spec.nodeName=")[2]:
            items = [item for item in items if item["spec"].get("nodeName") == node]
        return {"metadata": {"resourceVersion": "1"}, "items": items}

    def _change(self, method, path, body, content_type):
        world = self._world
        if path.endswith("/eviction"):
            method, path, body = "DELETE", path.removesuffix("/eviction"), {}
        path = path.removesuffix("/approval")
        if method == "POST":
            path = f"{path}/{body['metadata']['name']}"
        present = world.objects.get(path)
        if method == "POST" and present:
            raise Status(409)
        if present is None and method != "POST" and "apply" not in content_type:
            raise Status(404)
        if method == "DELETE":
            if body.get("preconditions", {}).get("uid") not in (None, present["metadata"]["uid"]):
                raise Status(409)
            return world.objects.pop(path)
        if present and body.get("metadata", {}).get("resourceVersion") not in (
            None,
            present["metadata"]["resourceVersion"],
        ):
            raise Status(409)
        if path == LEASE:
            world.hand_lease_to(SCHEDULER.process if body["spec"]["holderIdentity"] else None)
        if path.startswith(NODES):
            self._judge_node(present, body)
        return store(world, path, merge_patch(present, body) if "merge" in content_type else body)

    def _judge_node(self, node, patch):
        world, name = self._world, node["metadata"]["name"]
        before, after = node["metadata"].get("annotations", {}), patch.get("metadata", {}).get("annotations", {})
        if (
            node["spec"].get("unschedulable")
            and "machinist.k8s/cordoned" not in before
            and "unschedulable" in patch.get("spec", {})
        ):
            world.harm.append(f"somebody else's cordon on {name} was changed")
        computer = world.named(name)
        if before.get(ACTIVITY) == "upgrading" and after.get(ACTIVITY, "") is None and computer and computer.booting:
            world.harm.append(f"{name} was released while it restarted")
