"""A stand-in for KubeVirt: its real CRDs on a real API server, behind admission, with small controllers."""

import contextlib
import functools
import json
import os
import secrets
import socket
import threading
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

from tests.lab.apiserver import eventually
from tests.lab.kubevirt_controller import GROUPS, INSTANCETYPES, VMIS, VMS, Controller
from tests.lab.kubevirt_front import Front

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NO_SCHEMAS = "set MACHINIST_SCHEMAS to a folder that holds kubevirt-crds.json"
MAX_STEPS = 200
USER = "kubevirt-tenant"
# The rights that docs/backends/kubevirt.md asks for, and no more.
RULES = [
    {"apiGroups": ["kubevirt.io"], "resources": [VMS], "verbs": ["get", "list", "create", "patch", "delete"]},
    {"apiGroups": ["kubevirt.io"], "resources": [VMIS], "verbs": ["get", "list", "delete"]},
    {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "create", "delete"]},
    {"apiGroups": [""], "resources": ["services"], "verbs": ["get", "create", "delete"]},
    {"apiGroups": ["subresources.kubevirt.io"], "resources": [f"{VMIS}/portforward"], "verbs": ["get"]},
    {"apiGroups": ["cdi.kubevirt.io"], "resources": ["datavolumes"], "verbs": ["list"]},
    {"apiGroups": ["instancetype.kubevirt.io"], "resources": ["*"], "verbs": ["get"]},
]
# These have no schema here.
NEIGHBOURS = [
    ("cdi.kubevirt.io", "DataVolume"),
    *(
        ("instancetype.kubevirt.io", f"VirtualMachine{scope}{kind}")
        for scope in ("", "Cluster")
        for kind in ("Instancetype", "Preference")
    ),
]


def crd_file():
    return Path(os.environ.get("MACHINIST_SCHEMAS", "")) / "kubevirt-crds.json"


@functools.cache
def install(apiserver):
    """Put KubeVirt's CRDs on the server. Gives the path of a kubeconfig with the rights of a tenant."""
    if not crd_file().is_file():
        pytest.skip(NO_SCHEMAS)
    client = apiserver.client
    crds = [*json.loads(crd_file().read_text())["items"], *(_open_crd(*each) for each in NEIGHBOURS)]
    paths = [f"{CRDS}/{client.create(CRDS, crd)['metadata']['name']}" for crd in crds]

    def established(path):
        conditions = client.get(path)["status"]["conditions"] or ()
        return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

    for path in paths:
        eventually(functools.partial(established, path), f"{path} to be established")
    apiserver.grant(USER, RULES)
    return apiserver.kubeconfig_for(USER, groups=())


def _open_crd(group, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster" if "Cluster" in kind else "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


class KubeVirt:
    """Use as a context manager. Each has a namespace of its own; `settings` go under a declaration's `kubevirt`.

    With `guests`, each VMI is a real guest. Without, addresses are made up within 127.0.0.0/8, and a port-forward
    leads only to the loopback ports in `ports`, by the guest's port.
    """

    def __init__(self, apiserver, *, guests=None):
        self.apiserver = apiserver
        self.client = apiserver.client
        self.namespace = f"vms-{secrets.token_hex(4)}"
        self.controller = Controller(self.client, self.namespace, guests)
        self.path = self.controller.path
        self.ports = {}
        self._guests = guests
        self._turn = threading.RLock()
        self._wake = threading.Event()
        self._stopping = False
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        tenant = connect(str(install(self.apiserver)))
        self.client.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.front = Front(self.apiserver.folder, tenant, self._dial, self._wake.set)
        self.kubeconfig = self.kubeconfig_with(self.front.token)
        self.settings = {"kubeconfig": str(self.kubeconfig), "namespace": self.namespace}
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping = True
        self._wake.set()
        self._thread.join()
        self.front.stop()
        self.front.upstream.close()
        self.controller.destroy_guests()
        if self._error:
            raise self._error

    def kubeconfig_with(self, token):
        path = self.apiserver.folder / f"{self.namespace}-{secrets.token_hex(4)}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(self.apiserver.kubeconfig_with({"token": token}, server=self.front.url)))
        return path

    def settle(self):
        """Return once the controllers have nothing left to do."""
        with self._turn:
            for _ in range(MAX_STEPS):
                if not self.controller.step():
                    return
        raise TimeoutError(f"The controllers were still at work after {MAX_STEPS} steps.")

    def paused(self):
        """A context manager within which the controllers do nothing."""
        return self._turn

    def vm(self, name):
        return self.client.get(self.path(VMS, name))

    def vmi(self, name):
        return self.client.get(self.path(VMIS, name))

    def inventory(self):
        """KIND/NAME/UID of all in the namespace, once it has settled. VMIs are left out while their VM is there."""
        self.settle()
        found = [(kind, item["metadata"]) for kind in GROUPS for item in self.client.list(self.path(kind))]
        owned = {(VMIS, each["name"]) for kind, each in found if kind == VMS}
        return {f"{kind}/{each['name']}/{each['uid']}" for kind, each in found if (kind, each["name"]) not in owned}

    def add_stranger(self, name, labels=None, kind=VMS, strategy="Halted"):
        guest = {"domain": {"devices": {}, "memory": {"guest": "1Gi"}}, "networks": [{"name": "default", "pod": {}}]}
        guest["domain"]["devices"]["interfaces"] = [{"name": "default", "masquerade": {}}]
        body = {"apiVersion": "kubevirt.io/v1", "metadata": {"name": name, "labels": labels or {}}}
        if kind == VMS:
            body |= {"kind": "VirtualMachine", "spec": {"runStrategy": strategy, "template": {"spec": guest}}}
        else:
            body |= {"kind": "VirtualMachineInstance", "spec": guest}
        return self.client.create(self.path(kind), body)

    def add_instancetype(self, name, *, cpus, memory):
        """One in the namespace, so a declaration names it ./NAME."""
        head = {"apiVersion": "instancetype.kubevirt.io/v1beta1", "kind": "VirtualMachineInstancetype"}
        body = {**head, "metadata": {"name": name}, "spec": {"cpu": {"guest": cpus}, "memory": {"guest": memory}}}
        self.client.create(f"{INSTANCETYPES}/namespaces/{self.namespace}/virtualmachineinstancetypes", body)

    def request_evacuation(self, name):
        """What a drain of its host does to a VMI with the eviction strategy External."""
        host = self.vmi(name)["status"]["nodeName"]
        self.client.patch(self.path(VMIS, name), {"status": {"evacuationNodeName": host}})

    def end_guest(self, name, phase="Failed"):
        with self._turn:
            self.controller.end(self.vmi(name), phase)
        self._wake.set()

    @contextlib.contextmanager
    def outage(self, when=lambda method, path: True):
        before, self.front.fault = self.front.fault, lambda method, path: "down" if when(method, path) else None
        try:
            yield
        finally:
            self.front.fault = before

    def lose_next_reply(self, kind=VMS):
        once = iter(["lost"])
        self.front.fault = lambda method, path: (
            next(once, None) if (method, path) == ("POST", self.path(kind)) else None
        )

    def _dial(self, address, port):
        if self._guests:
            connection = socket.create_connection((address, port), timeout=10)
        elif port in self.ports:
            connection = socket.create_connection(("127.0.0.1", self.ports[port]), timeout=10)
        else:
            raise ConnectionRefusedError("connection refused")
        connection.settimeout(None)
        return connection

    def _run(self):
        try:
            while not self._stopping:
                self._wake.clear()
                with self._turn:
                    changed = self.controller.step()
                if not changed:
                    self._wake.wait(1)
        except Exception as error:
            self._error = error
