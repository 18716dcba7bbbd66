"""Drains a node, or says what a drain would do."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._errors import MachinistError, Refused, TimedOut
from ..._progress import Progress
from ..._waiting import side_by_side
from ..client import Json, KubeClient
from ..cordon import cordon, is_cordoned, read_node, uncordon
from .eviction import PARALLEL_EVICTIONS, Budgets, Verdict, evict
from .loop import EvictionLoop, PodListing, list_pods
from .model import Blocker, DrainOptions, DrainResult, Fate, Pod, describe, is_dead, judge
from .volumes import wait_for_detach

DRY_RUN_SECONDS = 30


def drain(
    client: KubeClient, node_name: str, options: DrainOptions, progress: Progress, *, purpose: str = "drain"
) -> DrainResult:
    """Raises Refused or TimedOut, with the result so far as details.

    After a failure the cordon stays, so that another try goes on from there. This call's own cordon is lifted if
    `options.uncordon_on_failure` is set, or if the drain was refused before it evicted anything.
    """
    deadline = time.monotonic() + options.timeout
    node = read_node(client, node_name)
    listing = list_pods(client, node_name)
    _refuse_objections(node, listing, options)
    cordoned_now = cordon(client, node_name, purpose, node=node)
    progress.say(node_name, "cordoned, draining" if cordoned_now else "draining")
    loop = EvictionLoop(client, node, options, progress, deadline)
    blockers: list[Blocker] = []

    def result() -> DrainResult:
        return DrainResult(
            changed=cordoned_now or bool(loop.evicted),
            was_cordoned=not cordoned_now,
            node_dead=loop.node_dead,
            evicted=loop.evicted,
            terminating=loop.terminating,
            ignored={pod.key: reason for pod, reason in loop.staying},
            blocked=blockers,
        )

    try:
        if not loop.run(listing):
            blockers.extend(loop.blockers())
            raise _unfinished(node_name, options, loop, blockers)
        if options.wait_for_volumes and not loop.node_dead:
            seconds = max(0, round(deadline - time.monotonic(), 1))
            wait_for_detach(client, node_name, [pod for pod, _ in loop.staying], timeout=seconds, progress=progress)
    except MachinistError as error:
        outcome = result()
        lift = options.uncordon_on_failure or (isinstance(error, Refused) and not outcome.evicted)
        if cordoned_now and lift and _lift(client, node_name, purpose, progress):
            outcome = replace(outcome, cordoned=False, changed=bool(outcome.evicted))
        error.details.update(outcome.as_results(), changed=outcome.changed)
        raise
    progress.say(node_name, f"drained; pods evicted: {len(loop.evicted)}")
    return result()


def preview(
    client: KubeClient, node_name: str, options: DrainOptions, listing: PodListing | None = None
) -> DrainResult:
    """Changes nothing. `evicted` could go at once and `blocked` would have to wait. Refuses what `drain` refuses."""
    node = read_node(client, node_name)
    listing = listing or list_pods(client, node_name)
    _refuse_objections(node, listing, options)
    dead = is_dead(node)
    judged = [(pod, *judge(pod, options, node_dead=dead)) for pod in listing.pods]
    candidates = [pod for pod, fate, _ in judged if fate is Fate.EVICT]
    forecast = dict(_forecast(client, candidates, options))
    evicted = [pod for pod, blocker in forecast.items() if blocker is None]
    blocked = [blocker for blocker in forecast.values() if blocker]
    for pod, fate, reason in judged:
        if fate is Fate.COMPLETES:
            blocked.append(Blocker(pod.key, reason))
        elif fate is Fate.TERMINATES and pod.finalizers and not dead:
            blocked.append(Blocker(pod.key, reason, finalizers=pod.finalizers))
    terminating = [pod.key for pod, fate, _ in judged if fate is Fate.TERMINATES]
    return DrainResult(
        changed=not is_cordoned(node) or bool(candidates),
        was_cordoned=is_cordoned(node),
        node_dead=dead,
        evicted=evicted,
        terminating=sorted(evicted + terminating) if dead else [],
        ignored={pod.key: reason for pod, fate, reason in judged if fate is Fate.STAYS},
        blocked=blocked,
    )


def _forecast(client: KubeClient, pods: Sequence[Pod], options: DrainOptions) -> Iterator[tuple[str, Blocker | None]]:
    answers = side_by_side(
        lambda pod: evict(client, pod, grace_period=options.grace_period, timeout=DRY_RUN_SECONDS, dry_run=True),
        pods,
        limit=PARALLEL_EVICTIONS,
    )
    budgets = Budgets(client)
    # A dry run uses up no disruption, so we keep the count that real evictions would.
    used: Counter[tuple[str, str]] = Counter()
    for pod, answer in zip(pods, answers, strict=True):
        blocker = None
        if answer.verdict in (Verdict.STALE, Verdict.NAMESPACE_ENDING):
            continue
        if answer.verdict is not Verdict.ACCEPTED:
            blocker = budgets.blocker(pod, answer)
        elif pod.ready and not pod.finished:
            for budget in budgets.covering(pod):
                name, allowed = budget["metadata"]["name"], budget.get("status", {}).get("disruptionsAllowed", 0)
                used[pod.namespace, name] += 1
                if used[pod.namespace, name] > allowed:
                    reason = f"must wait for replacements: the disruption budget {name} lets {allowed} go now"
                    blocker = Blocker(pod.key, reason, budgets=[name])
        yield pod.key, blocker


def _refuse_objections(node: Json, listing: PodListing, options: DrainOptions) -> None:
    judged = [(pod, *judge(pod, options, node_dead=is_dead(node))) for pod in listing.pods]
    blockers = [Blocker(pod.key, reason) for pod, fate, reason in judged if fate is Fate.REFUSED]
    if blockers:
        ignored = {pod.key: reason for pod, fate, reason in judged if fate is Fate.STAYS}
        result = DrainResult(cordoned=is_cordoned(node), node_dead=is_dead(node), ignored=ignored, blocked=blockers)
        raise Refused(
            f"Will not drain {node['metadata']['name']}: {describe(blockers)}.",
            details=result.as_results(),
        )


def _unfinished(name: str, options: DrainOptions, loop: EvictionLoop, blockers: Sequence[Blocker]) -> MachinistError:
    if loop.refused:
        return Refused(f"Cannot finish draining {name}: {describe(blockers)}.")
    causes = describe(blockers) or "could not confirm that it is empty"
    return TimedOut(f"Waited {options.timeout:g} s for {name} to drain: {causes}.", hint=loop.trouble)


def _lift(client: KubeClient, name: str, purpose: str, progress: Progress) -> bool:
    """A failure here must not hide the one that led to it."""
    try:
        return uncordon(client, name, only_ours=True, purpose=purpose)
    except MachinistError as error:
        progress.say(name, f"stays cordoned: {error}")
        return False
