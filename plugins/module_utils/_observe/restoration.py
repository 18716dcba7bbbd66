"""Asking every machine what it has of a cluster, for a restore."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from .._base.errors import Denied, MachinistError, Refused
from .._base.waiting import answers_by_name
from .._host.holding import read_holding
from .._model.backup import LATEST
from .._model.restoration import SURVIVOR, Holding, Restoration
from .._model.world import ApiState, World
from .session import ClusterSession


def survey(session: ClusterSession, world: World, archive: str, forget: Collection[str]) -> Restoration:
    """Without `archive` it is for a survivor's data. The latest archive is the one that a begun restore has pinned."""

    def ask(name: str) -> Holding | str:
        found = world.machines[name]
        server = found.spec.pool.is_control_plane
        if not found.machine.confirmed or found.is_down:
            return found.machine.reason
        try:
            _, shell = session.logins.reach(found, world.nodes.get(found.name), patient=session.logins.is_new(found))
            with contextlib.closing(shell):
                return read_holding(shell, session.cluster, found.name, control_plane=server)
        except MachinistError as error:
            if server and isinstance(error, Denied | Refused):  # It is there, and what is wrong is on our side.
                raise
            return str(error)

    asked = [name for name, found in sorted(world.machines.items()) if found.spec.pool.logs_in and name not in forget]
    answers = answers_by_name(ask, asked, limit=session.cluster.limits.parallel)
    holdings = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
    pinned = [held.begun.source for held in holdings.values() if held.begun and held.begun.source != SURVIVOR]
    location = archive and (pinned[0] if pinned and archive == LATEST else session.backups.locate(archive))
    return Restoration(
        archive=session.backups.open(location).contents if location else None,
        holdings=holdings,
        silent={name: answer for name, answer in answers.items() if isinstance(answer, str)},
        serves=world.api is ApiState.UP,
    )
