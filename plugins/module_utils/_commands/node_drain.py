"""What node_drain does: drain, cordon or uncordon one node of any cluster."""

from __future__ import annotations

from dataclasses import replace

from .._call import ModuleResult
from .._kube.client import KubeClient
from .._kube.cordon import cordon, cordon_purpose, is_cordoned, read_node, uncordon
from .._kube.drain.model import DrainOptions, DrainResult, describe, is_dead
from .._kube.drain.node import drain, preview
from .._progress import Progress

PURPOSE = "drain"


def ensure_drained(
    client: KubeClient, name: str, options: DrainOptions, progress: Progress, *, check_mode: bool
) -> ModuleResult:
    result = preview(client, name, options) if check_mode else drain(client, name, options, progress, purpose=PURPOSE)
    warnings = []
    if result.blocked:
        warnings.append(f"A drain of {name} would have to wait: {describe(result.blocked)}.")
    if result.terminating:
        warnings.append(f"{name} has stopped reporting, so the pods listed in 'terminating' may still be running.")
    return replace(_outcome(result), warnings=warnings)


def ensure_cordoned(client: KubeClient, name: str, *, check_mode: bool) -> ModuleResult:
    node = read_node(client, name)
    changed = not is_cordoned(node) if check_mode else cordon(client, name, PURPOSE, node=node)
    return _outcome(DrainResult(changed, was_cordoned=not changed, cordoned=True, node_dead=is_dead(node)))


def ensure_uncordoned(client: KubeClient, name: str, *, keep_foreign: bool, check_mode: bool) -> ModuleResult:
    node = read_node(client, name)
    was_cordoned = is_cordoned(node)
    changed = was_cordoned and (not keep_foreign or cordon_purpose(node) == PURPOSE)
    if changed and not check_mode:
        changed = uncordon(client, name, only_ours=keep_foreign, purpose=PURPOSE)
    return _outcome(DrainResult(changed, was_cordoned, cordoned=was_cordoned and not changed, node_dead=is_dead(node)))


def _outcome(result: DrainResult) -> ModuleResult:
    waiting = [blocker.pod for blocker in result.blocked]
    diff = {
        "before": {"cordoned": result.was_cordoned, "pods": sorted([*result.evicted, *waiting, *result.ignored])},
        "after": {"cordoned": result.cordoned, "pods": sorted([*waiting, *result.ignored])},
    }
    return ModuleResult(result.changed, result.as_results(), diff if result.changed else None)
