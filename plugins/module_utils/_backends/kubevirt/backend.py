"""Machines as KubeVirt VirtualMachines in one namespace."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from ..._base.errors import Denied, InvalidInput, Refused
from ..._kube.client import ApiError, Json, segment
from ..._model.machine import CLUSTER_LABEL, Drift, Machine, Marks, Power, State
from ..._model.route import SshRoute
from ..._model.spec import ClusterSpec, MachineSpec, PoolSpec
from ..._model.values import format_size, with_api_port
from ..base import Backend, Context, NewMachine
from . import manifest
from .api import SECRETS, SERVICES, VMIS, VMS, Namespace
from .layout import HOST_KEY_ANNOTATION, MACHINE_LABEL, dig
from .port_forward import open_socket
from .proxy_command import command_prefix
from .rules import check_pool, place_of, wants_service
from .service import ApiService
from .settings import KubeVirtSettings
from .status import Instance, read_machine
from .survey import Survey


class KubeVirtBackend(Backend[KubeVirtSettings]):
    name = "kubevirt"
    settings_type = KubeVirtSettings
    takes_disks = True
    patience = 2  # A boot begins only when the disk has been imported, often beside several others.

    def __init__(self, settings: KubeVirtSettings, context: Context) -> None:
        super().__init__(settings, context)
        kubeconfig = settings.kubeconfig or context.credentials.kubevirt_kubeconfig
        self._cluster = context.cluster.name
        self._namespace = Namespace(kubeconfig, settings.context, settings.namespace)
        self._survey = Survey(self._namespace, context.cluster)
        self._service = ApiService(self._namespace, context.cluster)

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        check_pool(pool, cluster)

    @classmethod
    def location(cls, settings: KubeVirtSettings) -> str:
        return place_of(settings)

    def where(self) -> str:
        return f"{self._namespace.client.endpoint.url}, namespace {self._namespace.name}"

    def machines(self) -> Sequence[Machine]:
        return self._survey.everything()

    def find(self, name: str) -> Machine | None:
        return self._survey.one(name)

    def preflight(self, spec: MachineSpec) -> None:
        pool = spec.pool
        vm = manifest.virtual_machine(spec, Marks(self._cluster, pool.name, pool.role), "trial")
        try:
            self._namespace.try_out(VMS, vm)
        except ApiError as error:
            raise InvalidInput(f"{pool.path}.kubevirt", f"KubeVirt refuses this pool's VM. {error}") from None
        for key in ("instancetype", "preference"):
            self._require_existing(f"{pool.path}.kubevirt.{key}", getattr(spec.settings, key), key)
        if pool.is_control_plane and wants_service(self.context.cluster):
            self._service.preflight(spec.settings)

    def _require_existing(self, field: str, name: str, key: str) -> None:
        """KubeVirt accepts a VM that names a missing one, and never starts it."""
        if not name:
            return
        own = name.startswith("./")
        kind = f"namespaces/{self._namespace.name}/virtualmachine{key}s" if own else f"virtualmachinecluster{key}s"
        try:
            path = f"/apis/instancetype.kubevirt.io/v1beta1/{kind}/{segment(name.removeprefix('./'))}"
            self._namespace.client.request("GET", path)
        except ApiError as error:
            # We may lack the right to look, or the API may have another version. Then the VM's status will tell.
            if error.status == 404 and dig(error.body, "details", "name"):
                hint = f"See kubectl get {kind.rpartition('/')[2]}."
                raise InvalidInput(field, f"{name} does not exist.", hint=hint) from None

    def create(self, new: NewMachine) -> None:
        """Two writes. The VM comes first, so nothing is ever without an owner, and a cut shows as INCOMPLETE."""
        data = manifest.secret_data(new.spec, new.user_data)
        vm = self._namespace.ensure(VMS, manifest.virtual_machine(new.spec, new.marks, secrets.token_hex(3)))
        machine = read_machine(vm, None, self._cluster)
        if machine.marks is None:
            raise Refused(f"The name {machine.name} is taken: {machine.reason}.", hint="Use another name or namespace.")
        if machine.state is State.DELETING:
            raise Refused(f"An earlier {machine.name} is still being deleted.", hint="Run again when it is gone.")
        secret = self._namespace.ensure(SECRETS, manifest.secret(vm, data))
        if not self._is_secret_of(secret, machine.name):
            raise Refused(f"The Secret {machine.details['secret']}, which {machine.name} boots from, is not ours.")
        self._survey.note_secret(machine.details["secret"])

    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        if self._current(machine):
            self._namespace.delete(VMS, machine.name, machine.details["vm_uid"], foreground=True)
        # Garbage collection would take it too, but the VM does not wait for that.
        secret = self._namespace.get(SECRETS, name) if (name := machine.details["secret"]) else None
        if secret and self._is_secret_of(secret, machine.name):
            self._namespace.delete(SECRETS, name, secret["metadata"]["uid"])

    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        strategy = "Halted" if power is Power.OFF else spec.settings.run_strategy
        # Read first, so that an instance which the patch starts is not the one that is ended.
        instance = self._instance(machine)
        self._change(machine, {"spec": {"runStrategy": strategy}})
        if instance and (power is Power.RESTART or (power is Power.ON and not instance.alive)):
            self._namespace.delete(VMIS, machine.name, instance.uid)

    def evacuate(self, spec: MachineSpec, machine: Machine) -> None:
        """Only the instance that was asked to leave is ended, so a repeat spares the one that took its place."""
        if machine.evacuating and self._current(machine):
            self._namespace.delete(VMIS, machine.name, machine.details["vmi_uid"], foreground=True)

    @classmethod
    def built_from(cls, spec: MachineSpec) -> Mapping[str, Any]:
        settings: KubeVirtSettings = spec.settings
        return {
            "disk": [spec.pool.disk, settings.storage_class if spec.pool.disk or "://" in spec.pool.image else ""],
            "storage": None if manifest.has_container_disk(spec.pool) else settings.storage_class,
            "instancetype": [settings.instancetype, settings.preference],
            "networks": [settings.pod_network, settings.networks, settings.network_data],
            "template": [settings.template, settings.eviction_strategy],
        }

    @classmethod
    def drift(cls, spec: MachineSpec, machine: Machine) -> Sequence[Drift]:
        """A new size takes a restart, which only a persistent disk survives."""
        pool, in_place = spec.pool, bool(machine.details.get("persistent")) and not machine.instance_type
        found = []
        if pool.cpus and machine.cpus and pool.cpus != machine.cpus:
            found.append(Drift("cpus", in_place, str(machine.cpus), str(pool.cpus)))
        if pool.memory and machine.memory and pool.memory != machine.memory:
            found.append(Drift("memory", in_place, format_size(machine.memory), format_size(pool.memory)))
        return found

    def update(self, spec: MachineSpec, machine: Machine) -> bool:
        domain = manifest.size(spec.pool)
        if "cpu" in domain:
            domain["cpu"] |= {"sockets": None, "threads": None}
        self._change(machine, {"spec": {"template": {"spec": {"domain": domain}}}})
        self.power(spec, machine, Power.RESTART)
        return True

    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute | None:
        if not machine.internal_ip:
            return None
        # virt-api forwards from its own pod, which may have no way into a Multus network.
        if spec.settings.ssh_via == "direct" or (not spec.settings.ssh_via and spec.settings.pod_network == "none"):
            return SshRoute(host=machine.internal_ip)
        port = spec.ssh.port or 22
        return SshRoute(
            host=machine.name,
            port=port,
            direct=True,
            open_socket=partial(open_socket, self._namespace, machine.name, port),
            proxy_command=self._proxy_prefix and f"{self._proxy_prefix} {shlex.quote(machine.name)} {port}",
        )

    @cached_property
    def _proxy_prefix(self) -> str:
        return command_prefix(self._namespace)

    def remember_host_key(self, machine: Machine, host_key: str) -> None:
        if machine.marks and machine.uid:
            patch = {"metadata": {"annotations": {HOST_KEY_ANNOTATION: f"{machine.uid} {host_key}"}}}
            self._namespace.patch(VMS, machine.name, machine.details["vm_uid"], patch)

    def ensure_api_endpoint(self) -> str:
        settings = self._service_settings()
        return self._service.ensure(settings, self.context.progress) if settings else ""

    def api_addresses(self, machine: Machine) -> Sequence[str]:
        pool = self.context.cluster.pool(machine.marks.pool) if machine.marks else None
        settings = pool.settings if pool and pool.backend == self.name else self.settings
        found = [self._service.load_balancer()] if settings.api_service == "LoadBalancer" else []
        if machine.internal_ip and (
            settings.ssh_via == "direct" or machine.internal_ip != machine.details["pod_address"]
        ):
            found.append(with_api_port(machine.internal_ip))
        return list(filter(None, found))

    def leftovers(self) -> Sequence[str]:
        words = {SECRETS: "Secret", SERVICES: "Service"}
        return [f"{words[kind]} {self._namespace.name}/{metadata['name']}" for kind, metadata in self._leftovers()]

    def clean_up(self) -> None:
        for kind, metadata in list(self._leftovers()):
            self._namespace.delete(kind, metadata["name"], metadata["uid"])

    def _leftovers(self) -> Iterator[tuple[str, Json]]:
        """A Secret outlives its VM if somebody deleted that without its dependents."""
        ours = {CLUSTER_LABEL: self._cluster, MACHINE_LABEL: None}
        # Secrets first: one that is made meanwhile has its VM in the later listing.
        found = [secret["metadata"] for secret in self._namespace.list(SECRETS, ours)]
        vms = {vm["metadata"]["uid"] for vm in self._namespace.list(VMS)} if found else set()
        for metadata in found:
            if not any(owner["uid"] in vms for owner in metadata.get("ownerReferences") or ()):
                yield SECRETS, metadata
        try:
            service = self._service.find()
        except Denied:
            # Who needs no Service need not have rights to Services.
            if wants_service(self.context.cluster):
                raise
            return
        if service and "deletionTimestamp" not in service["metadata"]:
            yield SERVICES, service["metadata"]

    def _service_settings(self) -> KubeVirtSettings | None:
        cluster = self.context.cluster
        pools = (pool for pool in cluster.control_plane_pools if pool.backend == self.name and wants_service(cluster))
        return next((pool.settings for pool in pools if place_of(pool.settings) == place_of(self.settings)), None)

    def _is_secret_of(self, secret: Json, machine: str) -> bool:
        labels = secret["metadata"].get("labels") or {}
        return (labels.get(CLUSTER_LABEL), labels.get(MACHINE_LABEL)) == (self._cluster, machine)

    def _current(self, machine: Machine) -> Json | None:
        """Its VM; None if that is gone or is a namesake. Refuses what is not ours, or no longer is."""
        if machine.marks is not None:
            vm = self._namespace.get(VMS, machine.name)
            if vm is None or vm["metadata"]["uid"] != machine.details["vm_uid"]:
                return None
            if Marks.read(vm["metadata"].get("labels") or {}, self._cluster):
                return vm
        raise Refused(f"The VM {machine.name} does not carry the labels of cluster {self._cluster}.")

    def _change(self, machine: Machine, patch: Json) -> None:
        if not (self._current(machine) and self._namespace.patch(VMS, machine.name, machine.details["vm_uid"], patch)):
            raise Refused(f"The VM {machine.name} was deleted or replaced during this run.", hint="Run again.")

    def _instance(self, machine: Machine) -> Instance | None:
        vmi = self._namespace.get(VMIS, machine.name)
        instance = Instance.read(vmi) if vmi else None
        return instance if instance and instance.owner == machine.details.get("vm_uid") else None
