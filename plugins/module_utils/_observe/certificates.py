"""Reading when certificates end, with as few logins as the purpose allows."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection

from .._base.errors import MachinistError
from .._base.waiting import answers_by_name
from .._host.certificates import read_certificates, read_with_peers
from .._kube.serving_requests import newest_requests, parse_request
from .._model.certificates import CertificateEnds, Use
from .._model.world import ApiState, World
from .session import ClusterSession


def with_certificates(session: ClusterSession, world: World) -> World:
    """For a goal that may renew. The other control planes are logged in to only when a renewal is near.

    Until then, what they serve speaks for them: kubeadm renews the rest with either the API server's or etcd's.
    """
    if world.api is not ApiState.UP or session.cluster.join:
        return world
    cluster, asked = session.cluster, session.api.control_plane
    peers = {
        member.address: node.name
        for node in world.control_plane_nodes
        if node.name != asked.found.name and (member := world.member_of(node.name)) and member.serves
    }
    if cluster.approves_serving_requests:
        requests = {node: parse_request(item) for node, item in newest_requests(session.api.client).items()}
        world = dataclasses.replace(world, serving_requests=requests)
    try:
        own, served = read_with_peers(asked.shell, peers)
    except MachinistError as error:
        return dataclasses.replace(world, unread_certificates={asked.found.name: str(error)})
    seen = {name: CertificateEnds({"served": served[at]}, own.now) for at, name in peers.items() if at in served}
    world = dataclasses.replace(world, certificates={**seen, asked.found.name: own})
    near = any(ends.ends_within(cluster.renew_before, Use.COMPONENT) for ends in world.certificates.values())
    return ask_machines(session, world, [name for name in peers.values() if name in world.machines]) if near else world


def ask_machines(session: ClusterSession, world: World, names: Collection[str], *, patient: bool = False) -> World:
    """With `patient`, a machine that is still booting is waited for."""

    def ask(name: str) -> CertificateEnds | str:
        try:
            _, shell = session.logins.reach(world.machines[name], world.nodes.get(name), patient=patient)
            with contextlib.closing(shell):
                return read_certificates(shell)
        except MachinistError as error:
            return str(error)

    answers = answers_by_name(ask, names, limit=session.cluster.limits.parallel)
    read = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
    unread = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
    return dataclasses.replace(world, certificates={**world.certificates, **read}, unread_certificates=unread)
