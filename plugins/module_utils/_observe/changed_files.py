"""A deep look: which of the files that we have written were changed by hand. It logs in to every node."""

from __future__ import annotations

import contextlib
import dataclasses

from .._base.errors import MachinistError
from .._base.waiting import answers_by_name
from .._host.checksums import changed_by_hand
from .._model.scope import Scope
from .._model.world import World
from .session import ClusterSession


def with_changed_files(session: ClusterSession, world: World, scope: Scope) -> World:
    def ask(name: str) -> list[str] | str:
        try:
            with contextlib.closing(session.logins.connect(world.machines[name], world.nodes[name])) as shell:
                changed = changed_by_hand(shell)
        except MachinistError as error:
            return str(error)
        return "No phase has noted them yet." if changed is None else changed

    names = [
        name
        for name, found in world.machines.items()
        if found.spec.pool.logs_in and name in world.nodes and world.nodes[name].complete
        if scope.takes(name, found.spec.pool.name)
    ]
    answers = answers_by_name(ask, names, limit=session.cluster.limits.parallel)
    return dataclasses.replace(
        world,
        changed_files={name: paths for name, paths in answers.items() if not isinstance(paths, str)},
        unread_files={name: why for name, why in answers.items() if isinstance(why, str)},
    )
