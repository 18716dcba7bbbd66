"""An in-memory world of machines and etcd members, which notices when it is harmed."""

import itertools
from dataclasses import dataclass, field

from ansible_collections.machinist.k8s.plugins.module_utils._errors import Unreachable


class Killed(BaseException):
    """The controller is dead: this call and all later ones do nothing."""


class Clock:
    """Stands in for the time module, so that waiting takes none."""

    def __init__(self):
        self.now = 1_800_000_000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += max(5 * seconds, 0.5)


@dataclass
class Disk:
    conditions: dict = field(default_factory=dict)
    record: str = ""
    intent: str = ""
    joined: bool = False
    control_plane: bool = False
    network: bool = False
    api_addresses: tuple = ()
    kubeadm: str = ""
    kubelet: str = ""
    api_server: str = ""


@dataclass
class Computer:
    name: str
    address: str
    uid: str
    labels: dict | None = None
    stranger: bool = False
    image: str = ""
    cpus: int = 2
    created: float = 0
    on: bool = True
    hung: bool = False
    terminal: bool = False
    evacuating: bool = False
    boot: int = 0
    kubelet: str = ""
    disk: Disk = field(default_factory=Disk)

    @property
    def works(self):
        return self.on and not self.hung


@dataclass
class EtcdMember:
    id: str
    name: str
    address: str
    learner: bool = False


class World:
    def __init__(self, clock):
        self.clock = clock
        self.vms = {}
        self.hosts = {}
        self.members = []
        self.leader = ""
        self.objects = {}
        self.clusters_started = 0
        self.harm = []
        self.log = []
        self.writes = 0
        self.fault = None
        self.kubeadm_fails = False
        self.killed = False
        self.tearing_down = False
        self.expired = False
        self._numbers = itertools.count(1)

    def number(self):
        return next(self._numbers)

    def new_computer(self, name, **facts):
        number = self.number()
        return Computer(
            name, f"10.9.{number // 250}.{number % 250 + 1}", f"uid{number}", created=self.clock.now, **facts
        )

    @property
    def computers(self):
        return [*self.vms.values(), *self.hosts.values()]

    def at(self, address):
        return next((computer for computer in self.computers if computer.address == address), None)

    def named(self, name):
        return self.vms.get(name) or self.hosts.get(name)

    def runs(self, member):
        computer = self.at(member.address)
        return bool(member.name and computer and computer.works and computer.disk.control_plane)

    @property
    def has_quorum(self):
        voters = [member for member in self.members if not member.learner]
        return sum(map(self.runs, voters)) > len(voters) // 2

    def serves_api(self, computer):
        voter = any(m.address == computer.address and not m.learner and self.runs(m) for m in self.members)
        return computer in self.computers and voter and self.has_quorum

    def reaches_api(self, computer):
        return any((server := self.at(address)) and self.serves_api(server) for address in computer.disk.api_addresses)

    def read(self):
        if self.killed:
            raise Killed

    def write(self, what, change, *, on=None):
        """Every change by the product comes through here. `fault` is (write number, before | after | lost)."""
        self.read()
        self.writes += 1
        fault = self.fault[1] if self.fault and self.fault[0] == self.writes else None
        self.log.append(f"{what}{f' [{fault}]' if fault else ''}")
        if fault == "before":
            self.killed = True
            raise Killed
        if on and on.stranger:
            self.harm.append(f"a stranger's machine was touched: {what}")
        had_quorum = self.has_quorum
        try:
            result = change()
        finally:
            if had_quorum and not self.has_quorum and not self.tearing_down:
                self.harm.append(f"quorum was lost by: {what}")
        if fault == "after":
            self.killed = True
            raise Killed
        if fault == "lost":
            raise Unreachable("The reply was lost.")
        return result
