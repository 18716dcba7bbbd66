"""What every backend provides. A backend knows machines and nothing of Kubernetes nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from .._base.errors import Refused
from .._base.progress import Progress
from .._host.shell import Dialer
from .._model.credentials import Credentials
from .._model.machine import Drift, Machine, Marks, Power, State
from .._model.route import SshRoute
from .._model.spec import ClusterSpec, MachineSpec, PoolSpec
from .._model.values import Version, with_api_port

S = TypeVar("S")


@dataclass(frozen=True)
class Context:
    cluster: ClusterSpec
    credentials: Credentials
    progress: Progress
    dialer: Dialer | None = None  # For a backend whose marks are read over SSH.


@dataclass(frozen=True, repr=False)
class NewMachine:
    """`user_data` is complete and may hold a secret. It is cloud-config unless the pool brings its own."""

    spec: MachineSpec
    marks: Marks
    user_data: str
    public_keys: Sequence[str]


class Backend(ABC, Generic[S]):
    """One instance serves all pools with the same `location`, from many threads. Making one does no I/O.

    A method that cannot tell raises Unreachable or Denied; it never guesses that a machine is absent.
    `settings` are those of the first such pool; each machine's own are in `spec.settings`.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Any]]  # A dataclass of `setting` fields, written under the backend's name.
    takes_hosts: ClassVar[bool] = False  # Pools list hosts that exist already, instead of giving a count.
    takes_disks: ClassVar[bool] = False  # `create` adds the pool's `disks`, and `delete` destroys them.
    service_cidr: ClassVar[IPv4Network | None] = None  # The default for Services, where its network takes the usual.
    local: ClassVar[bool] = False  # Machines run on the controller, so an SSH key may be made there.
    default_user: ClassVar[str] = "machinist"
    default_remediation: ClassVar[str] = "replace"
    parallel: ClassVar[int] = 16  # How many machines are created or deleted at once.
    patience: ClassVar[int] = 1  # Multiplies the default deadlines of its machines, and unlike `slowness` nothing else.

    def __init__(self, settings: S, context: Context) -> None:
        self.settings = settings
        self.context = context

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        """Raise InvalidInput for what this backend cannot do or would ignore. Does no I/O."""

    @classmethod
    def location(cls, settings: S) -> str:
        """Names the place that one listing covers, such as a namespace. Stored on Nodes, so it holds no secret."""
        return ""

    def where(self) -> str:
        """The server and project, or the like, for a person who reads a plan. It is asked after `machines`."""
        return self.location(self.settings)

    def has_internet(self, pool: PoolSpec) -> bool:
        """False where its machines are known to reach nothing but each other."""
        return True

    def caveat(self, pool: PoolSpec) -> str:
        """What a plan must say of this pool's new machines, in a few words."""
        return ""

    @classmethod
    def normalize_provider_id(cls, provider_id: str) -> str:
        """Two provider IDs name the same machine if this makes them equal. It may be given another backend's."""
        return provider_id

    @abstractmethod
    def machines(self) -> Sequence[Machine]:
        """The cluster's machines, and strangers whose names could clash with ours, in few requests."""

    def find(self, name: str) -> Machine | None:
        """One machine as `machines` would give it. Override it where that is cheaper."""
        return next((machine for machine in self.machines() if machine.name == name), None)

    def unread(self, spec: MachineSpec) -> Machine:
        """With `takes_hosts`: a given host before `inspect` has looked at it."""
        return Machine(name=spec.name, marks=None, state=State.UNKNOWN, confirmed=False)

    def inspect(self, spec: MachineSpec, machine: Machine) -> Machine | None:
        """Read what is costly to read. It confirms an unconfirmed machine where it can; None if there is none."""
        return machine

    def preflight(self, spec: MachineSpec) -> None:
        """Called once per pool before the first machine is created. Raise for what would stop `create`."""

    @abstractmethod
    def create(self, new: NewMachine) -> None:
        """Return once the machine is accepted and will start. A repeat, or a lost reply, never makes a second one."""

    @abstractmethod
    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        """Destroy it and all that was made for it, after checking that it is still that machine of ours.

        The caller waits until `find` no longer shows it. A machine that is already gone is no error.
        """

    @abstractmethod
    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        """The caller waits for the state. After RESTART returns, the old boot must no longer show as running."""

    @abstractmethod
    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute | None:
        """None while the machine has no address."""

    @classmethod
    def built_from(cls, spec: MachineSpec) -> Mapping[str, Any]:
        """Declared values that only a new machine can change, by field, besides the image and user data."""
        return {}

    @classmethod
    def drift(cls, spec: MachineSpec, machine: Machine) -> Sequence[Drift]:
        """Differences that show on the machine itself. Does no I/O."""
        return ()

    def update(self, spec: MachineSpec, machine: Machine) -> bool | None:
        """Apply the drift that is `in_place`, restarting the machine if need be. It is left on.

        Say whether it restarts. With None the machine is asked, so the old boot must be over by then.
        """
        raise Refused(f"The {self.name} backend cannot change {machine.name} in place.")

    def remember_host_key(self, machine: Machine, host_key: str) -> None:
        """Pin the key of first contact, if there is a place for it, so that it comes back as `Machine.host_key`."""

    def evacuate(self, spec: MachineSpec, machine: Machine) -> None:
        """Let an `evacuating` machine leave its host and start elsewhere."""
        raise Refused(f"The {self.name} backend cannot move {machine.name}.")

    def ensure_api_endpoint(self) -> str:
        """Make a host:port that leads to the control planes and never changes; empty if there can be none."""
        return ""

    def api_addresses(self, machine: Machine) -> Sequence[str]:
        """Each host:port at which the controller may reach port 6443 of this control plane without SSH."""
        return [with_api_port(machine.internal_ip)] if machine.internal_ip else []

    def node_subnet(self, spec: MachineSpec) -> str:
        """The range that holds a machine's node address, where its default route would mislead it."""
        return ""

    def slowness(self) -> int:
        """Above 1 where machines are emulated: default deadlines are multiplied by it."""
        return 1

    def packages_folder(self, spec: MachineSpec, version: Version) -> Path | None:
        """A folder with bin/ and images/ of that version, where the backend chose the image and so must supply them."""
        return None

    def leftovers(self) -> Sequence[str]:
        """What was made for the cluster as a whole, or for a machine that is gone, each in a few words."""
        return ()

    def clean_up(self) -> None:
        """Remove the leftovers. Called when the cluster has no machine here."""
