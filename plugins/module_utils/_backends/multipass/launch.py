"""From nothing, or from wherever an earlier run was cut off, to a running VM with its mounts and its mark."""

from __future__ import annotations

import concurrent.futures
import contextlib
import time
from dataclasses import dataclass, replace

from ..._base.errors import InvalidInput, MachinistError, Refused, Unreachable
from ..._base.folders import locked
from ..._base.progress import Progress
from ..._base.waiting import NotYet, wait_for
from ..._model.spec import MachineSpec
from ..base import NewMachine
from . import sizes
from .client import Client, Failed, NameTaken
from .controls import Controls
from .notes import Note, Notes, Stage
from .record import Record
from .settings import image_argument
from .survey import PREPARING, Survey, Vm
from .user_data import for_launch

PARALLEL = 4
_POLL_SECONDS = 2


@dataclass(frozen=True)
class Launcher:
    client: Client
    notes: Notes
    survey: Survey
    controls: Controls
    progress: Progress

    def create(self, new: NewMachine) -> None:
        name = new.spec.name
        vm = self.survey.one(name)
        if vm is None:
            self._launch(new)
        elif vm.marks and vm.record and vm.instance.state != PREPARING:
            # Unknown lasts for good once Multipass has given up on the first boot; until then, leave the boot alone.
            if vm.instance.state != "Unknown" or time.time() - vm.record.created > self.controls.boot_seconds:
                self.controls.turn_on(vm)
            if vm.finished:
                return
        vm, record = wait_for(
            lambda: self._booted(new),
            subject=name,
            what="the launch",
            timeout=self.controls.boot_seconds,
            progress=self.progress,
        )
        if not vm.finished:
            if key := self.survey.range_holding(vm.instance):  # It is no node yet, so that address is Multipass's.
                problem = f"holds {vm.instance.ipv4[0]}, which Multipass gave to {name}."
                raise InvalidInput(key, problem, hint="Use a range outside 10.0.0.0/8, and run again.")
            self.controls.set_mounts(vm, new.spec.settings.sources_by_target)
            self._mark(new.spec, vm, record)

    def _launch(self, new: NewMachine) -> None:
        """Return if there may be a VM to wait for, whatever became of the command."""
        name, pool, timeout = new.spec.name, new.spec.pool, self.controls.boot_seconds
        record = Record.new(name, new.marks)
        user_data = for_launch(new.user_data, record, f"{pool.path}.{'user_data' if pool.user_data else 'cloud_init'}")
        disk = sizes.disk_tenths_for(pool, record)
        options = [
            *([image_argument(pool)] if pool.image else []),
            *("--cpus", str(pool.cpus or sizes.DEFAULT_CPUS)),
            *("--memory", sizes.memory_argument(pool.memory or sizes.DEFAULT_MEMORY)),
            *("--disk", sizes.disk_argument(disk)),
            *(word for network in new.spec.settings.networks for word in ("--network", network)),
        ]
        # VMs that ask for an address at the same moment have been given the same one, so they take turns until then.
        turn = locked(self.notes.folder(), timeout=2 * PARALLEL * (timeout + 60), progress=self.progress)
        with concurrent.futures.ThreadPoolExecutor(1) as background, turn:
            if self.client.holds_name(name):
                return
            if earlier := self.notes.read(name):
                self.notes.forget(earlier.record)
            self.notes.write(Note(record, Stage.LAUNCHING, (disk,)))
            self.progress.say(name, "launching")
            launch = background.submit(self.client.launch, name, options, user_data, timeout)
            while concurrent.futures.wait([launch], _POLL_SECONDS).not_done and not self._has_address(name):
                pass
        try:
            launch.result()
        except NameTaken:
            self.notes.forget(record)
        except MachinistError as error:
            if not self.client.holds_name(name):
                self.notes.forget(record)
                raise
            self.progress.say(name, f"waiting for it, after: {error}")

    def _has_address(self, name: str) -> bool:
        with contextlib.suppress(Unreachable, Failed):
            instance = self.client.instances().get(name)
            return instance is not None and instance.ipv4[:1] not in ((), ("N/A",))
        return False

    def _booted(self, new: NewMachine) -> tuple[Vm, Record] | NotYet:
        name = new.spec.name
        vm = self.survey.one(name)
        if vm is None:
            if self.client.holds_name(name):
                return NotYet("its image is being prepared")
            raise MachinistError(f"The launch of {name} ended without a VM.", hint="Run again to see the cause.")
        if not (vm.marks and vm.record):
            if not vm.certain and (vm.instance.running or vm.instance.state == "Starting"):
                return NotYet(vm.reason)
            raise Refused(
                f"Multipass already has a VM named {name} that is not ours: {vm.reason}.",
                hint="Rename the cluster or the pool, or remove that VM.",
            )
        if not vm.instance.running:
            return NotYet(vm.reason)
        try:
            # A mount installs a snap, which fails early in the first boot.
            return (vm, vm.record) if self.client.read_guest(name).booted else NotYet("cloud-init has not finished")
        except Failed as error:
            return NotYet(str(error))

    def _mark(self, spec: MachineSpec, vm: Vm, record: Record) -> None:
        note = vm.note or Note(record, Stage.LAUNCHING)
        # A size that anyone might choose would let a namesake pass for this VM.
        if not note.disks and (tenths := sizes.in_tenths(self.client.disk(spec.name))) % 10:
            note = replace(note, disks=(tenths,))
        stage = Stage.UNMARKED
        if spec.settings.mark:
            source = spec.settings.mark_sources / record.mark_source_name
            note = replace(note, mark_source=str(source))
            self.notes.write(note)
            try:
                source.mkdir(parents=True, exist_ok=True)
                self.client.mount(spec.name, str(source), record.mark_target, self.controls.boot_seconds)
                stage = Stage.MARKED
            except (Failed, OSError) as error:
                self.progress.say(spec.name, f"has no mark, so only this controller knows it while it is off: {error}")
        self.notes.write(replace(note, stage=stage))
