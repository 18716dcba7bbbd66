"""The part of converge that gives running nodes other settings: control planes one by one, then pool by pool."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._model.journal import Work
from .._model.naming import some
from .._model.parts import RUNNING, Part
from .._model.phases import Phase
from .._model.update import hooks_of, older_hooks
from . import differences
from .draft import Draft
from .needs import Needs
from .operation import Gate, Kind, Stage
from .plan import Action
from .sequences import Sequences

# Ranks in Stage.SETTLE, after joins and renewals. Shared settings are uploaded once control planes have borne them.
CONTROL_PLANES, UPLOAD, WORKERS = 3, 5, 6


def plan_settings(draft: Draft, sequences: Sequences, every: Sequence[Needs]) -> list[str]:
    """Gives the operations after which the control planes have theirs."""
    groups = defaultdict[int, list[Needs]](list)
    ranks = {pool.name: WORKERS + 2 * index for index, pool in enumerate(sequences.cluster.pools)}
    for needs in every:
        if needs.settings.update or needs.unfinished is Work.SETTINGS:
            groups[CONTROL_PLANES if needs.pool.is_control_plane else ranks[needs.pool.name]].append(needs)
    for rank, group in groups.items():
        group.sort(key=lambda needs: not (needs.unfinished or needs.settings.begun))
        for needs in group:
            # One goes first, alone.
            _update(draft, sequences, needs, rank + (needs is not group[0]))
    return [draft.last[needs.name] for needs in groups[CONTROL_PLANES]]


def _update(draft: Draft, sequences: Sequences, needs: Needs, rank: int) -> None:
    declared, world, name, pool, due = sequences.declared, sequences.world, needs.name, needs.pool, needs.settings
    update, chain = due.update, draft.chain(name, Stage.SETTLE, rank, budgets=[sequences.unavailable(pool)])
    hooks = hooks_of(declared, world.facts, pool)
    arguments = {
        **vars(update),
        "phases": {phase: declared.digest_of(Phase(phase), pool) for phase in update.phases},
        "hooks": {phase: hooks[phase] for phase in update.hooks},
        "put_back": list(world.changed_files.get(name, ())),
    }
    drains = Part.CONTAINERS in update.renders
    if drains or needs.unfinished is Work.SETTINGS:
        sequences.service(chain, name, Work.SETTINGS, deeds=[(Kind.APPLY_SETTINGS, arguments)] * bool(update))
        needs.unfinished = None if needs.unfinished is Work.SETTINGS else needs.unfinished
    else:
        disturbs = pool.is_control_plane and not set(RUNNING).isdisjoint(update.restarts)
        chain.add(
            Kind.APPLY_SETTINGS, sequences.subject(name), gate=Gate.DISTURB if disturbs else Gate.NONE, **arguments
        )
        if update.restarts:
            chain.add(Kind.AWAIT_HEALTHY, sequences.subject(name), work=str(Work.SETTINGS))
    if sequences.cluster.asks_for_serving_certificates(pool) and Part.KUBELET in update.renders:
        chain.add(Kind.APPROVE, sequences.subject(name), after_restart=True)
    restarts = f"{'restarts' if due.sure else 'may restart'} {', '.join(update.restarts) or 'nothing'}"
    words = ["an earlier run did not finish it"] * (due.begun or not update)
    words += ["in place", *["after a drain"] * drains, restarts] * bool(update)
    words += sequences.api_outage(etcd=Part.ETCD in update.restarts, server=Part.API_SERVER in update.restarts)
    fields: dict[str, Any] = {
        "rollout": Phase.KUBEADM in update.phases or due.begun or not update,
        "approval": "changes the issuer or keys of service accounts, which can void all their tokens"
        * due.concerns(Part.ISSUER),
    }
    changes = differences.of_settings(declared, world, world.nodes[name], pool, due)
    draft.add(Action.CONFIGURE, name, pool, "; ".join(words), chain.take(), changes, **fields)
    draft.end(chain, name)


def hook_warnings(sequences: Sequences, every: Sequence[Needs]) -> list[str]:
    behind = defaultdict[str, list[str]](list)
    for needs in every:
        node, update = sequences.world.nodes.get(needs.name), needs.settings.update
        if needs.pool.hooks and node and node.record and not (needs.join or needs.replacement):
            for phase in older_hooks(sequences.declared, sequences.world.facts, node.record, needs.pool):
                if phase not in update.hooks and (phase == Phase.KUBEADM or phase not in update.phases):
                    behind[phase].append(needs.name)
    return [
        f"{some(names)} did not run hooks.{phase} as it is now. With rerun: true it runs where we log in."
        for phase, names in behind.items()
    ]
