"""A large settled pool on KubeVirt, as VM, VMI and Node objects on a real API server.

The first worker is provisioned for real, on a host of Joinable, and the others are copies of its objects. One more
can be added the same way. It boots and joins in no time, so the time of that run is all ours.
"""

import contextlib
import json
import threading

from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.layout import MACHINE_LABEL
from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import side_by_side
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

from tests.lab import kubevirt
from tests.lab.joinable import Joinable
from tests.lab.kubevirt_controller import VMIS, VMS, Controller

NODES = "/api/v1/nodes"
USER = "crowd-operator"


class Crowd:
    """Use as a context manager, on an API server of its own. `requests` lists those made with `declaration`."""

    def __init__(self, apiserver, size):
        self.size = size
        self._apiserver, self._client = apiserver, apiserver.client
        self._kubeconfig = str(apiserver.kubeconfig_for(USER))
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        kubevirt.install(self._apiserver)
        with self._stack:
            self._world = self._stack.enter_context(Joinable(self._apiserver, self._apiserver.folder))
            self._controller = _OneMachine(self._client, "default", _Loopback())
            with self._booting(0):
                self._world.provision(self.declaration(1))
            self._copy_first_worker()
            self._host(self.size)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def name(self, number):
        return f"{self._world.name}-work-{number}"

    def declaration(self, count=None):
        """SSH leads to the host of the newest worker, whatever machine it is meant for."""
        count = count or self.size
        declaration = self._world.declaration(backend="kubevirt", join={"kubeconfig": self._kubeconfig})
        declaration["ssh"]["port"] = self._host(count - 1 if count > self.size else 0).port
        pool = {"name": "work", "count": count, "image": "registry.example/node:1", "labels": {"tier": "web"}}
        return {**declaration, "kubevirt": {"kubeconfig": self._kubeconfig, "ssh_via": "direct"}, "pools": [pool]}

    def requests(self):
        return self._apiserver.requests_of(USER)

    def logins(self):
        return sum(host.logins() for host in self._world.hosts.values())

    @contextlib.contextmanager
    def one_more(self):
        """Gives the declaration with a further worker. That must be a Node afterwards, and is then taken away."""
        name = self.name(self.size)
        self._client.delete(self._world.lease_path)  # A run that ended a moment ago would make the next look twice.
        with self._booting(self.size):
            yield self.declaration(self.size + 1)
            assert '"complete":true' in self._client.get(f"{NODES}/{name}")["metadata"]["annotations"][_RECORD]
        self._client.delete(f"{NODES}/{name}")
        self._client.delete(self._controller.path(VMS, name))
        self._controller.settle()
        self._host(self.size).run("rm -rf /var/lib/machinist /etc/kubernetes")

    def _host(self, number):
        return self._world.host(f"work-{number}")

    @contextlib.contextmanager
    def _booting(self, number):
        """A watch, as polling would take processor time from what is measured."""
        self._controller.name = name = self.name(number)
        path, labels = self._controller.path("secrets"), {MACHINE_LABEL: name}
        version = next(self._client.pages(path, labels=labels))["metadata"]["resourceVersion"]

        def boot():
            with connect(str(self._apiserver.kubeconfig)) as client:
                next(client.watch(path, resource_version=version, labels=labels, timeout=600))
            self._controller.settle()

        thread = threading.Thread(target=boot, daemon=True)
        thread.start()
        yield
        thread.join()

    def _copy_first_worker(self):
        client, first, path = self._client, self.name(0), self._controller.path
        client.patch(f"{NODES}/{first}/status", {"status": _kubelet_status()})
        vm, vmi, node = (client.get(each) for each in (path(VMS, first), path(VMIS, first), f"{NODES}/{first}"))

        def copy(number):
            changes = {first: self.name(number)}
            for collection, original in ((path(VMS), vm), (path(VMIS), vmi), (NODES, node)):
                text = json.dumps({**original, "metadata": _without(original["metadata"], _SET_BY_THE_SERVER)})
                for old, new in changes.items():
                    text = text.replace(old, new)
                made = client.create(collection, json.loads(text))
                changes[original["metadata"]["uid"]] = made["metadata"]["uid"]
            client.patch(f"{path(VMS, self.name(number))}/status", {"status": vm["status"]})

        side_by_side(copy, range(1, self.size), limit=4)


_RECORD = "machinist.k8s/record"
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


class _OneMachine(Controller):
    """Sees only the objects of the machine `name`."""

    name = ""

    def list(self, kind):
        if kind in (VMS, VMIS):
            return filter(None, [self.client.get(self.path(kind, self.name))])
        return self.client.list(self.path(kind), labels={MACHINE_LABEL: self.name})

    def settle(self):
        while self.step():
            pass


class _Loopback:
    """In place of guests."""

    def start(self, name, user_data, *, cpus, memory):
        return "127.0.0.1"

    def stop(self, name):
        pass

    destroy = stop


def _without(mapping, keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def _kubelet_status():
    """What makes a real Node some kilobytes large."""
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), "2025-01-01T00:00:00Z")
    conditions = [
        {
            "type": kind,
            "status": str(kind == "Ready"),
            "reason": f"Kubelet{kind}",
            "message": "it is fine",
            **times,
        }
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    resources = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "hugepages-2Mi": "0", "pods": "110"}
    images = [
        {"names": [f"registry.example/app-{n}@sha256:{n:064x}", f"registry.example/app-{n}:1.0"], "sizeBytes": 10**8}
        for n in range(15)
    ]
    system = {
        "osImage": "Debian GNU/Linux 13",
        "kernelVersion": "6.12.0",
        "containerRuntimeVersion": "containerd://1.7",
    }
    return {
        "conditions": conditions,
        "capacity": resources,
        "allocatable": resources,
        "images": images,
        "nodeInfo": system,
    }
