"""Bare metal from metal-stack.

metal-api takes another machine at each allocation and frees hardware whoever has it. So every change comes right
after a look at what is there, and is repeated only after another look.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._base.errors import InvalidInput, MachinistError, Refused, TimedOut, Unreachable
from ..._base.waiting import NotYet, wait_for
from ..._model.machine import Machine, Power, State
from ..._model.provider_id import parse_provider_id
from ..._model.route import SshRoute
from ..._model.spec import ClusterSpec, MachineSpec, PoolSpec
from ..._model.values import with_api_port
from ..base import Backend, Context, NewMachine
from .allocation import Allocation
from .client import MetalClient, Rejected, ReplyLost
from .request import allocation_request
from .settings import LOGIN_USER, MetalSettings, check_pool

BUSY_SECONDS = 300

_HINTS = {
    "no machine available": "No hardware of that size waits in the partition. Freed machines return after their wipe.",
    "no image": "Check the pool's image.",
    "size:": "Check metal.size.",
    "partition:": "Check metal.partition.",
    "network": "metal.networks must hold exactly one private network of that project and partition.",
    "quota": "Raise the project's quota, or lower the count.",
    "project": "Check metal.project.",
    "is locked": "Unlock it with `metalctl machine lock --remove`.",
}


class MetalBackend(Backend[MetalSettings]):
    name = "metal"
    settings_type = MetalSettings
    default_user = LOGIN_USER
    default_remediation = "restart"
    parallel = 4  # metal-api allocates one machine at a time in a partition.
    patience = 3  # A server takes minutes to install and to boot, and its BMC reports only every five.

    def __init__(self, settings: MetalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._client = MetalClient(settings, context.credentials)
        self._cluster = context.cluster.name

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        check_pool(pool)
        if cluster.kube_vip and pool.is_control_plane:
            problem = "announces its address by ARP, which metal-stack's routed network does not carry."
            raise InvalidInput("kube_vip", problem, hint="Leave it out, or give api_endpoint.")

    @classmethod
    def location(cls, settings: MetalSettings) -> str:
        return f"{settings.base_url} project {settings.project}"

    @classmethod
    def normalize_provider_id(cls, provider_id: str) -> str:
        if not provider_id.startswith("metal://"):
            return provider_id
        return f"metal://{parse_provider_id(provider_id).id}"

    @classmethod
    def built_from(cls, spec: MachineSpec) -> Mapping[str, Any]:
        settings: MetalSettings = spec.settings
        names = ("partition", "size", "filesystem_layout", "dns_servers", "ntp_servers", "tags")
        return {"networks": sorted(settings.networks), **{name: getattr(settings, name) for name in names}}

    def machines(self) -> Sequence[Machine]:
        by_name = defaultdict(list)
        for allocation in self._allocations():
            by_name[allocation.hostname].append(allocation)
        machines = [self._machine(namesakes) for namesakes in by_name.values()]
        return [machine for machine in machines if machine.marks or self.context.cluster.may_name(machine.name)]

    def find(self, name: str) -> Machine | None:
        namesakes = self._allocations(name)
        return self._machine(namesakes) if namesakes else None

    def create(self, new: NewMachine) -> None:
        name = new.spec.name

        def allocate() -> Allocation | None:
            existing = self.find(name)
            if existing and not existing.marks:
                raise Refused(f"Cannot create {name}: {existing.reason}.", hint="Free it, or rename the pool.")
            if existing:
                return None
            try:
                return Allocation(self._client.allocate(allocation_request(new)))
            except ReplyLost as lost:
                self._await_allocation(name, lost)
                return None

        if made := self._while_busy(allocate, name, "the allocation"):
            self._give_way(made)

    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        if machine.marks is None:
            raise Refused(f"Will not free {machine.name}: {machine.reason}.")
        surplus: Mapping[str, str] = machine.details.get("surplus", {})
        for hardware_id, uid in {**surplus, machine.details["id"]: machine.uid}.items():
            self._free(machine.name, hardware_id, uid)

    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        command = str(power)
        if power is Power.RESTART:
            # A BMC does not reset a machine that is off.
            command = "on" if machine.state is State.STOPPED else "reset"

        def send() -> None:
            if not self._is_still_ours(machine.details["id"], machine.uid):
                raise Refused(f"Machine {machine.details['id']} is no longer {machine.name}, so its power is not ours.")
            self._client.power(machine.details["id"], command)

        self._while_busy(send, machine.name, f"power {command}")

    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute | None:
        # Until it has phoned home, whatever answers there is not the system whose host key we want to pin.
        address = self._address(machine, spec.settings) if machine.state is not State.STARTING else ""
        return SshRoute(host=address) if address else None

    def api_addresses(self, machine: Machine) -> Sequence[str]:
        address = self._address(machine, self._settings_of(machine.marks.pool if machine.marks else ""))
        return [with_api_port(address)] if address else []

    @staticmethod
    def _address(machine: Machine, settings: MetalSettings) -> str:
        kind = "ExternalIP" if settings.connect_to == "external" else "InternalIP"
        return min((entry.address for entry in machine.addresses if entry.type == kind), key=_is_ipv6, default="")

    def _settings_of(self, pool_name: str) -> MetalSettings:
        pool = self.context.cluster.pool(pool_name)
        return pool.settings if pool and isinstance(pool.settings, MetalSettings) else self.settings

    def _allocations(self, hostname: str = "") -> list[Allocation]:
        """Oldest first. The filters are applied again, as a server passes over those that it does not know."""
        found = (Allocation.of(record, self.settings.project) for record in self._client.allocated(hostname))
        matching = [allocation for allocation in found if allocation and hostname in ("", allocation.hostname)]
        return sorted(matching, key=lambda allocation: (allocation.created, allocation.uid))

    def _machine(self, namesakes: Sequence[Allocation]) -> Machine:
        """Host names need not be unique. Ours stands for the name before a stranger's, and the oldest of ours."""
        first, *surplus = [allocation for allocation in namesakes if allocation.marks(self._cluster)] or namesakes[:1]
        marks = first.marks(self._cluster)
        machine = first.machine(self._cluster, self._settings_of(marks.pool if marks else "").default_external_network)
        if not surplus:
            return machine
        others = {allocation.hardware_id: allocation.uid for allocation in surplus}
        reason = f"it is allocated more than once, as {first.hardware_id} and {', '.join(others)}; free all but one"
        return replace(machine, state=State.UNKNOWN, reason=reason, details={**machine.details, "surplus": others})

    def _await_allocation(self, name: str, lost: ReplyLost) -> None:
        """Never a second request, as the first may still be on its way."""
        self.context.progress.say(name, "the reply to its allocation was lost; looking for the machine")

        def appeared() -> bool | NotYet:
            machine = self.find(name)
            return True if machine and machine.marks else NotYet()

        try:
            self._wait(appeared, name, "the allocation", self.settings.request_timeout)
        except TimedOut:
            raise Unreachable(f"{lost} No machine {name} has appeared since.", hint="Run again.") from None

    def _give_way(self, made: Allocation) -> None:
        """Where two runs allocated one name at once, each frees its own machine unless that is the oldest."""
        machine = self.find(made.hostname)
        if machine and made.hardware_id in machine.details.get("surplus", {}):
            self._free(made.hostname, made.hardware_id, made.uid)

    def _free(self, name: str, hardware_id: str, uid: str) -> None:
        def free() -> None:
            if not self._is_still_ours(hardware_id, uid):
                return
            try:
                self._client.free(hardware_id)
            except ReplyLost:
                if self._is_still_ours(hardware_id, uid):
                    raise

        self._while_busy(free, name, "the release")

    def _is_still_ours(self, hardware_id: str, uid: str) -> bool:
        allocation = Allocation.of(self._client.hardware(hardware_id), self.settings.project)
        return allocation is not None and allocation.uid == uid and allocation.marks(self._cluster) is not None

    def _while_busy(self, attempt: Callable[[], Allocation | None], name: str, what: str) -> Allocation | None:
        """Try again only after metal-api has said that it did nothing because it was busy."""

        def outcome() -> Allocation | MachinistError | NotYet | None:
            try:
                return attempt()
            except Rejected as error:
                if error.is_passing:
                    return NotYet(error.text)
                hint = next((hint for words, hint in _HINTS.items() if words in error.text), "")
                return MachinistError(str(error), hint=hint)
            except Unreachable as error:
                return error  # Raised, it would count as a reason to try again.

        result = self._wait(outcome, name, what, BUSY_SECONDS)
        if isinstance(result, MachinistError):
            raise result
        return result if isinstance(result, Allocation) else None

    def _wait(self, check: Callable[[], object], name: str, what: str, timeout: float) -> object:
        return wait_for(check, subject=name, what=what, timeout=timeout, progress=self.context.progress)


def _is_ipv6(address: str) -> bool:
    return ":" in address
