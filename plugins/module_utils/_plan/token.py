"""The goal of join_token: there is one token of that name, in a file, or none."""

from __future__ import annotations

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.world import ApiState, World
from .operation import Kind, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences


def requested_token(declared: Declaration, world: World, name: str, path: str, seconds: int, *, due: bool) -> Plan:
    """With no `seconds` there is to be none."""
    if world.api is not ApiState.UP:
        raise Refused(f"Join tokens need a cluster that answers. {world.problem}".strip(), hint="Run provision.")
    chain = Sequences(declared, world).chain(Stage.END)
    chain.add(Kind.SET_TOKEN, name=name, path=path, seconds=seconds)
    reason = f"a new join token {name} for {seconds} s, in {path}" if seconds else f"revoke the join token {name}"
    return Plan(declared.cluster, [Step(Action.CONFIGURE_CLUSTER, "", "", reason, chain.take())] if due else [])
