"""Virtual machines of the controller's Multipass."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from ipaddress import IPv4Network
from typing import Any

from ..._base.errors import MachinistError, Refused
from ..._base.waiting import NotYet, side_by_side, wait_for
from ..._model.machine import Drift, Machine, Power
from ..._model.route import SshRoute
from ..._model.spec import ClusterSpec, MachineSpec, PoolSpec
from ..._model.values import Version
from ..base import Backend, Context, NewMachine
from . import sizes
from .client import Client, Failed, Missing, Overdue
from .controls import Controls, same_source
from .launch import PARALLEL, Launcher
from .notes import Note, Notes, Stage, remove_mark_source
from .record import Record
from .settings import MultipassSettings, check_declared, check_files
from .survey import PREPARING, Survey, Vm

OLDEST_MULTIPASS = Version(1, 14, 0)  # The first with stop --force.


class MultipassBackend(Backend[MultipassSettings]):
    name = "multipass"
    settings_type = MultipassSettings
    local = True
    parallel = PARALLEL
    service_cidr = IPv4Network("172.29.0.0/16")  # On Linux, Multipass takes a part of 10.0.0.0/8 for its machines.

    def __init__(self, settings: MultipassSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._client = Client(settings.command)
        self._notes = Notes()
        self._survey = Survey(self._client, self._notes, context.cluster)
        self._controls = Controls(self._client, context)

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        check_declared(pool, cluster)

    def where(self) -> str:
        return "virtual machines on this controller"

    def machines(self) -> Sequence[Machine]:
        return side_by_side(self._measured, self._survey.all(), limit=8)

    def find(self, name: str) -> Machine | None:
        vm = self._survey.one(name)
        return self._measured(vm) if vm else None

    def inspect(self, spec: MachineSpec, machine: Machine) -> Machine | None:
        if not machine.confirmed:
            return self.find(machine.name)
        if not (machine.marks and machine.ready):
            return machine
        try:
            info = self._client.info([machine.name], log_in=True)[machine.name]
        except Missing:
            return None
        except (Failed, Overdue):
            return machine  # A broken guest can still be restarted or deleted.
        return replace(machine, details={**machine.details, "cpus": machine.cpus, **_usage(info)})

    def preflight(self, spec: MachineSpec) -> None:
        check_files(spec.pool)
        version = Version.find(self._client.daemon_version())
        if version and version < OLDEST_MULTIPASS:
            raise Refused(f"Multipass {version} is too old.", hint=f"Install {OLDEST_MULTIPASS} or later.")

    def create(self, new: NewMachine) -> None:
        Launcher(self._client, self._notes, self._survey, self._controls, self.context.progress).create(new)

    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        if vm := self._prepared(machine.name):
            record = _same_machine(vm, machine)
            with contextlib.suppress(Missing):
                self._client.destroy(machine.name, self._controls.stop_seconds)
            remove_mark_source(record, vm.mark_source)
        note = self._notes.read(machine.name)
        if note and note.record.uid == machine.uid:
            self._notes.forget(note.record)

    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        vm, _ = self._ours(machine)
        if power is Power.ON:
            self._controls.turn_on(vm)
            return
        self._controls.turn_off(vm)
        if power is Power.RESTART:
            self._controls.start(vm)

    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute | None:
        return SshRoute(host=machine.internal_ip, direct=True) if machine.internal_ip else None

    @classmethod
    def built_from(cls, spec: MachineSpec) -> Mapping[str, Any]:
        return {"networks": spec.settings.networks}

    @classmethod
    def drift(cls, spec: MachineSpec, machine: Machine) -> Sequence[Drift]:
        drift = sizes.size_drift(spec.pool, machine)
        present, wanted = machine.details.get("mounts"), spec.settings.sources_by_target
        if present is not None and not _same_mounts(present, wanted):
            drift.append(Drift("mounts", True, _describe(present), _describe(wanted)))
        return drift

    def update(self, spec: MachineSpec, machine: Machine) -> bool:
        check_files(replace(spec.pool, image=""))
        vm, record = self._ours(machine)
        pool = spec.pool
        changed = {drift.field for drift in sizes.size_drift(pool, self._measured(vm)) if drift.in_place}
        if changed:
            if vm.instance.state == "Deleted":
                self._client.recover(machine.name)
                vm, record = self._ours(machine)
            self._controls.turn_off(vm)
            try:
                self._resize(pool, vm, record, changed)
            finally:
                self._controls.start(vm)
        else:
            self._controls.turn_on(vm)
        self._controls.set_mounts(vm, spec.settings.sources_by_target)
        return bool(changed) or not machine.ready

    def remember_host_key(self, machine: Machine, host_key: str) -> None:
        vm, record = self._ours(machine)
        note = vm.note or Note(record, Stage.MARKED, mark_source=vm.mark_source)
        self._notes.write(replace(note, host_key=host_key))

    def leftovers(self) -> Sequence[str]:
        return [f"the local note on {note.record.name}" for note in self._stale_notes()]

    def clean_up(self) -> None:
        for note in self._stale_notes():
            self._notes.forget(note.record)
        with contextlib.suppress(OSError):  # It stays while any cluster has a mark in it.
            self.settings.mark_sources.rmdir()

    def _measured(self, vm: Vm) -> Machine:
        if vm.marks and vm.instance.state != PREPARING:
            with contextlib.suppress(Missing):  # Purged a moment ago; the next look will say so.
                sized = self._client.sizes(vm.instance.name)
                return replace(vm.machine(), cpus=sized.cpus, memory=sized.memory, disk=sizes.whole_disk(sized.disk))
        return vm.machine()

    def _resize(self, pool: PoolSpec, vm: Vm, record: Record, changed: set[str]) -> None:
        if "cpus" in changed:
            self._client.set(record.name, "cpus", str(pool.cpus))
        if "memory" in changed and pool.memory:
            self._client.set(record.name, "memory", sizes.memory_argument(pool.memory))
        if "disk" in changed:
            tenths = sizes.disk_tenths_for(pool, record)
            if vm.note:
                self._notes.write(replace(vm.note, disks=(*vm.note.disks, tenths)))
            self._client.set(record.name, "disk", sizes.disk_argument(tenths))

    def _prepared(self, name: str) -> Vm | None:
        """The VM as it is now. No command reaches it while its image is being prepared."""

        def check() -> Vm | NotYet | None:
            latest = self._survey.one(name)
            return NotYet(latest.reason) if latest and latest.instance.state == PREPARING else latest

        vm = check()  # Outside the wait, so that an outage fails at once.
        if not isinstance(vm, NotYet):
            return vm
        timeout = self._controls.boot_seconds
        return wait_for(check, subject=name, what="the launch", timeout=timeout, progress=self.context.progress)

    def _ours(self, machine: Machine) -> tuple[Vm, Record]:
        vm = self._prepared(machine.name)
        if vm is None:
            raise MachinistError(f"Multipass no longer has {machine.name}.", hint="Run again.")
        return vm, _same_machine(vm, machine)

    def _stale_notes(self) -> list[Note]:
        notes = self._notes.of_cluster(self.context.cluster.name)
        vms = self._survey.all() if notes else []
        in_use = {vm.instance.name for vm in vms if vm.note or not vm.certain}
        return [note for note in notes if note.record.name not in in_use]


def _same_machine(vm: Vm, machine: Machine) -> Record:
    if not (vm.marks and vm.record):
        raise Refused(f"The VM {machine.name} is not ours: {vm.reason}.", hint="It was left as it is.")
    if vm.record.uid != machine.uid:
        raise Refused(f"The VM {machine.name} has been rebuilt since it was read.", hint="Run again.")
    return vm.record


def _same_mounts(present: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return present.keys() == wanted.keys() and all(same_source(present[key], wanted[key]) for key in wanted)


def _describe(mounts: Mapping[str, str]) -> str:
    return ", ".join(f"{source}:{target}" for target, source in sorted(mounts.items())) or "none"


def _usage(info: Mapping[str, Any]) -> dict[str, Any]:
    """As measured in the guest. Multipass gives some numbers as text, and leaves out those that it lacks."""

    def amounts(*parts: Mapping[str, Any]) -> dict[str, int]:
        known = [key for key in ("used", "total") if parts and all(str(part.get(key)).isdigit() for part in parts)]
        return {key: sum(int(part[key]) for part in parts) for key in known}

    return {
        "release": info.get("release", ""),
        "load": info.get("load", []),
        "memory": amounts(info.get("memory", {})),
        "disk": amounts(*info.get("disks", {}).values()),
    }
