"""Reading how full etcd's members are."""

from __future__ import annotations

import contextlib
import dataclasses

from .._base.errors import InvalidInput, Unreachable
from .._model.quorum import MemberStatus
from .._model.world import World
from . import fresh
from .session import ClusterSession
from .world import observe_awake


def observe_etcd(session: ClusterSession) -> World:
    require_own_etcd(session)
    return with_etcd(session, observe_awake(session))


def require_own_etcd(session: ClusterSession) -> None:
    if not session.cluster.control_plane_pools:
        raise InvalidInput("cluster", "declares no cluster of our own, so its etcd is not ours.")


def with_etcd(session: ClusterSession, world: World) -> World:
    statuses: dict[str, MemberStatus] = {}
    for member in world.members or ():
        with contextlib.suppress(Unreachable):
            statuses |= {member.id: fresh.etcd(session).status(member.client_url)} if member.client_url else {}
    return dataclasses.replace(world, etcd=statuses)
