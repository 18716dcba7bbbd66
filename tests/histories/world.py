"""An in-memory world of machines and etcd members, which notices when it is harmed."""

import itertools
import math
from dataclasses import dataclass, field

from tests.histories.scheduler import SCHEDULER, Killed

BOOT_SECONDS = 45
PLAIN = ("identity", "")
API_SECONDS = 10  # An API server is ready this long after its etcd member.


class ReplyLost(OSError):
    pass


class Failure(Exception):
    def __init__(self, words, status=1):
        super().__init__(words)
        self.status = status


@dataclass
class Disk:
    conditions: dict = field(default_factory=dict)
    record: str = ""
    intent: str = ""
    joined: bool = False
    control_plane: bool = False
    network: bool = False
    tunnel: bool = False
    api_addresses: tuple = ()
    kubeadm: str = ""
    kubelet: str = ""
    api_server: str = ""
    authority: str = "ours"
    proxy_login: bool = False
    certificates_end: float = 1_900_000_000
    renewal_unfinished: bool = False
    kubelet_login_ends: float = math.inf  # A kubelet that runs renews its own.
    ca_ends: float = 2_200_000_000
    wants_reboot: bool = False
    has_updates: bool = False
    flags: dict = field(default_factory=dict)  # By component.
    files: dict = field(default_factory=dict)
    changed_by_hand: list = field(default_factory=list)
    containerd: str = "2.2.0"
    key_file: str = ""
    keys: dict = field(default_factory=dict)  # By resource, the providers, of which the first writes.
    era: int = 0  # How many restores there had been when it joined.
    data: str = ""  # etcd's, by a name of its own.
    aside: list = field(default_factory=list)
    keys_aside: str = ""
    restoring: str = ""
    fenced: str = ""
    emptied: bool = False
    snapshot: bytes = b""
    database: int = 4 << 20
    position: int = 100
    free: int = 10 << 30
    unmarked: bool = False  # Somebody else has made it a node, and it has nothing of ours.
    stock_unit: bool = True
    texts: dict = field(default_factory=dict)  # Files that somebody else has put there.
    other_network: bool = False


@dataclass(eq=False)
class Computer:
    """hung: until it is restarted. broken: for good. mute: only its kubelet has died, until it is restarted.

    partitioned: its kubelet cannot reach the API, and no restart helps.
    """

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
    broken: bool = False
    mute: bool = False
    partitioned: bool = False
    ephemeral: bool = False
    terminal: bool = False
    evacuating: bool = False
    rejects_us: bool = False
    api_server_crashed: bool = False
    boot: int = 0
    up_at: float = 0
    kubelet: str = ""
    runtime: str = "containerd"
    era: int = 0  # How many restores there had been when its kubelet started.
    clock_error: float = 0
    restarted_at: float = 0
    api_restarted_at: float = 0
    holds_certificates_until: float = math.inf  # Those that its components read when they started.
    disk: Disk = field(default_factory=Disk)

    @property
    def booting(self):
        return self.on and SCHEDULER.now < self.up_at

    @property
    def works(self):
        return self.on and not (self.hung or self.broken or self.booting)

    @property
    def boot_id(self):
        return f"{self.uid}-{self.boot}"

    def start(self):
        self.on, self.hung, self.mute = not self.terminal, False, False
        self.boot, self.up_at = self.boot + 1, SCHEDULER.now + BOOT_SECONDS
        self.disk.wants_reboot, self.holds_certificates_until = False, self.disk.certificates_end

    @property
    def has_valid_certificates(self):
        return SCHEDULER.now < min(self.holds_certificates_until, self.disk.kubelet_login_ends)


@dataclass
class EtcdMember:
    id: str
    name: str
    address: str
    learner: bool = False


class World:
    """`audit` judges each write, given as (what, machine); `before_write` lets kubelets report first."""

    def __init__(self):
        self.vms = {}
        self.hosts = {}
        self.members = []
        self.leader = ""
        self.objects = {}
        self.heard = {}
        self.clusters_started = 0
        self.harm = []
        self.log = []
        self.logins = []
        self.writes = 0
        self.fault = None
        self.meanwhile = None
        self.audit = None
        self.before_write = self.after_write = lambda: None
        self.kubeadm_fails = False
        self.next_read_fails = False
        self.tearing_down = False
        self.expired = False
        self.denies_power = False
        self.filters_pod_addresses = False
        self.uploaded = {}
        self.stored = {}  # The users' objects in etcd, each with the provider that wrote it.
        self.restarts = []
        self.front = ""  # Where a load balancer answers.
        self.stays_down = False
        self.resizes_live = False
        self.lease_holder = None
        self.volumes = {}  # The claim, with the computer that has its data.
        self.given_up = set()
        self.gives_up_all = False
        self.era = 0
        self.full = []  # The members with a space alarm.
        self.defragmented = []
        self.cuts_snapshots = False
        self.new_network_fails = self.has_a_foreign_network = False
        self.numbers = itertools.count(1)

    def number(self):
        return next(self.numbers)

    def new_computer(self, name, **facts):
        number = self.number()
        return Computer(
            name, f"10.9.{number // 250}.{number % 250 + 1}", f"uid{number}", created=SCHEDULER.now, **facts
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
        runs = member.name and computer and computer.works and computer.disk.control_plane
        return bool(runs and computer.has_valid_certificates and SCHEDULER.now >= computer.restarted_at)

    @property
    def voters(self):
        return [member for member in self.members if not member.learner]

    @property
    def has_quorum(self):
        return sum(map(self.runs, self.voters)) > len(self.voters) // 2

    def serves_api(self, computer):
        voter = any(member.address == computer.address and self.runs(member) for member in self.voters)
        started = (
            SCHEDULER.now >= max(computer.up_at, computer.restarted_at, computer.api_restarted_at) + API_SECONDS
            and not computer.api_server_crashed
        )
        return voter and started and computer in self.computers and self.has_quorum

    def reaches_api(self, computer):
        addresses = computer.disk.api_addresses
        servers = self.computers if self.front in addresses else filter(None, map(self.at, addresses))
        return any(map(self.serves_api, servers))

    def store_through(self, server, key):
        self.stored[key] = server.disk.keys.get(key.partition("/")[0], [PLAIN])[0]

    def _use_secrets(self, line):
        """Applications write through every API server all the time, and each must read what the others wrote."""
        servers = [server for m in self.voters if (server := self.at(m.address)) and server.disk.control_plane]
        for server in filter(self.serves_api, servers):
            for resource in ("secrets", "configmaps"):
                self.store_through(server, f"{resource}/app/{server.name}")
        for server in servers:
            for key, provider in self.stored.items():
                if provider not in server.disk.keys.get(key.partition("/")[0], [PLAIN]):
                    self.harm.append(f"{server.name} cannot read {key} after: {line}")

    def read(self, look=lambda: None):
        """Other threads get their turn after a call, so that none comes between a run's last check and its write."""
        SCHEDULER.check()
        try:
            return look()
        finally:
            SCHEDULER.take_turns()

    def write(self, line, change, *, what, machine="", on=None):
        """Every change by the product comes through here. `fault` is (write number, one of FAULTS)."""
        SCHEDULER.check()
        self.before_write()
        self.writes += 1
        process = SCHEDULER.process
        fault = self.fault[1] if self.fault and self.fault[0] == self.writes else None
        self.log.append(f"{line}{f' [{fault}]' if fault else ''}")
        if fault == "before":
            process.dead = True
            raise Killed
        if fault == "dropped":
            raise ReplyLost("The request was lost.")
        self._judge(line, what, on.name if on else machine, on)
        had_quorum, few = self.has_quorum, len(self.voters) <= 2
        try:
            return change()
        finally:
            # One or two control planes cannot be serviced without that.
            restarts = what in ("power", "resize", "evacuate", "reboot", "renewal", "settings")
            excused = self.tearing_down or (few and restarts) or what == "fence"
            if old := [c.name for c in self.computers if c.on and c.disk.control_plane and c.disk.era < self.era]:
                self.harm.append(f"the old members {old} may be a second cluster after: {line}")
            if on or what.startswith("rewrite"):
                self._use_secrets(line)
            if had_quorum and not self.has_quorum and not excused:
                self.harm.append(f"quorum was lost by: {line}")
            self._afterwards(process, fault)

    def _judge(self, line, what, machine, on):
        if on and on.stranger:
            self.harm.append(f"a stranger's machine was touched: {line}")
        if what in ("delete", "reset") or (what in ("power", "evacuate") and on.ephemeral and on.on):
            lost = {claim for claim, holder in self.volumes.items() if holder is on} - self.given_up
            if lost and not (self.gives_up_all or self.tearing_down):
                self.harm.append(f"{sorted(lost)} was destroyed unconfirmed: {line}")
        if what == "create" and not on and any(holder.name == machine for holder in self.volumes.values()):
            self.harm.append(f"a volume is pinned to the name of the new machine: {line}")
        if SCHEDULER.process.lost_lease and what != "lease":
            self.harm.append(f"a run that had lost its Lease wrote: {line}")
        if self.audit and not self.audit(what, machine, on):
            self.harm.append(f"no approved operation covers: {line} ({what} of {machine})")

    def _afterwards(self, process, fault):
        if self.meanwhile and self.meanwhile[0] == self.writes:
            self.meanwhile[1]()
        self.after_write()
        process.dead |= fault == "after"
        process.frozen |= fault == "pause" and process.had_lease
        self.next_read_fails |= fault == "error"
        SCHEDULER.take_turns()
        if fault == "lost":
            raise ReplyLost("The reply was lost.")

    def hand_lease_to(self, process):
        """None when it is released."""
        if process and self.lease_holder not in (None, process):
            self.lease_holder.lost_lease = True
        if process:
            process.had_lease = True
        self.lease_holder = process
