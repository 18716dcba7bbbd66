"""Operations on whole nodes' ways to the API and to other pods."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from .._base.errors import LeaseLost, MachinistError, Refused, Stale, Unanswered, Unreachable
from .._base.waiting import NotYet, answers_by_name
from .._host.endpoint import front_script
from .._host.shell import Shell
from .._kube.nodes import list_nodes
from .._model.naming import some
from .._model.node import Activity, Node
from .._model.phases import Phase, Reason
from .._model.world import World
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler, Verdict
from .cluster import record_endpoints
from .records import with_conditions, write_cluster_record, write_record
from .visit import visit


def is_stale(context: RunContext, operation: Operation) -> Verdict:
    node = context.node(operation)
    if not (node and node.record):
        if "if_reachable" in operation.arguments:
            return Verdict.DONE
        raise Stale(f"Node {operation.machine} or its record is gone.")
    return Verdict.READY if _due(context, operation, node) else Verdict.DONE


def _due(context: RunContext, operation: Operation, node: Node) -> list[Phase]:
    stale = context.session.declared.stale_phases(node, context.pool(operation), context.control_planes())
    return [phase for phase in stale if phase in operation.arguments["phases"]]


def configure(context: RunContext, operation: Operation) -> None:
    """With `if_reachable` it is part of a repair, whose next operation judges a machine that does not answer."""
    node = context.node(operation)
    booting = operation.machine in context.boots or not context.found(operation).machine.ready
    try:
        if node:
            _apply(context, operation, node, _due(context, operation, node), patient=node.alive or booting)
    except (Unanswered, Unreachable):
        if "if_reachable" not in operation.arguments:
            raise


def _apply(context: RunContext, operation: Operation, node: Node, phases: Sequence[Phase], *, patient: bool) -> None:
    view = context.control_planes()
    with visit(context, operation, Reason.FAILED_UPDATE, patient=patient) as host:
        if not (node.record and host.probe.joined):
            return
        scripts = {
            Phase.ENDPOINT: lambda: host.scripts.endpoint(view.facts, view.api_addresses),
            Phase.NETWORK: lambda: host.scripts.network(view.facts),
        }
        if (
            Phase.ENDPOINT in phases
            and (front := view.facts.record.get("front"))
            and (why := _silence(host.shell, front))
        ):
            raise Refused(f"It keeps its way to the API, which does not answer it at {front}: {why}")
        endpoints = None
        try:
            for phase in phases:
                host.run(scripts[phase]())
            endpoints = view.api_addresses if Phase.ENDPOINT in phases else None
        finally:
            conditions = {str(phase): host.conditions[phase] for phase in phases if phase in host.conditions}
            write_record(context, host.found, with_conditions(node.record, conditions, endpoints))
    context.report(node.name, "Updated", f"Applied again: {', '.join(phases)}.")


def set_front(context: RunContext, operation: Operation) -> None:
    """From here on nodes are told to call the API there."""
    api, front = context.session.api, operation.arguments["host"]
    if front:
        api.ask(
            f"the API at {front}", lambda _: NotYet(why) if (why := _silence(api.control_plane.shell, front)) else True
        )
    write_cluster_record(context, {**context.control_planes().facts.record, "front": front})


def _silence(shell: Shell, front: str) -> str:
    """Why the API does not answer that machine there; empty if it does."""
    result = shell.run(front_script(front), timeout=300)
    return (result.errors.strip().splitlines() or ["no answer"])[-1] if result.status else ""


def map_endpoints(context: RunContext, operation: Operation) -> None:
    """Tells the `others` where the API is. Its machine, if it has one, is a control plane about to go."""
    view = context.control_planes()
    if not (view.facts.stable_name and view.api_addresses):
        return

    def tell(name: str) -> MachinistError | None:
        own = dataclasses.replace(operation, machine=name, pool=context.machines[name].spec.pool.name, uid="")
        try:
            _apply(context, own, due[name], [Phase.ENDPOINT], patient=due[name].alive)
        except LeaseLost:
            raise
        except MachinistError as error:
            return error
        return None

    behind, allowed = _behind(context, view), set(operation.others)
    due = {node.name: node for node in behind if node.name in allowed and node.name in context.machines}
    errors = answers_by_name(tell, due, limit=context.cluster.limits.parallel)
    left = [node for node in behind if node.alive and errors.get(node.name, True)]
    if not left:
        record_endpoints(context, view.api_addresses)
    if operation.machine:
        _require_none_stranded(context, operation.machine, view)
    elif failed := [node.name for node in left if node.name in errors]:
        raise MachinistError(f"{some(failed)} did not learn the API's addresses: {errors[failed[0]]}")


def _workers(context: RunContext) -> list[Node]:
    name = context.cluster.name
    nodes = context.session.api.ask("the Nodes", lambda client: list(list_nodes(client, name)))
    return [n for n in nodes if n.pool and n.complete and not n.is_control_plane and n.activity != Activity.REMOVING]


def _behind(context: RunContext, view: World) -> list[Node]:
    declared = context.session.declared
    return [
        node
        for node in _workers(context)
        if (found := context.machines.get(node.name)) and found.machine.confirmed and not found.has_outlived(node)
        if (node.alive or not found.is_down) and Phase.ENDPOINT in declared.stale_phases(node, found.spec.pool, view)
    ]


def _require_none_stranded(context: RunContext, leaving: str, view: World) -> None:
    stranded = [
        node.name
        for node in _workers(context)
        if node.record and node.record.endpoints and node.alive and node.name in context.machines
        if not set(node.record.endpoints) & set(view.api_addresses)
    ]
    if stranded:
        hint = "Make them reachable over SSH, or replace them; an api_endpoint or kube_vip avoids this."
        raise Refused(f"{some(stranded)} know the API only at {leaving}.", hint=hint)


HANDLERS = {
    Kind.CONFIGURE: Handler(check=is_stale, act=configure),
    Kind.SET_FRONT: Handler(act=set_front),
    Kind.MAP_ENDPOINTS: Handler(act=map_endpoints),
}
