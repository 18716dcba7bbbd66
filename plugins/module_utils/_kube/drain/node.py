"""Drains nodes, or says what a drain would do."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._base.errors import MachinistError, Refused, TimedOut
from ..._base.progress import Progress
from ..._base.waiting import side_by_side
from ..client import Json, KubeClient
from ..cordon import cordon, is_cordoned, read_node, uncordon
from .eviction import PARALLEL_EVICTIONS, Budgets, Verdict, evict
from .loop import EvictionLoop, PodListing, list_pods
from .model import Blocker, DrainOptions, DrainResult, Fate, Pod, describe, is_dead, judge
from .volumes import wait_for_detach

DRY_RUN_SECONDS = 30
PARALLEL_NODES = 50

Disruptions = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Drains:
    """Both are by node. Each node has a result, as far as its drain got."""

    results: dict[str, DrainResult]
    errors: dict[str, MachinistError] = field(default_factory=dict)

    def only(self) -> DrainResult:
        """Raises the error of the one node, with the result so far as details."""
        (result,) = self.results.values()
        for error in self.errors.values():
            error.details.update(result.as_results(), changed=result.changed)
            raise error
        return result


def drain(
    client: KubeClient, node_name: str, options: DrainOptions, progress: Progress, *, purpose: str = "drain"
) -> DrainResult:
    """Raises Refused or TimedOut."""
    return drain_all(client, [read_node(client, node_name)], options, progress, purpose=purpose).only()


def preview(
    client: KubeClient, node_name: str, options: DrainOptions, listing: PodListing | None = None
) -> DrainResult:
    return preview_all(client, [read_node(client, node_name)], options, [listing] if listing else None).only()


def drain_all(
    client: KubeClient, nodes: Sequence[Json], options: DrainOptions, progress: Progress, *, purpose: str
) -> Drains:
    """All are cordoned before the first eviction, so that no pod moves twice. One that is refused stops them all.

    After a failure the cordon stays, so that another try goes on from there. This call's own cordon is lifted if
    `options.uncordon_on_failure` is set, or if the drain was refused before it evicted anything.
    """
    deadline, listings = time.monotonic() + options.timeout, _listings(client, nodes)
    if (refusal := _objections(nodes, listings, options)).errors:
        return refusal
    names, ours = [node["metadata"]["name"] for node in nodes], set[str]()
    results: dict[str, DrainResult] = {}
    errors: dict[str, MachinistError] = {}
    # More at once only cost the API server handshakes.
    share = max(2, PARALLEL_EVICTIONS // max(1, len(nodes)))

    def close(node: Json) -> None:
        if cordon(client, node["metadata"]["name"], purpose, node=node):
            ours.add(node["metadata"]["name"])

    def empty(index: int) -> None:
        name, loop = names[index], EvictionLoop(client, nodes[index], options, progress, deadline)
        progress.say(name, "cordoned, draining" if name in ours else "draining")
        blockers: list[Blocker] = []
        try:
            if not loop.run(listings[index], share):
                blockers.extend(loop.blockers())
                raise _unfinished(name, options, loop, blockers)
            if options.wait_for_volumes and not loop.node_dead:
                seconds = max(0, round(deadline - time.monotonic(), 1))
                wait_for_detach(client, name, [pod for pod, _ in loop.staying], timeout=seconds, progress=progress)
            progress.say(name, f"drained; pods evicted: {len(loop.evicted)}")
            lift = False
        except MachinistError as error:
            errors[name] = error
            lift = options.uncordon_on_failure or (isinstance(error, Refused) and not loop.evicted)
        lifted = name in ours and lift and _lift(client, name, purpose, progress)
        results[name] = DrainResult(
            changed=(name in ours and not lifted) or bool(loop.evicted),
            was_cordoned=name not in ours,
            cordoned=not lifted,
            node_dead=loop.node_dead,
            evicted=loop.evicted,
            terminating=loop.terminating,
            ignored={pod.key: reason for pod, reason in loop.staying},
            blocked=blockers,
        )

    try:
        side_by_side(close, nodes, limit=PARALLEL_NODES)
    except MachinistError:
        for name in ours:
            _lift(client, name, purpose, progress)
        raise
    side_by_side(empty, range(len(nodes)), limit=PARALLEL_NODES)
    return Drains({name: results[name] for name in names}, {name: errors[name] for name in names if name in errors})


def preview_all(
    client: KubeClient, nodes: Sequence[Json], options: DrainOptions, listings: Sequence[PodListing] | None = None
) -> Drains:
    """Changes nothing. `evicted` could go at once and `blocked` would have to wait. Refuses what a drain refuses."""
    listings = listings or _listings(client, nodes)
    if (refusal := _objections(nodes, listings, options)).errors:
        return refusal
    # A dry run uses up no disruption, so we keep the count that real evictions would.
    budgets, used = Budgets(client), Disruptions()
    pairs = zip(nodes, listings, strict=True)
    return Drains({n["metadata"]["name"]: _preview(client, n, pods, options, budgets, used) for n, pods in pairs})


def _listings(client: KubeClient, nodes: Sequence[Json]) -> list[PodListing]:
    return side_by_side(lambda node: list_pods(client, node["metadata"]["name"]), nodes, limit=PARALLEL_NODES)


def _preview(
    client: KubeClient, node: Json, listing: PodListing, options: DrainOptions, budgets: Budgets, used: Disruptions
) -> DrainResult:
    dead = is_dead(node)
    judged = [(pod, *judge(pod, options, node_dead=dead)) for pod in listing.pods]
    candidates = [pod for pod, fate, _ in judged if fate is Fate.EVICT]
    forecast = dict(_forecast(client, candidates, options, budgets, used))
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


def _forecast(
    client: KubeClient, pods: Sequence[Pod], options: DrainOptions, budgets: Budgets, used: Disruptions
) -> Iterator[tuple[str, Blocker | None]]:
    answers = side_by_side(
        lambda pod: evict(
            client,
            pod,
            grace_period=options.grace_period,
            timeout=DRY_RUN_SECONDS,
            dry_run=True,
            delete=options.disable_eviction,
        ),
        pods,
        limit=PARALLEL_EVICTIONS,
    )
    for pod, answer in zip(pods, answers, strict=True):
        blocker = None
        if answer.verdict in (Verdict.STALE, Verdict.NAMESPACE_ENDING):
            continue
        if answer.verdict is not Verdict.ACCEPTED:
            blocker = budgets.blocker(pod, answer)
        elif pod.ready and not (pod.finished or options.disable_eviction):
            for budget in budgets.covering(pod):
                name, allowed = budget["metadata"]["name"], budget.get("status", {}).get("disruptionsAllowed", 0)
                used[pod.namespace, name] += 1
                if used[pod.namespace, name] > allowed:
                    reason = f"must wait for replacements: the disruption budget {name} lets {allowed} go now"
                    blocker = Blocker(pod.key, reason, budgets=[name])
        yield pod.key, blocker


def _objections(nodes: Sequence[Json], listings: Sequence[PodListing], options: DrainOptions) -> Drains:
    """The nodes as they are, with an error for each that has a pod which may not be evicted."""
    drains = Drains({})
    for node, listing in zip(nodes, listings, strict=True):
        name, dead = node["metadata"]["name"], is_dead(node)
        judged = [(pod, *judge(pod, options, node_dead=dead)) for pod in listing.pods]
        blockers = [Blocker(pod.key, reason) for pod, fate, reason in judged if fate is Fate.REFUSED]
        ignored = {pod.key: reason for pod, fate, reason in judged if fate is Fate.STAYS}
        drains.results[name] = DrainResult(
            cordoned=is_cordoned(node), node_dead=dead, ignored=ignored, blocked=blockers
        )
        if blockers:
            drains.errors[name] = Refused(f"Will not drain {name}: {describe(blockers)}.")
    return drains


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
