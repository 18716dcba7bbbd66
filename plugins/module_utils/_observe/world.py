"""Reading the whole world, for a goal to plan on."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._base.errors import Denied, InvalidInput, MachinistError, Refused, Unreachable
from .._base.waiting import NotYet, side_by_side
from .._host.etcd import Etcd
from .._kube.journal import read_journal
from .._kube.nodes import get_node, list_nodes
from .._kube.tokens import list_tokens
from .._model.digest import authority_of, digest
from .._model.fields import nearest
from .._model.journal import Journal, NotedHost
from .._model.machine import CLUSTER_LABEL
from .._model.node import Node
from .._model.quorum import Member
from .._model.scope import Scope
from .._model.spec import Bootstrap, Role
from .._model.world import ApiState, FoundMachine, World
from .._plan.adopted import require_whole_adoption
from . import fresh
from .api import ApiSearch
from .machines import MachineListing
from .session import ClusterSession


def observe(session: ClusterSession, *, doubt: Collection[str] | None = (), locked_out: bool = False) -> World:
    """No Node vouches for the machines in `doubt`, or with None for any: those are asked themselves.

    With `locked_out`, our own cluster counts as unknown if it rejects us, so that a lost key blocks no teardown.
    """
    fleet = session.fleet
    listing = fleet.list_machines()
    try:
        search = fresh.find_api(session, listing)
    except (Denied, Refused) as error:
        if not locked_out or session.cluster.join:
            raise
        search = ApiSearch(ApiState.UNKNOWN, str(error))
    world = World(**vars(search), places=fleet.places, now=time.time())
    if search.api is ApiState.UP:
        try:
            world = _with_cluster(session, world, listing)
        except Unreachable as error:
            world = dataclasses.replace(
                world, api=ApiState.UNKNOWN, problem=str(error), may_wake=not session.cluster.join
            )
    names = list(listing.machines)
    fleet.settle(listing, world.nodes, names, doubt=set(names if doubt is None else doubt))
    world = dataclasses.replace(
        world,
        **vars(listing),
        emulated=fleet.slowness > 1,
        where={place: fleet.backend_at(place).where() for place in listing.listed},
        offline=[pool.name for pool in session.cluster.pools if not fleet.backend(pool).has_internet(pool)],
    )
    require_whole_adoption(world)
    return _with_joins(session, world) if world.api is ApiState.UP else world


def observe_awake(session: ClusterSession, *, doubt: Collection[str] = (), or_ended: bool = False) -> World:
    """Wait until it is known whether there is a cluster; with `or_ended`, or that its certificates have ended."""

    def attempt() -> World | NotYet:
        world = observe(session, doubt=doubt)
        if or_ended and world.certificates_ended:
            return world
        if world.api is ApiState.UNKNOWN and not world.may_wake:
            raise MachinistError(world.problem, hint="Nothing is decided while the cluster cannot be read.")
        return NotYet(world.problem) if world.api is ApiState.UNKNOWN else world

    first = attempt()  # Outside the wait, so that a backend that is down fails at once.
    if not isinstance(first, NotYet):
        return first
    session.progress.say(session.cluster.name, "waiting for a control plane to answer")
    return fresh.await_control_plane(session, attempt)


def with_leftovers(session: ClusterSession, world: World) -> World:
    things = [thing for place in world.listed for thing in session.fleet.backend_at(place).leftovers()]
    things += [f"file {file}" for file in session.logins.files if file.exists()]
    return dataclasses.replace(world, leftovers=things)


def has_api(session: ClusterSession) -> bool:
    """For work that needs the API but no picture of the world."""
    listing = MachineListing() if session.cluster.join else session.fleet.list_machines()
    return fresh.find_api(session, listing).api is ApiState.UP


def check_scope(session: ClusterSession, scope: Scope, world: World) -> Scope:
    """A pool that was dropped counts for as long as it has machines."""
    check_names(session, sorted(scope.names or ()), world)
    known = {*(pool.name for pool in session.cluster.pools), *(node.pool for node in world.nodes.values())}
    known |= {found.spec.pool.name for found in world.machines.values()}
    for name in sorted(scope.pools - known):
        raise InvalidInput("pools", f"{name!r} is not a pool.", hint=nearest(name, sorted(known)))
    return scope


def check_names(session: ClusterSession, names: Sequence[str] | None, world: World) -> None:
    """Each must be one that the declaration could give, or that a machine, Node or etcd member has."""
    cluster = session.cluster
    known = {*world.machines, *world.nodes, *(host.name for pool in cluster.pools for host in pool.hosts)}
    known |= {member.label for member in world.members or ()}
    for name in names or ():
        if name not in known and cluster.pool_of(name) is None:
            hint = nearest(name, known) if known else ""
            raise InvalidInput("names", f"{name!r} is no machine of {cluster.name}.", hint=hint)


def _with_cluster(session: ClusterSession, world: World, listing: MachineListing) -> World:
    client, cluster = session.api.client, session.cluster
    with ThreadPoolExecutor(2) as pool:
        members = pool.submit(_members, session, listing)
        small = pool.submit(
            lambda: (fresh.facts(session), list_tokens(client, cluster.name), read_journal(client, cluster.name))
        )
        every = list(list_nodes(client, cluster.name))
    facts, tokens, journal = small.result()
    declared = {host.name for pool in cluster.pools for host in pool.hosts}
    for name, noted in journal.hosts.items():
        if name not in listing.machines and name not in declared and (found := session.fleet.departed(name, noted)):
            listing.machines[name] = found
    # A name with dots is another collection's code, which no Node may make us load.
    backends = {node.record.backend for node in every if node.record and "." not in node.record.backend}
    backends |= {entry.place[0] for entry in journal.machines.values() if entry.place}
    session.fleet.list_undeclared(backends | {noted.backend for noted in journal.hosts.values()}, listing)
    nodes, others, hearsay = dict[str, Node](), dict[str, Node](), {}
    for node in every:
        node = _attributed(session, node, listing.machines.get(node.name), journal)
        (nodes if node.pool else others)[node.name] = node
        if node.name in listing.machines:
            listing.machines[node.name] = _with_host_key(listing.machines[node.name], node, journal)
        elif node.name not in declared and (found := _by_its_own_word(session, node)):
            hearsay[node.name] = found
    return dataclasses.replace(
        world,
        nodes=nodes,
        other_nodes=others,
        hearsay=hearsay,
        members=members.result(),
        facts=facts,
        tokens=tokens,
        journal=journal,
        now=client.now(),
    )


def _members(session: ClusterSession, listing: MachineListing) -> Sequence[Member] | None:
    try:
        return None if session.cluster.join else Etcd(session.api.control_plane.shell).members()
    except Unreachable as error:
        listing.unlisted["etcd"] = f"etcd's members were not compared with the machines. {error}"
        return None


def _attributed(session: ClusterSession, node: Node, found: FoundMachine | None, journal: Journal) -> Node:
    """The machine says which pool a Node is in. A startup script registers it without our labels, and so does
    the kubelet of an adopted host.
    """
    pool = found.spec.pool if found else None
    if found and pool and not node.pool and pool.makes_nodes:
        may_be_bare = pool.bootstrap is Bootstrap.SCRIPTS or (journal.adoption and node.name in journal.hosts)
        is_bare = may_be_bare and CLUSTER_LABEL not in node.labels
        with contextlib.suppress(Denied, Refused):
            if (is_bare or session.fleet.has_provider_id(found, node.provider_id)) and session.fleet.confirm(found):
                node = get_node(session.api.client, node.name, session.cluster.name, pool.name) or node
    name = pool.name if pool and node.pool else node.pool
    return dataclasses.replace(node, pool=name, removable=journal.owned.get(name)) if name else node


def _with_host_key(found: FoundMachine, node: Node, journal: Journal) -> FoundMachine:
    """A given host's key of first contact, unless the journal says that it was another."""
    host, record, noted = found.spec.host, node.record, journal.hosts.get(found.name)
    if not (host and record) or found.machine.host_key or record.host.get("address") != host.address:
        return found
    if noted and (noted.address, noted.host_key) != (host.address, digest(record.host_key, 24)):
        return found
    return dataclasses.replace(found, machine=dataclasses.replace(found.machine, host_key=record.host_key))


def _by_its_own_word(session: ClusterSession, node: Node) -> FoundMachine | None:
    """The record names no file of the controller and no key to trust, whatever it holds."""
    record = node.record
    if not (record and record.host) or "." in record.backend:
        return None
    ssh = {key: record.host[key] for key in ("user", "port", "proxy_jump") if key in record.host}
    noted = NotedHost(
        backend=record.backend,
        pool=node.pool,
        role=Role.CONTROL_PLANE if node.is_control_plane else Role.WORKER,
        address=record.host.get("address", ""),
        ssh={**ssh, "host_key_checking": "strict"},
    )
    found = session.fleet.departed(node.name, noted)
    if found is None or not found.spec.pool.takes_hosts:
        return None
    return dataclasses.replace(found, machine=dataclasses.replace(found.machine, uid=record.uid))


def _with_joins(session: ClusterSession, world: World) -> World:
    """Asks those machines whose Node, or the lack of one, leaves open how far they have got and into which cluster."""
    authority = authority_of(world.facts.ca) if session.cluster.join else ""
    doubtful, elsewhere = [], []
    for name, found in world.machines.items():
        node, marks = world.nodes.get(name), found.machine.marks
        if not (marks and found.machine.confirmed and found.spec.pool.makes_nodes):
            continue
        if node is None and authority and marks.authority not in ("", authority):
            elsewhere.append(name)
        elif (not node.joined or found.has_outlived(node)) if node else (authority and not marks.authority):
            doubtful += [found] * (found.machine.ready and found.spec.pool.bootstrap is not Bootstrap.CLOUD_INIT)
    probes = side_by_side(
        lambda found: session.logins.glance(found, world.nodes.get(found.name)),
        doubtful,
        limit=session.cluster.limits.parallel,
    )
    asked = {}
    for found, seen in zip(doubtful, probes, strict=True):
        if seen and not seen.busy:
            asked[found.name] = dataclasses.replace(found, joined=seen.joined)
            elsewhere += [found.name] * bool(authority and seen.joined and seen.authority not in ("", authority))
    return dataclasses.replace(world, machines={**world.machines, **asked}, elsewhere=sorted(elsewhere))
