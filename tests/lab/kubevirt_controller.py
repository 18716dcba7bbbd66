"""KubeVirt's controllers, CDI, a load balancer and the garbage collector, for one namespace and one step at a time."""

import base64
import collections
import contextlib
import copy
import itertools

from ansible_collections.machinist.k8s.plugins.module_utils._backends.kubevirt.layout import dig, quantity
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError

VM_FINALIZER = "kubevirt.io/virtualMachineControllerFinalize"
VMI_FINALIZER = "kubevirt.io/foregroundDeleteVirtualMachine"
FOREGROUND = "foregroundDeletion"
FINAL = ("Succeeded", "Failed")
GROUPS = {
    "virtualmachines": "/apis/kubevirt.io/v1",
    "virtualmachineinstances": "/apis/kubevirt.io/v1",
    "datavolumes": "/apis/cdi.kubevirt.io/v1beta1",
    "secrets": "/api/v1",
    "services": "/api/v1",
}
VMS, VMIS = "virtualmachines", "virtualmachineinstances"
INSTANCETYPES = "/apis/instancetype.kubevirt.io/v1beta1"
NO_ACCESS_MODE = "no accessMode specified in StorageProfile local-path"
# printableStatus: the phase that the VMI stays in, and its condition that is false.
OBSTACLES = {
    "ErrorUnschedulable": ("Scheduling", "PodScheduled", "Unschedulable", "0/3 nodes are available"),
    "ImagePullBackOff": ("Scheduling", "Synchronized", "ImagePullBackOff", "Back-off pulling image"),
    "DataVolumeError": ("Pending", "DataVolumesReady", "NotAllDVsReady", "Not all of the VMI's DVs are ready"),
}


class Controller:
    """`obstacles` maps a VM's name to a key of OBSTACLES. `boots` lists (name, user data) of each start."""

    def __init__(self, client, namespace, guests=None):
        self.client = client
        self.namespace = namespace
        self.obstacles = {}
        self.boots = []
        self._guests = guests
        self._with_disk = set()
        self._numbers = itertools.count(1)
        self._changed = False

    def path(self, kind, name=""):
        return f"{GROUPS[kind]}/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def list(self, kind):
        return self.client.list(self.path(kind))

    def step(self):
        """Whether it changed anything."""
        self._changed = False
        # Owners are read last, so that nothing new is taken for an orphan.
        world = {kind: {_name(item): item for item in self.list(kind)} for kind in reversed(GROUPS)}
        dependents = collections.defaultdict(list)
        for kind, items in world.items():
            for item in items.values():
                for owner in item["metadata"].get("ownerReferences", ()):
                    dependents[owner["uid"]].append((kind, item))
        for vm in world[VMS].values():
            with self._racing():
                self._sync_vm(vm, world, dependents.pop(vm["metadata"]["uid"], []))
        for vmi in world[VMIS].values():
            with self._racing():
                self._sync_vmi(vmi, world)
        for kind, orphan in itertools.chain(*dependents.values()):
            with self._racing():
                self._delete(kind, orphan)
        for service in world["services"].values():
            if service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
                with self._racing():
                    status = {"loadBalancer": {"ingress": [{"hostname": "localhost"}]}}
                    self._patch("services", service, {"status": status}, "/status")
        return self._changed

    def destroy_guests(self):
        while self._with_disk:
            self._guests.destroy(self._with_disk.pop())

    def _sync_vm(self, vm, world, dependents):
        metadata, name = vm["metadata"], _name(vm)
        vmi, finalizers = world[VMIS].get(name), metadata.get("finalizers", [])
        strategy = vm["spec"].get("runStrategy") or ("Always" if vm["spec"].get("running") else "Halted")
        phase, failure = dig(vmi, "status", "phase"), None
        if "deletionTimestamp" in metadata:
            if FOREGROUND in finalizers:
                for kind, dependent in dependents:
                    self._delete(kind, dependent)
            if vmi:
                self._delete(VMIS, vmi)
            elif FOREGROUND not in finalizers or all(kind == "secrets" for kind, _ in dependents):
                self._destroy_guest(name)
                self._set_finalizers(VMS, vm, [each for each in finalizers if each not in (VM_FINALIZER, FOREGROUND)])
                return
        elif VM_FINALIZER not in finalizers:
            self._set_finalizers(VMS, vm, [*finalizers, VM_FINALIZER])
            return
        elif vmi is None and strategy in ("Always", "Once", "RerunOnFailure"):
            failure = self._start(vm, world)
        elif vmi and (strategy == "Halted" or (phase in FINAL and strategy in ("Always", "RerunOnFailure"))):
            self._delete(VMIS, vmi)
        self._report(vm, vmi, failure)

    def _report(self, vm, vmi, failure):
        phase = dig(vmi, "status", "phase")
        conditions = dig(vmi, "status", "conditions") or [_condition("Ready", False, "VMINotExists", "no VMI")]
        if "deletionTimestamp" in vm["metadata"]:
            printable = "Terminating"
        elif vmi is None or phase in FINAL:
            printable = "Stopped"
        elif "deletionTimestamp" in vmi["metadata"]:
            printable = "Stopping"
        else:
            printable = "Running" if phase == "Running" else self.obstacles.get(_name(vm), "Starting")
        status = {
            "printableStatus": printable,
            "created": bool(vmi) or None,
            "ready": _condition("Ready", True) in conditions or None,
            "conditions": [*conditions, *([_condition("Failure", True, *failure)] if failure else [])],
        }
        if {key: dig(vm, "status", key) for key in status} != status:
            self._patch(VMS, vm, {"status": status}, "/status")

    def _start(self, vm, world):
        """The reason and message of a failure, if there is one."""
        template = copy.deepcopy(vm["spec"]["template"])
        guest, domain = template["spec"], template["spec"]["domain"]
        for key in ("instancetype", "preference"):
            if wanted := vm["spec"].get(key):
                kind = wanted.get("kind", f"VirtualMachineCluster{key}").lower()
                scope = "" if "cluster" in kind else f"/namespaces/{self.namespace}"
                found = self.client.get(f"{INSTANCETYPES}{scope}/{kind}s/{wanted['name']}")
                if found is None:
                    return f"FailedFind{key.title()}", f"{wanted['name']} not found"
                if key == "instancetype":
                    domain["cpu"] = {"sockets": found["spec"]["cpu"]["guest"], "cores": 1, "threads": 1}
                    domain["memory"] = found["spec"]["memory"]
        if not _memory(domain):
            return "FailedCreate", "no memory requested"
        owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": _name(vm), "controller": True}
        owned = {"ownerReferences": [{**owner, "uid": vm["metadata"]["uid"], "blockOwnerDeletion": True}]}
        for disk in vm["spec"].get("dataVolumeTemplates", ()):
            if _name(disk) not in world["datavolumes"]:
                head = {"apiVersion": "cdi.kubevirt.io/v1beta1", "kind": "DataVolume"}
                # On storage that CDI does not know, as here with an obstacle, it makes no claim without an access mode.
                if self.obstacles.get(_name(vm)) == "DataVolumeError":
                    head["status"] = {"conditions": [_condition("Bound", False, "ErrClaimNotValid", NO_ACCESS_MODE)]}
                self.client.create(self.path("datavolumes"), {**head, **disk, "metadata": disk["metadata"] | owned})
        if not guest.get("networks"):
            guest["networks"] = [{"name": "default", "pod": {}}]
            domain["devices"]["interfaces"] = [{"name": "default", "bridge": {}}]
        metadata = {**template.get("metadata", {}), **owned, "name": _name(vm)}
        metadata["finalizers"] = [VM_FINALIZER, VMI_FINALIZER]
        head = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance"}
        self.client.create(self.path(VMIS), {**head, "metadata": metadata, "spec": guest})
        self._changed = True
        return None

    def _sync_vmi(self, vmi, world):
        name, guest, phase = _name(vmi), vmi["spec"], dig(vmi, "status", "phase")
        if "deletionTimestamp" in vmi["metadata"]:
            if phase not in FINAL:
                self.end(vmi, "Succeeded")
            else:
                self._set_finalizers(VMIS, vmi, [])
            return
        if phase in ("Running", *FINAL):
            return
        user_data = _user_data(guest, world["secrets"])
        waiting = _condition("Ready", False, "GuestNotRunning", "Guest VM is not reported as running")
        if name in self.obstacles:
            stuck_in, kind, *words = OBSTACLES[self.obstacles[name]]
            status = {"phase": stuck_in, "conditions": [waiting, _condition(kind, False, *words)]}
        elif phase is None or user_data is None:
            status = {"phase": "Scheduling", "conditions": [waiting]}
        else:
            status = self._boot(name, guest, user_data)
        if vmi.get("status") != status:
            self._patch(VMIS, vmi, {"status": status})

    def _boot(self, name, guest, user_data):
        self.boots.append((name, user_data))
        networks = sorted(guest["networks"], key=lambda network: "pod" not in network)
        if self._guests:
            cpu = guest["domain"].get("cpu", {})
            size = {"cpus": cpu.get("cores", 1) * cpu.get("sockets", 1), "memory": _memory(guest["domain"])}
            self._with_disk.add(name)
            addresses = [self._guests.start(name, user_data, **size)] * len(networks)
        else:
            addresses = ["127.77.{}.{}".format(*divmod(next(self._numbers), 256)) for _ in networks]
        interfaces = [
            {"name": network["name"], "ipAddress": address, "ipAddresses": [address], "infoSource": "domain"}
            for network, address in zip(networks, addresses, strict=True)
        ]
        # Nothing answers a probe here. A guest agent also reports interfaces that only the guest has.
        ready = (
            _condition("Ready", False, "ContainersNotReady") if "readinessProbe" in guest else _condition("Ready", True)
        )
        interfaces.append({"interfaceName": "cni0", "ipAddress": "127.78.0.1", "infoSource": "guest-agent"})
        conditions = [ready, _condition("LiveMigratable", False, "InterfaceNotLiveMigratable")]
        host = f"host-{len(self.boots)}"
        return {"phase": "Running", "nodeName": host, "conditions": conditions, "interfaces": interfaces}

    def end(self, vmi, phase):
        name = _name(vmi)
        if name in self._with_disk and dig(vmi, "status", "phase") == "Running":
            self._guests.stop(name)
            if "containerDisk" in vmi["spec"]["volumes"][0]:
                self._destroy_guest(name)
        status = {"phase": phase, "conditions": [_condition("Ready", False, "GuestNotRunning")]}
        self._patch(VMIS, vmi, {"status": status})

    def _destroy_guest(self, name):
        if name in self._with_disk:
            self._with_disk.remove(name)
            self._guests.destroy(name)

    def _set_finalizers(self, kind, item, finalizers):
        if finalizers != item["metadata"].get("finalizers", []):
            version = item["metadata"]["resourceVersion"]
            self._patch(kind, item, {"metadata": {"finalizers": finalizers, "resourceVersion": version}})

    def _patch(self, kind, item, patch, subresource=""):
        self.client.patch(self.path(kind, _name(item)) + subresource, patch)
        self._changed = True

    def _delete(self, kind, item):
        if "deletionTimestamp" not in item["metadata"]:
            self.client.delete(self.path(kind, _name(item)), uid=item["metadata"]["uid"])
            self._changed = True

    @contextlib.contextmanager
    def _racing(self):
        try:
            yield
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            self._changed = True


def _name(item):
    return item["metadata"]["name"]


def _condition(kind, holds, reason="", message=""):
    condition = {"type": kind, "status": str(holds), "reason": reason, "message": message}
    return {key: value for key, value in condition.items() if value}


def _memory(domain):
    return quantity(dig(domain, "memory", "guest") or dig(domain, "resources", "requests", "memory"))


def _user_data(guest, secrets):
    """None while the Secret is missing, as the pod cannot start then."""
    for volume in guest.get("volumes", ()):
        if source := volume.get("cloudInitNoCloud") or volume.get("cloudInitConfigDrive"):
            if "secretRef" not in source:
                return source.get("userData", "")
            encoded = dig(secrets, source["secretRef"]["name"], "data", "userdata")
            return None if encoded is None else base64.b64decode(encoded).decode()
    return ""
