"""Virtual machines on the controller itself."""

from __future__ import annotations

import contextlib
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path
from typing import Any

from ..._base.errors import InvalidInput, MachinistError, Refused
from ..._base.folders import locked
from ..._image.hypervisor import ACCELERATORS, accelerator, host_architecture, machine_arguments
from ..._image.node_image import checked_version, ensure_bundle
from ..._image.programs import run_program
from ..._model.fields import Boolean, Choice, setting
from ..._model.machine import Address, Drift, Machine, Marks, Power, State
from ..._model.route import SshRoute
from ..._model.spec import Bootstrap, ClusterSpec, MachineSpec, PoolSpec, Role
from ..._model.values import GIB, Cidr, Duration, Version, format_size, is_url
from ..base import Backend, Context, NewMachine
from . import passt, process
from .disk import BaseImage, base_image, fill_folder, qemu_img, take_in_links
from .store import Record, Store
from .switch import Switch

DEFAULT_CPUS = 2
DEFAULT_MEMORY = 2 * GIB
DEFAULT_DISK = 20 * GIB
DEFAULT_IMAGE_VERSION = "1.34.3"
EMULATION_SLOWNESS = 3
FIRST_HOST = 10
MAX_MACHINES = 240


@dataclass(frozen=True, kw_only=True)
class QemuSettings:
    internet: bool = setting(Boolean(), "Whether guests reach the internet, through the controller.", False)
    subnet: IPv4Network = setting(Cidr(), "The machines' own network; 192.168.77.0/24.", IPv4Network("192.168.77.0/24"))
    accelerator: str = setting(Choice(*ACCELERATORS), "auto takes KVM or HVF where they work, else emulation.", "auto")
    architecture: str = setting(Choice("x86_64", "aarch64"), "That of the controller by default.", "")
    stop_timeout: int = setting(Duration(), "How long a guest may take to shut down before its power is cut.", 120)


class QemuBackend(Backend[QemuSettings]):
    name = "qemu"
    settings_type = QemuSettings
    local = takes_disks = True

    def __init__(self, settings: QemuSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._store = Store(context.cluster.name)
        self._switch = Switch(self._store.sockets)
        self._bases: dict[str, BaseImage] = {}

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        if is_url(pool.image) != bool(pool.image_checksum):
            raise InvalidInput(f"{pool.path}.image_checksum", "goes with an image URL.", hint="Give both or neither.")
        if pool.makes_nodes and not pool.image and pool.bootstrap is not Bootstrap.SCRIPTS:
            checked_version(str(pool.kubernetes_version))
        pools = [other for other in cluster.pools if other.backend == cls.name]
        if sum(other.count for other in pools) > MAX_MACHINES:
            raise InvalidInput(f"{pools[-1].path}.count", f"a cluster can have {MAX_MACHINES} machines on qemu.")
        subnet = pool.settings.subnet
        if any(other.settings.subnet != subnet for other in pools) or not 16 <= subnet.prefixlen <= 24:
            raise InvalidInput("qemu.subnet", "must be one range from /16 to /24 for all pools.")
        for taken in (cluster.network.pod_cidr, cluster.network.service_cidr, IPv4Network("10.0.2.0/24")):
            if subnet.overlaps(taken):
                hint = "Keep it apart from network.pod_cidr, network.service_cidr and QEMU's own 10.0.2.0/24."
                raise InvalidInput("qemu.subnet", f"{subnet} overlaps {taken}.", hint=hint)

    def where(self) -> str:
        return "virtual machines on this controller"

    def has_internet(self, pool: PoolSpec) -> bool:
        return bool(pool.settings.internet)

    def caveat(self, pool: PoolSpec) -> str:
        if not pool.settings.internet:
            return "they have no internet, and so can pull no image (qemu.internet: true gives it)"
        return "" if passt.is_installed() else "they reach this controller's loopback (installing passt prevents that)"

    def machines(self) -> Sequence[Machine]:
        return [machine for name in self._store.names() if (machine := self.find(name))]

    def find(self, name: str) -> Machine | None:
        folder = self._store.root / name
        try:
            record = self._store.read(name)
        except MachinistError as error:
            return Machine(name=name, marks=None, state=State.UNKNOWN, confirmed=False, reason=str(error))
        if record is None:
            reason = f"{folder} has no record of ours"
            return Machine(name=name, marks=None, state=State.UNKNOWN, reason=reason) if folder.is_dir() else None
        cluster = self.context.cluster.name
        return Machine(
            name=name,
            marks=Marks.read(record.labels, cluster),
            state=State.RUNNING if process.running_pid(folder) else State.STOPPED,
            uid=record.uid,
            addresses=(Address("InternalIP", str(IPv4Interface(record.address).ip)), Address("Hostname", name)),
            provider_id=f"qemu://{cluster}/{name}",
            instance_type=f"{record.cpus}cpu-{format_size(record.memory)}",
            cpus=record.cpus,
            memory=record.memory,
            disk=record.disk,
            created=record.created,
            host_key=record.host_key,
            details={
                "folder": str(folder),
                "console_log": str(folder / "console.log"),
                "ssh_port": record.ssh_port,
                "api_port": record.api_port,
                "internet": record.internet,
                "switch": str(self._switch.folder),
            },
        )

    def preflight(self, spec: MachineSpec) -> None:
        architecture = _architecture(spec.settings)
        machine_arguments(architecture, accelerator(spec.settings.accelerator, architecture))
        Switch.program()
        version = str(spec.pool.kubernetes_version or DEFAULT_IMAGE_VERSION)
        self._bases[spec.pool.name] = base_image(spec.pool, version, architecture, self.context.progress)

    def create(self, new: NewMachine) -> None:
        spec, store = new.spec, self._store
        base = self._bases[spec.pool.name]
        with self._lock():
            if (found := self.find(spec.name)) is None:
                record = Record(
                    labels=new.marks.labels(),
                    uid=str(uuid.uuid4()),
                    created=time.time(),
                    address=self._free_address(spec.settings.subnet),
                    architecture=_architecture(spec.settings),
                    cpus=spec.pool.cpus or DEFAULT_CPUS,
                    memory=spec.pool.memory or DEFAULT_MEMORY,
                    disk=spec.pool.disk or max(DEFAULT_DISK, base.size),
                    internet=spec.settings.internet,
                    name_server=passt.NAME_SERVER * spec.settings.internet,
                    kernel_arguments=base.kernel_arguments,
                    disks=[disk.name for disk in spec.pool.disks],
                )
                draft = store.scrap_folder(spec.name)
                fill_folder(draft, spec.name, record, base, new.user_data, spec.pool.disks)
                store.write(draft, record)
                draft.rename(store.root / spec.name)
            elif found.marks is None:
                raise Refused(f"{spec.name} exists and is not ours.")
            self._start(spec)

    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        with self._lock():
            record = self._store.read(machine.name)
            if record is None or record.uid != machine.uid:
                return
            self._stop(machine.name, grace=0)
            scrap = self._store.scrap_folder(machine.name)
            (self._store.root / machine.name).rename(scrap)
            shutil.rmtree(scrap)

    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        if power is not Power.ON:
            self._stop(machine.name, grace=spec.settings.stop_timeout)
        if power is not Power.OFF:
            with self._lock():
                self._start(spec)

    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute | None:
        running = machine.state is State.RUNNING
        return SshRoute(host="127.0.0.1", port=machine.details["ssh_port"], direct=True) if running else None

    @classmethod
    def built_from(cls, spec: MachineSpec) -> Mapping[str, Any]:
        return {"subnet": spec.settings.subnet, "architecture": _architecture(spec.settings)}

    @classmethod
    def drift(cls, spec: MachineSpec, machine: Machine) -> Sequence[Drift]:
        pool, found = spec.pool, []
        if (cpus := pool.cpus or DEFAULT_CPUS) != machine.cpus:
            found.append(Drift("cpus", True, str(machine.cpus), str(cpus)))
        for field, has, wants in (
            ("memory", machine.memory, pool.memory or DEFAULT_MEMORY),
            ("disk", machine.disk, pool.disk),
        ):
            if has and wants and has != wants:
                found.append(Drift(field, field == "memory" or wants > has, format_size(has), format_size(wants)))
        if spec.settings.internet != machine.details["internet"]:
            found.append(Drift("qemu.internet", True, str(not spec.settings.internet), str(spec.settings.internet)))
        return found

    def update(self, spec: MachineSpec, machine: Machine) -> bool:
        self._stop(machine.name, grace=spec.settings.stop_timeout)
        with self._lock():
            folder, record = self._store.root / machine.name, self._record(machine.name)
            disk = max(record.disk, spec.pool.disk or 0)
            if disk > record.disk:
                qemu_img("resize", "-q", folder / "disk.qcow2", str(disk))
            cpus, memory = spec.pool.cpus or DEFAULT_CPUS, spec.pool.memory or DEFAULT_MEMORY
            record = replace(record, cpus=cpus, memory=memory, disk=disk, internet=spec.settings.internet)
            self._store.write(folder, record)
            self._start(spec)
        return True

    def remember_host_key(self, machine: Machine, host_key: str) -> None:
        with self._lock():
            self._store.write(self._store.root / machine.name, replace(self._record(machine.name), host_key=host_key))

    def api_addresses(self, machine: Machine) -> Sequence[str]:
        return [f"127.0.0.1:{port}"] if (port := machine.details["api_port"]) else []

    def node_subnet(self, spec: MachineSpec) -> str:
        return str(spec.settings.subnet)

    def slowness(self) -> int:
        emulated = accelerator(self.settings.accelerator, _architecture(self.settings)) == "tcg"
        return EMULATION_SLOWNESS if emulated else 1

    def packages_folder(self, spec: MachineSpec, version: Version) -> Path | None:
        if spec.pool.image:
            return None
        return ensure_bundle(str(version), _architecture(spec.settings), self.context.progress)

    def leftovers(self) -> Sequence[str]:
        store = self._store
        folders = store.scraps() if store.names() else [store.root, store.sockets]
        return [f"folder {folder}" for folder in folders if folder.exists()]

    def clean_up(self) -> None:
        with self._lock():
            for scrap in self._store.scraps():
                shutil.rmtree(scrap)
            if not self._store.names():
                self._switch.stop(self.context.progress)
                shutil.rmtree(self._store.sockets, ignore_errors=True)  # The ending switch unlinks its own, too.
                shutil.rmtree(self._store.root)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self._store.prepare()
        with locked(self._store.root, timeout=600, progress=self.context.progress):
            yield

    def _record(self, name: str) -> Record:
        if (record := self._store.read(name)) is None:
            raise Refused(f"{name} was deleted while we worked on it.")
        return record

    def _others(self, name: str) -> list[Record]:
        records = []
        for other in self._store.names():
            with contextlib.suppress(MachinistError):  # A damaged record blocks only its own machine.
                if other != name and (record := self._store.read(other)):
                    records.append(record)
        return records

    def _free_address(self, subnet: IPv4Network) -> str:
        taken = {record.address for record in self._others("")}
        for number in range(FIRST_HOST, 255):
            if (address := f"{subnet[number]}/{subnet.prefixlen}") not in taken:
                return address
        raise Refused(f"No address of {subnet} is free.")

    def _start(self, spec: MachineSpec) -> None:
        folder, record, progress = self._store.root / spec.name, self._record(spec.name), self.context.progress
        self._switch.start(progress)
        if process.running_pid(folder):
            return
        taken = {port for other in self._others(spec.name) for port in (other.ssh_port, other.api_port)}
        record = replace(record, ssh_port=process.free_port(record.ssh_port, taken))
        if spec.pool.role is Role.CONTROL_PLANE:
            record = replace(record, api_port=process.free_port(record.api_port, {*taken, record.ssh_port}))
        self._store.write(folder, record)
        chosen = accelerator(spec.settings.accelerator, record.architecture)
        take_in_links(folder)
        monitor = self._store.monitor(record)
        with passt.serving(monitor.with_suffix(".net"), spec.name, record, progress) as way_out:
            command = process.command_line(folder, record, chosen, self._switch.folder, monitor, way_out)
            run_program(command, subject=spec.name, what="the start", timeout=120, progress=progress)

    def _stop(self, name: str, *, grace: float) -> None:
        monitor = self._store.monitor(self._record(name))
        process.stop(self._store.root / name, monitor, grace=grace, progress=self.context.progress)


def _architecture(settings: QemuSettings) -> str:
    return settings.architecture or host_architecture()
