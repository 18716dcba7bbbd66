"""Single facts, read again just before something depends on them."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from .._base.errors import MachinistError
from .._base.waiting import NotYet, wait_for
from .._host.etcd import Etcd
from .._kube import nodes as kube_nodes
from .._kube.cluster import read_facts
from .._kube.local_volumes import read_local_volumes
from .._model.machine import State
from .._model.naming import some
from .._model.node import Node
from .._model.quorum import Member
from .._model.world import ApiState, ClusterFacts, FoundMachine, World
from .api import ApiSearch
from .machines import MachineListing
from .session import ClusterSession

T = TypeVar("T")


def find_api(session: ClusterSession, listing: MachineListing) -> ApiSearch:
    """Machines that have to be asked are settled in `listing` on the way."""
    if not session.cluster.has_nodes:
        return ApiSearch(ApiState.UNUSED)
    filing = threading.Lock()

    def settle(found: FoundMachine) -> FoundMachine | None:
        own = MachineListing({found.name: found})
        session.fleet.settle(own, {}, [found.name])
        with filing:
            del listing.machines[found.name]
            listing.machines |= own.machines
            listing.strangers |= own.strangers
        return own.machines.get(found.name)

    return session.api.locate(list(listing.machines.values()), session.run_id, settle)


def await_control_plane(session: ClusterSession, check: Callable[[], T | NotYet]) -> T:
    fleet, pools = session.fleet, session.cluster.control_plane_pools
    return wait_for(
        check,
        subject=session.cluster.name,
        what="a control plane",
        timeout=max(fleet.timeout("boot", pool) + fleet.timeout("ready", pool) for pool in pools),
        progress=session.progress,
        interval=fleet.slowness,
    )


def facts(session: ClusterSession) -> ClusterFacts:
    cluster = session.cluster
    read = read_facts(session.api.client, own=not cluster.join)
    return dataclasses.replace(read, endpoint=cluster.api_endpoint) if cluster.join and cluster.api_endpoint else read


def node(session: ClusterSession, name: str, pool: str = "") -> Node | None:
    return session.api.ask(
        "the Node", lambda client: kube_nodes.get_node(client, name, session.cluster.name, pool), subject=name
    )


def volumes(session: ClusterSession, nodes: Mapping[str, Node]) -> Mapping[str, Sequence[str]]:
    return session.api.ask("the volumes", lambda client: read_local_volumes(client, nodes))


def etcd(session: ClusterSession) -> Etcd:
    return Etcd(session.api.control_plane.shell)


def members(session: ClusterSession) -> Sequence[Member]:
    return session.api.ask("etcd's members", lambda _: etcd(session).members())


def control_planes(session: ClusterSession, machines: Mapping[str, FoundMachine]) -> World:
    """A world of the control planes alone, which is all that a join or a change of the API's addresses goes by."""
    name = session.cluster.name
    read, every = session.api.ask(
        "the control planes",
        lambda client: (facts(session), list(kube_nodes.list_nodes(client, name, control_planes=True))),
    )
    ours = {seen.name: seen for seen in every if seen.pool or seen.name in machines}
    unrecorded = not session.cluster.join and not all(seen.joined for seen in ours.values())
    return World(
        api=ApiState.UP,
        machines=machines,
        nodes=ours,
        other_nodes={seen.name: seen for seen in every if seen.name not in ours},
        members=members(session) if unrecorded else None,
        facts=read,
    )


def await_state(
    session: ClusterSession, names: Collection[str], state: State, *, known: Mapping[str, FoundMachine]
) -> dict[str, FoundMachine]:
    """One listing per round, however many machines there are. A terminal machine ends the wait."""
    seen = dict(known)

    def check() -> dict[str, FoundMachine] | NotYet:
        machines = session.fleet.current(names, known=seen)
        seen.update(machines)
        late = {
            name: machines.get(name)
            for name in sorted(names)
            if name not in machines or not is_in_state(session, machines[name], state)
        }
        causes = [
            f"{name} is {f'{f.machine.state}: {f.machine.reason}'.strip(': ') if f else 'not listed'}"
            for name, f in late.items()
        ]
        if late and state is State.RUNNING and all(found and found.machine.terminal for found in late.values()):
            raise MachinistError(f"Machines will not run: {some(causes)}")
        return NotYet(some(causes)) if late else machines

    kind = "boot" if state is State.RUNNING else "delete"
    timeout = max((session.fleet.timeout(kind, pool) for pool in session.cluster.pools), default=0)
    return wait_for(
        check, subject=session.cluster.name, what=f"the {state} machines", timeout=timeout, progress=session.progress
    )


def is_in_state(session: ClusterSession, found: FoundMachine, state: State) -> bool:
    """A machine that runs must also have an address."""
    addressed = session.fleet.backend(found.spec.pool).ssh_route(found.spec, found.machine) is not None
    return found.machine.state is state and (addressed or state is not State.RUNNING)
