"""Operations that judge a machine: is it still unhealthy, and has it come back?"""

from __future__ import annotations

import dataclasses

from .._base.errors import MachinistError
from .._base.waiting import NotYet
from .._host.api_servers import ready_api_servers
from .._model.health import at_once, diagnose, node_trouble
from .._model.journal import KEEPS_DISK, Work
from .._model.machine import State
from .._model.node import Node
from .._model.world import ApiState, FoundMachine, World
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.gates import member_of
from .._run.handler import Handler, Verdict
from . import joining
from .awaiting import is_ready
from .bootstrap.methods import method_of


def is_still_unhealthy(context: RunContext, operation: Operation) -> Verdict:
    """A machine that has recovered in the meantime is left alone."""
    session, name = context.session, operation.machine
    found = session.fleet.refresh(context.found(operation))
    if found is None:
        return Verdict.DONE
    found, has_api = context.recognise(operation, found), context.planned.api is ApiState.UP
    node = context.node(operation) if has_api else None
    if operation.arguments.get("only_blank") and not (node and found.has_outlived(node)):
        raise MachinistError(f"{name} has not come back healthy, and has kept its disk.", hint="Run remediate.")
    world = World(
        api=context.planned.api,
        machines={name: found},
        nodes={name: node} if node else {},
        members=fresh.members(session) if has_api and found.spec.pool.is_control_plane else None,
        now=session.api.client.now() if has_api else context.planned.now,
    )
    return Verdict.DONE if diagnose(found, at_once(context.cluster.health), world) else Verdict.NEEDLESS


def is_healthy(context: RunContext, operation: Operation) -> Verdict | NotYet:
    """READY means that it is up with a blank disk, and must join again."""
    session, name = context.session, operation.machine
    found = context.recognise(operation, session.fleet.require_viable(context.found(operation)))
    moving = operation.arguments["work"] == Work.EVACUATE and found.machine.evacuating
    if moving or not fresh.is_in_state(session, found, State.RUNNING):
        return NotYet(found.machine.reason or f"it is {'still on its host' if moving else found.machine.state}")
    if not (found.spec.pool.makes_nodes and session.api.is_open):
        return Verdict.DONE
    node = context.node(operation)
    if node is None or not node.complete or found.has_outlived(node):
        return Verdict.READY
    boot, trouble = context.boots.get(name), _trouble(context, operation, node)
    # After a restart the Node shows the old boot, as Ready, until its kubelet has reported again.
    if boot and boot == node.boot_id:
        trouble = trouble or "its Node still shows the boot before"
    if method_of(found.spec.pool).logs_in and (trouble or (boot is None and node.boot_id)):
        seen = session.logins.glance(found, node)
        if seen and not (seen.joined or seen.busy):
            return Verdict.READY
        if boot is None and not (seen and seen.boot_id == node.boot_id):
            trouble = trouble or ("its Node shows an earlier boot" if seen else "it does not let us in")
    trouble = trouble or _control_plane_trouble(context, operation, found)
    return NotYet(trouble) if trouble else Verdict.DONE


def _trouble(context: RunContext, operation: Operation, node: Node) -> str:
    before = context.planned.nodes.get(node.name)
    if operation.arguments.get("repair"):
        return node.readiness.message if not node.alive else node_trouble(node, at_once(context.cluster.health), 0)
    return (
        ""
        if (is_ready(context, node) if before and before.ready else node.alive)
        else node.readiness.message or "not Ready"
    )


def _control_plane_trouble(context: RunContext, operation: Operation, found: FoundMachine) -> str:
    if not found.spec.pool.is_control_plane:
        return ""
    members = fresh.members(context.session)
    member = member_of(context, operation, members)
    if not (member and member.serves):
        return "its etcd member does not serve"
    # Where it is the only one, its API server has just answered.
    ready = not members[1:] or ready_api_servers(context.session.api.control_plane.shell, [member.address])
    return "" if ready else "its API server is not ready"


def until_healthy(context: RunContext, operation: Operation) -> tuple[str, float]:
    fleet, pool, name = context.session.fleet, context.pool(operation), operation.machine
    boots = (
        name in context.boots
        or not context.found(operation).machine.ready
        or operation.arguments["work"] == Work.EVACUATE
    )
    return "the recovery", fleet.timeout("ready", pool) + fleet.timeout("boot", pool) * boots


def join_again(context: RunContext, operation: Operation) -> None:
    if operation.arguments["work"] in KEEPS_DISK:
        raise MachinistError(f"{operation.machine} is no longer a whole node.", hint="Run provision again.")
    if not method_of(context.pool(operation)).logs_in:
        raise MachinistError(f"{operation.machine} joins only from its first user data.")
    operation = dataclasses.replace(operation, node_uid=None)
    for part in (joining.prepare, joining.join, joining.finish):
        part(context, operation)
        if context.is_control_plane(operation):
            context.outdate_control_planes()


HANDLERS = {
    Kind.RECHECK: Handler(check=is_still_unhealthy),
    Kind.AWAIT_HEALTHY: Handler(check=is_healthy, waits=until_healthy, act=join_again),
}
