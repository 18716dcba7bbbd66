"""One task's work on one cluster: its clients, its Lease, and observing the world."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .._backends.registry import REGISTRY, Registry
from .._call import ModuleCall
from .._errors import Denied, InvalidInput, MachinistError, Unreachable
from .._host.etcd import Etcd
from .._host.reuse import ReusingDialer
from .._host.shell import Dialer
from .._host.ssh.dialer import SshDialer
from .._kube import nodes as kube_nodes
from .._kube.cluster import read_facts
from .._kube.credentials import connect
from .._kube.lease import Lease
from .._kube.tokens import list_tokens
from .._model.credentials import parse_credentials
from .._model.fields import Text, nearest
from .._model.machine import CLUSTER_LABEL, POOL_LABEL
from .._model.naming import number_of
from .._model.node import Node
from .._model.quorum import Member
from .._model.spec import Bootstrap
from .._model.world import ApiState, FoundMachine, World
from .._observe.api import ApiAccess, ApiSearch, Connect
from .._observe.inputs import load, parse_cluster
from .._observe.machines import Fleet, MachineListing
from .._waiting import NotYet, wait_for

_RUN_ID = Text(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", "at most 63 letters, digits, '-', '_' and '.'")


@dataclass(frozen=True)
class Clients:
    """Everything through which a workflow touches the world."""

    registry: Registry = REGISTRY
    dialer: Callable[[], Dialer] = SshDialer
    connect: Connect = connect


class ClusterSession:
    """With `writes`, observing takes the cluster's Lease as soon as there is an API to take it from."""

    def __init__(self, task: ModuleCall, clients: Clients, *, writes: bool) -> None:
        self.progress, self.check_mode = task.progress, task.check_mode
        self.credentials = parse_credentials(task.params.get("credentials"), os.environ)
        for secret in self.credentials.secrets():
            self.progress.hide(secret)
        self.declared = load(parse_cluster(task.params["cluster"], clients.registry), self.credentials)
        self.cluster = self.declared.cluster
        self.run_id = _RUN_ID.parse(task.params.get("run_id") or secrets.token_hex(6), "run_id")
        self.writes = writes and not task.check_mode
        self.keeps_lease = bool(task.params.get("run_id")) and not task.params.get("end_run")
        self.changed = False
        self._dialer = ReusingDialer(clients.dialer(), self.cluster.limits.parallel)
        self.fleet = Fleet(self.declared, self.credentials, self.progress, clients.registry, self._dialer)
        self.access = ApiAccess(self.cluster, self.credentials, self.fleet, clients.connect, self.progress)
        self.lease = Lease(lambda: self.access.client, self.cluster.name, self.run_id)

    def close(self, *, failed: bool) -> None:
        self.lease.stop_renewing()
        try:
            if self.lease.held and (failed or not self.keeps_lease):
                with contextlib.suppress(MachinistError):  # It expires by itself.
                    self.lease.release()
        finally:
            self.access.close()
            self._dialer.close()

    def begin(self, subject: str, message: str) -> None:
        """Call it before each change."""
        self.lease.check()
        self.changed = True
        self.progress.say(subject, message)

    def take_lease(self) -> bool:
        """True if another run had it until now."""
        return not self.lease.held and self.lease.acquire(
            self.cluster.timeouts.lease, self.progress, lambda take: self.access.ask("the API", lambda _: take())
        )

    def node(self, name: str) -> Node | None:
        return self.access.ask(
            "the API", lambda client: kube_nodes.get_node(client, name, self.cluster.name), subject=name
        )

    def report(self, name: str, reason: str, message: str) -> None:
        if self.access.is_open:
            kube_nodes.report(self.access.client, name, reason, self.progress.mask(message))

    def etcd(self) -> Etcd:
        return Etcd(self.access.control_plane.shell)

    def find_api(self) -> bool:
        """For work that needs the API but no picture of the world."""
        listing = MachineListing() if self.cluster.join else self.fleet.list_machines()
        return self._sight(listing).api is ApiState.UP

    def observe(self, *, thorough: bool = False, locked_out: bool = False) -> World:
        """With `thorough`, no Node vouches for a machine: each is inspected.

        With `locked_out`, our own cluster counts as unknown if it rejects us, so that a lost key blocks no teardown.
        """
        listing = self.fleet.list_machines()
        try:
            sighting = self._sight(listing)
        except Denied as error:
            if not locked_out or self.cluster.join:
                raise
            sighting = ApiSearch(ApiState.UNKNOWN, str(error))
        if sighting.api is ApiState.UP and self.writes and self.take_lease():
            return self.observe(thorough=thorough, locked_out=locked_out)
        world = World(**dataclasses.asdict(sighting), locations=self.fleet.locations)
        if sighting.api is ApiState.UP:
            try:
                world = self._with_cluster(world, listing)
            except Unreachable as error:
                world = dataclasses.replace(
                    world, api=ApiState.UNKNOWN, problem=str(error), may_wake=not self.cluster.join
                )
        self.fleet.settle(listing, world.nodes, list(listing.machines), thorough=thorough)
        return dataclasses.replace(
            world,
            machines=listing.machines,
            strangers=listing.strangers,
            listed=frozenset(listing.listed),
            unlisted=listing.unlisted,
        )

    def observe_awake(self) -> World:
        """Wait until it is known whether there is a cluster."""

        def attempt() -> World | NotYet:
            world = self.observe()
            if world.api is ApiState.UNKNOWN and not world.may_wake:
                raise MachinistError(world.problem, hint="Nothing is decided while the cluster cannot be read.")
            return NotYet(world.problem) if world.api is ApiState.UNKNOWN else world

        first = attempt()  # Outside the wait, so that a backend that is down fails at once.
        if not isinstance(first, NotYet):
            return first
        pools = self.cluster.control_plane_pools
        timeout = max(self.fleet.timeout("boot", pool) + self.fleet.timeout("ready", pool) for pool in pools)
        self.progress.say(self.cluster.name, "waiting for a control plane to answer")
        return wait_for(
            attempt,
            subject=self.cluster.name,
            what="a control plane",
            timeout=timeout,
            progress=self.progress,
            interval=self.access.slowness,
        )

    def check_names(self, names: Sequence[str] | None, world: World) -> None:
        """Each must be one that the declaration could give, or that a machine or Node of ours has."""
        known = {*world.machines, *world.nodes, *(host.name for pool in self.cluster.pools for host in pool.hosts)}
        for name in names or ():
            numbered = any(name == self.cluster.machine_name(pool, number_of(name)) for pool in self.cluster.pools)
            if name not in known and not numbered:
                hint = nearest(name, known) if known else ""
                raise InvalidInput("names", f"{name!r} is no machine of {self.cluster.name}.", hint=hint)

    def _sight(self, listing: MachineListing) -> ApiSearch:
        if not self.cluster.has_nodes:
            return ApiSearch(ApiState.UNUSED)
        filing = threading.Lock()

        def settle(found: FoundMachine) -> FoundMachine | None:
            own = MachineListing({found.name: found})
            self.fleet.settle(own, {}, [found.name])
            with filing:
                del listing.machines[found.name]
                listing.machines |= own.machines
                listing.strangers |= own.strangers
            return own.machines.get(found.name)

        return self.access.locate(list(listing.machines.values()), self.run_id, settle)

    def _with_cluster(self, world: World, listing: MachineListing) -> World:
        client, name, own = self.access.client, self.cluster.name, not self.cluster.join
        with ThreadPoolExecutor(2) as pool:
            members = pool.submit(self._members, listing) if own else None
            small = pool.submit(lambda: (read_facts(client, own=own), list_tokens(client, name)))
            nodes, others = self._nodes(listing)
        facts, tokens = small.result()
        if self.cluster.join and self.cluster.api_endpoint:
            facts = dataclasses.replace(facts, endpoint=self.cluster.api_endpoint)
        world = dataclasses.replace(world, nodes=nodes, other_nodes=others, facts=facts, tokens=tokens)
        return dataclasses.replace(world, members=members.result()) if members else world

    def _members(self, listing: MachineListing) -> Sequence[Member] | None:
        try:
            return self.etcd().members()
        except Unreachable as error:
            listing.unlisted.append(f"etcd's members were not compared with the machines. {error}")
            return None

    def _nodes(self, listing: MachineListing) -> tuple[dict[str, Node], dict[str, Node]]:
        """Ours and the others. Machines that only a Node knows of are added to `listing`."""
        client, name = self.access.client, self.cluster.name
        nodes: dict[str, Node] = {}
        others: dict[str, Node] = {}
        for node in kube_nodes.list_nodes(client, name):
            found = listing.machines.get(node.name)
            # A startup script registers its Node without our labels.
            by_script = bool(found and found.spec.pool.bootstrap is Bootstrap.SCRIPTS and not node.cluster)
            if by_script and found and (found := self.fleet.confirm(found)):
                node = dataclasses.replace(
                    node, labels={**node.labels, POOL_LABEL: found.spec.pool.name, CLUSTER_LABEL: name}
                )
            (nodes if node.cluster == name else others)[node.name] = node
        self.fleet.list_undeclared({node.record.backend for node in nodes.values() if node.record}, listing)
        for node in nodes.values():
            self.fleet.add_departed_host(node, listing)
        return nodes, others


@contextlib.contextmanager
def open_session(task: ModuleCall, clients: Clients | None, *, writes: bool) -> Iterator[ClusterSession]:
    session = ClusterSession(task, clients or Clients(), writes=writes)
    failed = True
    try:
        yield session
        failed = False
    except MachinistError as error:
        error.details["changed"] = session.changed
        raise
    finally:
        session.close(failed=failed)
