"""node_drain: nodes of any cluster are drained, cordoned or uncordoned."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError
from .._base.waiting import side_by_side
from .._kube.client import Json, KubeClient
from .._kube.cordon import cordon, cordon_purpose, is_cordoned, node_path, read_node, uncordon
from .._kube.drain.model import DrainOptions, DrainResult, describe, is_dead
from .._kube.drain.node import PARALLEL_NODES, Drains, drain_all, preview_all
from .._kube.drain.selector import Selector, parse_selector
from .._kube.nodes import NODES
from .._model.naming import some
from .._model.spec import MAX_MACHINES
from .._model.values import Duration
from .any_cluster import Connect, api_of

PURPOSE = "drain"
FAILURES_SHOWN = 5


def node_drain(call: ModuleCall, connect: Connect) -> ModuleResult:
    params, options = call.params, _options(call.params)
    wanted = _wanted(params)
    with api_of(call, connect) as (client, server):
        nodes = _read(client, wanted)
        if params["state"] != "drained":
            switched = side_by_side(lambda node: _switch(call, client, node), nodes, limit=PARALLEL_NODES)
            drains = Drains({node["metadata"]["name"]: result for node, result in zip(nodes, switched, strict=True)})
        elif call.check_mode:
            drains = preview_all(client, nodes, options)
        else:
            drains = drain_all(client, nodes, options, call.progress, purpose=PURPOSE)
    results, whole = drains.results, DrainResult.together(list(drains.results.values()))
    each = [{"name": name, **result.as_results()} for name, result in results.items()]
    returned = {**whole.as_results(), "nodes": each, "server": server}
    if errors := drains.errors:
        more = [f"Also not drained: {some(list(errors)[FAILURES_SHOWN:])}."] * (len(errors) > FAILURES_SHOWN)
        lines = [*map(str, list(errors.values())[:FAILURES_SHOWN]), *more]
        raise MachinistError("\n".join(lines), details={**returned, "changed": whole.changed})
    warnings = ["node_selector matches no node."] * (isinstance(wanted, Selector) and not nodes)
    for name, result in results.items():
        if result.blocked:
            warnings.append(f"A drain of {name} would have to wait: {describe(result.blocked)}.")
        if result.terminating:
            warnings.append(f"{name} has stopped reporting, so the pods listed in 'terminating' may still be running.")
    return ModuleResult(whole.changed, returned, _diff(results, alone=params["name"] is not None), warnings)


def _options(params: Mapping[str, Any]) -> DrainOptions:
    given = {field.name: params[field.name] for field in fields(DrainOptions) if field.name in params}
    grace = given["grace_period"]
    given["timeout"] = _seconds(given["timeout"], "timeout", float)
    given["grace_period"] = None if grace is None else _seconds(grace, "grace_period", int)
    return DrainOptions(**given)


def _seconds(value: Any, field: str, kind: type[float]) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return kind(value)
    return Duration().parse(value, field)


def _wanted(params: Mapping[str, Any]) -> Selector | list[str]:
    given = [key for key in ("name", "names", "node_selector") if params[key] is not None]
    if len(given) != 1:
        raise InvalidInput(given[1] if given else "name", "give exactly one of name, names and node_selector.")
    if given == ["node_selector"]:
        selector = parse_selector(params["node_selector"], "node_selector")
        if not selector.requirements:
            raise InvalidInput("node_selector", "is empty.", hint="To mean every node, write kubernetes.io/hostname.")
        return selector
    names = list(dict.fromkeys([params["name"]] if given == ["name"] else params["names"]))
    if len(names) > MAX_MACHINES:
        raise InvalidInput("names", f"has {len(names)} names; the limit is {MAX_MACHINES}.")
    for name in names:
        node_path(name)
    return names


def _read(client: KubeClient, wanted: Selector | Sequence[str]) -> list[Json]:
    if isinstance(wanted, Selector):
        return [node for node in client.list(NODES) if wanted.matches(node["metadata"].get("labels") or {})]
    return side_by_side(lambda name: read_node(client, name), wanted, limit=PARALLEL_NODES)


def _switch(call: ModuleCall, client: KubeClient, node: Json) -> DrainResult:
    name, was_cordoned, only_ours = node["metadata"]["name"], is_cordoned(node), call.params["keep_foreign_cordon"]
    if call.params["state"] == "cordoned":
        changed = not was_cordoned if call.check_mode else cordon(client, name, PURPOSE, node=node)
        return DrainResult(changed, was_cordoned=not changed, cordoned=True, node_dead=is_dead(node))
    changed = was_cordoned and (not only_ours or cordon_purpose(node) == PURPOSE)
    if changed and not call.check_mode:
        changed = uncordon(client, name, only_ours=only_ours, purpose=PURPOSE)
    return DrainResult(changed, was_cordoned, cordoned=was_cordoned and not changed, node_dead=is_dead(node))


def _diff(results: Mapping[str, DrainResult], *, alone: bool) -> dict[str, Any] | None:
    """By node, unless the task is about one `alone`."""
    before, after = {}, {}
    for name, result in ((name, result) for name, result in results.items() if result.changed):
        staying = [*(blocker.pod for blocker in result.blocked), *result.ignored]
        before[name] = {"cordoned": result.was_cordoned, "pods": sorted([*result.evicted, *staying])}
        after[name] = {"cordoned": result.cordoned, "pods": sorted(staying)}
    sides = {"before": before, "after": after}
    return {side: next(iter(nodes.values())) if alone else nodes for side, nodes in sides.items()} if before else None
