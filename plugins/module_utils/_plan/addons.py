"""The part of converge for add-ons: the pod network and what Nodes need come first, the others last, all in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._model.addons import AddonWork
from .._model.naming import some
from .._model.pod_networks import is_gated
from .._model.settings import changes_between
from .chain import Chain
from .draft import described
from .operation import Kind, Lock, Stage
from .plan import Action, Step
from .sequences import Sequences

MOST_SHOWN = 20


def early_addons(sequences: Sequences, chain: Chain) -> list[Step]:
    """None is waited for, as each may need another, or a node that is yet to join."""
    due = [work for work in sequences.world.addons if work.addon and work.addon.before_nodes]
    return _steps(sequences, chain, due)


def late_addons(sequences: Sequences, after: Sequence[str]) -> list[Step]:
    due = [work for work in sequences.world.addons if not (work.addon and work.addon.before_nodes)]
    return _steps(sequences, sequences.chain(Stage.END, rank=3, lock=Lock.LEASE, after=after), due)


def _steps(sequences: Sequences, chain: Chain, due: Sequence[AddonWork]) -> list[Step]:
    steps = []
    for work in due:
        arguments: dict[str, Any] = {"target": work.target, "prunes": dict(work.prunes), "loses": list(work.loses)}
        if work.addon and work.addon.pod_network:
            arguments["gated"] = is_gated(sequences.cluster, sequences.world)
        given = {key: value for key, value in arguments.items() if value}
        chain.add(Kind.APPLY_ADDON if work.addon else Kind.REMOVE_ADDON, name=work.name, **given)
        changes = changes_between(work.settings[0], dict(work.settings[1]), [])
        reason, lines = described(changes, work.reason)
        lost = some(work.loses, MOST_SHOWN)
        steps.append(
            Step(
                Action.APPLY if work.addon else Action.PRUNE,
                "",
                "",
                f"{work.name}: {reason}",
                chain.take(),
                changes,
                [*lines, *work.details, *[f"LOST, with any data in it: {lost}"] * bool(lost)],
                loss=f"deletes {some(work.loses)}" * bool(lost),
                refusal=work.refusal,
            )
        )
    return steps
