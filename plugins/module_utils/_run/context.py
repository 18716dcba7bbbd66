"""What an operation gets: the clients, the machines as they were last seen, and single facts read afresh."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .._base.errors import Stale, Unanswered
from .._kube.nodes import report
from .._model.encryption import PLAIN, Keys
from .._model.node import Node
from .._model.ranges import as_built
from .._model.spec import MachineSpec, PoolSpec
from .._model.world import FoundMachine, World
from .._observe import fresh
from .._observe.pod_network import PodNetwork
from .._observe.session import ClusterSession
from .._plan.operation import Lock, Operation
from .invitations import Invitations
from .journal import JournalWriter


class RunContext:
    """`planned` is the world that the plan was made for. It says what things were, never what to do.

    boots: for each machine that this run has restarted, the boot ID from before.
    login_keys: those for new machines, by pool. noted: the pools whose settings the journal has.
    encryption: the key that a change of it leads to, and what all control planes had.
    timings: the seconds that each phase took, by machine. warnings: the machines that each is about.
    """

    def __init__(self, session: ClusterSession, planned: World) -> None:
        self.session, self.cluster, self.planned = session, as_built(session.cluster, planned.facts), planned
        self.machines = {**planned.hearsay, **planned.machines}
        self.journal = JournalWriter(session, planned.journal)
        self.invitations = Invitations(session)
        self.pod_network = PodNetwork(session)
        self.login_keys: dict[str, list[str]] = {}
        self.noted: set[str] = set()
        self.uncordoned: set[str] = set()
        self.encryption = PLAIN, Keys()
        self.archives: list[str] = []
        self.boots: dict[str, str] = {}
        self.timings: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.warnings: dict[str, list[str]] = {}
        self._uids: dict[str, str] = {}
        self._new_nodes: set[str] = set()
        self._view: World | None = planned
        self._volumes: tuple[float, Mapping[str, Sequence[str]]] = (-math.inf, {})
        self._viewing, self._locking, self._listing = threading.Lock(), threading.Lock(), threading.Lock()

    def hold(self, lock: Lock) -> None:
        """A cluster that this run has started gets its Lease here."""
        lease = self.session.lease
        with self._locking:
            if lock is Lock.LEASE and not lease.held:
                lease.acquire(self.cluster.timeouts.lease, self.session.progress)
                self.journal.read_again()
        lease.confirm()

    def let_go(self) -> None:
        with self._locking:
            if self.session.lease.held:
                with contextlib.suppress(Unanswered):  # It ends by itself.
                    self.session.lease.release()

    def pool(self, operation: Operation) -> PoolSpec:
        """The declared one, else what was made up for a machine of a pool that was dropped."""
        return self.cluster.pool(operation.pool) or self.machines[operation.machine].spec.pool

    def is_control_plane(self, operation: Operation) -> bool:
        pool = self.cluster.pool(operation.pool)
        return pool.is_control_plane if pool else not operation.pool or self.planned.is_control_plane(operation.machine)

    def spec(self, operation: Operation) -> MachineSpec:
        pool = self.pool(operation)
        return MachineSpec(operation.machine, pool, pool.hosts_by_name.get(operation.machine))

    def found(self, operation: Operation) -> FoundMachine:
        if operation.machine not in self.machines:
            raise Stale(f"{operation.machine} is gone.")
        return self.machines[operation.machine]

    def recognise(self, operation: Operation, found: FoundMachine) -> FoundMachine:
        """Keeps what was just read of a machine, unless it is a namesake of the one that the operation is for."""
        name, uid = operation.machine, found.machine.uid
        expected = self._uids.get(name, operation.uid)
        if expected and uid != expected and (uid or found.machine.ready):
            raise Stale(f"{name} is no longer the machine that the plan was made for.")
        if not expected and found.machine.ready:
            self._uids[name] = uid
        self.machines[name] = found
        return found

    def expect_new_uid(self, name: str) -> None:
        """After this run has made or restarted it, as a start with a blank disk counts as a new machine."""
        self._uids[name] = ""

    def expect_new_node(self, name: str) -> None:
        self._new_nodes.add(name)

    def node(self, operation: Operation) -> Node | None:
        """Its Node now, which must be the one in the plan. Another's Node of that name counts as none."""
        name = operation.machine
        node = fresh.node(self.session, name, "" if name in self.planned.other_nodes else operation.pool)
        if node and name not in self._new_nodes and operation.node_uid not in (None, node.uid):
            raise Stale(f"Node {name} has registered since the plan was made.")
        return node if node and node.pool else None

    def volumes(self, name: str) -> Sequence[str]:
        """The claims on its disk now. Those who ask at the same time share a listing."""
        asked = time.monotonic()
        with self._listing:
            if self._volumes[0] <= asked:
                self._volumes = time.monotonic(), fresh.volumes(self.session, self.planned.nodes)
            return self._volumes[1].get(name, ())

    def control_planes(self) -> World:
        """See fresh.control_planes. It is read again only after an operation that may have changed it."""
        with self._viewing:
            if self._view is None:
                self._view = fresh.control_planes(self.session, self.machines)
            return self._view

    def outdate_control_planes(self) -> None:
        with self._viewing:
            self._view = None if self.session.api.is_open else self._view

    def warn(self, name: str, text: str) -> None:
        self.warnings.setdefault(text, []).append(name)

    def report(self, name: str, reason: str, message: str) -> None:
        if self.session.api.is_open:
            report(self.session.api.client, name, reason, self.session.progress.mask(message))
