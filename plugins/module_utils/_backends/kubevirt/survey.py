"""Reading machines: all of a namespace, or some by name, in few requests either way."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from ..._base.errors import MachinistError
from ..._kube.client import Json
from ..._model.machine import CLUSTER_LABEL, Machine, State
from ..._model.spec import ClusterSpec
from ..._model.values import DNS_LABEL
from .api import DATA_VOLUMES, SECRETS, VMIS, VMS, Namespace
from .layout import MACHINE_LABEL, dig
from .status import WAITING_FOR_DISK, Instance, disk_trouble, read_machine, stranger

NAMES_PER_SELECTOR = 200
CROWD_PAUSE_SECONDS = 0.5


class Survey:
    def __init__(self, namespace: Namespace, cluster: ClusterSpec) -> None:
        self._namespace = namespace
        self._cluster, self._may_name = cluster.name, cluster.may_name
        self._secrets_seen: set[str] = set()
        self._rounds = _Rounds(self._some)

    def everything(self) -> list[Machine]:
        """Not selected by label, as strangers have none of ours."""

        def concerning_us(kind: str) -> Iterable[Json]:
            for item in self._namespace.list(kind):
                metadata = item["metadata"]
                if self._may_name(metadata["name"]) or self._is_labelled(metadata):
                    metadata.pop("managedFields", None)  # Half of a VM's size, and all are held at once.
                    yield item

        # Side by side, as the server takes longer over a page than we do.
        with ThreadPoolExecutor(1) as pool:
            vms = pool.submit(list, concerning_us(VMS))
            instances = _instances(concerning_us(VMIS))
        return self._joined(instances, vms.result())

    def one(self, name: str) -> Machine | None:
        return self._rounds.ask(name)

    def note_secret(self, name: str) -> None:
        self._secrets_seen.add(name)

    def _is_labelled(self, metadata: Json) -> bool:
        return bool(dig(metadata, "labels", CLUSTER_LABEL) == self._cluster)

    def _some(self, names: Collection[str]) -> Mapping[str, Machine]:
        found: dict[str, Machine] = {}
        labels = sorted(name for name in names if re.fullmatch(DNS_LABEL.pattern, name)) if len(names) > 1 else []
        for start in range(0, len(labels), NAMES_PER_SELECTOR):
            selector = {MACHINE_LABEL: labels[start : start + NAMES_PER_SELECTOR]}
            listed = self._joined(_instances(self._namespace.list(VMIS, selector)), self._namespace.list(VMS, selector))
            found |= {machine.name: machine for machine in listed}
        # What a selector does not show may still be a stranger's.
        for name in (name for name in names if name and name not in found):
            vmi, vm = self._namespace.get(VMIS, name), self._namespace.get(VMS, name)
            listed = self._joined(_instances(filter(None, [vmi])), filter(None, [vm]))
            found |= {machine.name: machine for machine in listed}
        return found

    def _joined(self, instances: dict[str, Instance], vms: Iterable[Json]) -> list[Machine]:
        machines = [read_machine(vm, instances.pop(vm["metadata"]["name"], None), self._cluster) for vm in vms]
        # A new VM would adopt an ownerless VMI of its name.
        reason = f"a VirtualMachineInstance without a VM has this name in namespace {self._namespace.name}"
        machines += [stranger(name, reason) for name, instance in instances.items() if not instance.owner]
        return self._with_incomplete(self._with_disk_trouble(machines))

    def _with_disk_trouble(self, machines: list[Machine]) -> list[Machine]:
        """A VM's own status does not say why its disk is not coming. We may lack the right to look."""
        troubles: dict[str, str] = {}
        if any(machine.details.get("status") in WAITING_FOR_DISK for machine in machines):
            with contextlib.suppress(MachinistError):
                for volume in self._namespace.list(DATA_VOLUMES):
                    if trouble := disk_trouble(volume):
                        troubles |= {owner["uid"]: trouble for owner in volume["metadata"].get("ownerReferences") or ()}
        return [
            replace(machine, reason=f"{said}; {machine.reason}")
            if machine.reason and (said := troubles.get(machine.details.get("vm_uid", "")))
            else machine
            for machine in machines
        ]

    def _with_incomplete(self, machines: list[Machine]) -> list[Machine]:
        """A VM is written before its Secret, and cannot start until that is there."""
        starting = (machine for machine in machines if machine.state is State.STARTING)
        missing = {machine.details["secret"] for machine in starting} - self._secrets_seen - {""}
        if not missing:
            return machines
        secrets = (
            self._namespace.list(SECRETS, {CLUSTER_LABEL: self._cluster})
            if len(missing) > 1
            else filter(None, [self._namespace.get(SECRETS, *missing)])
        )
        present = {secret["metadata"]["name"] for secret in secrets}
        self._secrets_seen |= present
        missing -= present
        return [
            replace(machine, state=State.INCOMPLETE, reason=f"its Secret {machine.details['secret']} is missing")
            if machine.details.get("secret") in missing
            else machine
            for machine in machines
        ]


def _instances(vmis: Iterable[Json]) -> dict[str, Instance]:
    return {vmi["metadata"]["name"]: Instance.read(vmi) for vmi in vmis}


class _Rounds:
    """Threads that ask while a read is under way share the next one. So no answer is older than its question."""

    def __init__(self, read: Callable[[Collection[str]], Mapping[str, Machine]]) -> None:
        self._read = read
        self._guard = threading.Lock()
        self._turn = threading.Lock()
        self._names: set[str] = set()
        self._answer: Future[Mapping[str, Machine]] = Future()
        self._crowded = False

    def ask(self, name: str) -> Machine | None:
        with self._guard:
            answer, first = self._answer, not self._names
            self._names.add(name)
        if first:
            self._lead(answer)
        return answer.result().get(name)

    def _lead(self, answer: Future[Mapping[str, Machine]]) -> None:
        with self._turn:
            if self._crowded:
                time.sleep(CROWD_PAUSE_SECONDS)
            with self._guard:
                names, self._names, self._answer = self._names, set(), Future()
            self._crowded = len(names) > 2
            try:
                answer.set_result(self._read(names))
            except BaseException as error:
                answer.set_exception(error)
