"""Operations on a machine, through its backend."""

from __future__ import annotations

import dataclasses

from .._backends.base import NewMachine
from .._base.errors import Stale
from .._base.waiting import NotYet, wait_for
from .._model.digest import authority_of
from .._model.machine import Marks, Power, State
from .._model.naming import some
from .._model.phases import Reason
from .._model.spec import MachineSpec
from .._observe import fresh
from .._plan.operation import Kind, Lock, Operation
from .._run.context import RunContext
from .._run.gates import owned
from .._run.handler import Handler, Verdict
from .bootstrap.methods import method_of
from .first_boot import login_keys, user_data
from .records import note_hosts
from .visit import visit


def preflight(context: RunContext, operation: Operation) -> None:
    """Once for each pool that is to get a machine, before the run's first change."""
    spec = context.spec(operation)
    if spec.pool.name not in context.login_keys:
        context.session.fleet.backend(spec.pool).preflight(spec)
        context.login_keys[spec.pool.name] = login_keys(context.session, spec.pool)


def create(context: RunContext, operation: Operation) -> None:
    """Its check is the backend's own: that refuses a stranger's name, and never makes a second machine."""
    session, spec = context.session, context.spec(operation)
    pool, fleet, keys = spec.pool, session.fleet, context.login_keys[spec.pool.name]
    backend, phases = fleet.backend(pool), method_of(pool).first_boot(context, spec)
    authority = authority_of(context.planned.facts.ca) if session.cluster.join and pool.makes_nodes else ""
    marks = Marks(session.cluster.name, pool.name, pool.role, fleet.built(spec), session.run_id, authority)
    session.begin(spec.name, "claiming" if spec.host else "creating")
    backend.create(NewMachine(spec, marks, user_data(spec, spec.ssh.user or backend.default_user, keys, phases), keys))
    context.expect_new_uid(spec.name)
    _meet(context, operation, spec, marks)


def _meet(context: RunContext, operation: Operation, spec: MachineSpec, marks: Marks) -> None:
    """A given host is read at once. Any other machine is read when it is first needed."""
    made = context.session.fleet.unread(spec)
    machine = dataclasses.replace(made.machine, marks=marks, confirmed=True, state=State.STARTING)
    context.machines[spec.name] = dataclasses.replace(made, machine=machine)
    if spec.host and (claimed := owned(context, operation)) and operation.lock is Lock.LEASE:
        note_hosts(context, [claimed])


def is_running(context: RunContext, operation: Operation) -> Verdict | NotYet:
    found = context.recognise(operation, context.session.fleet.require_viable(context.found(operation)))
    if fresh.is_in_state(context.session, found, State.RUNNING):
        return Verdict.DONE
    return NotYet(found.machine.reason or f"it is {found.machine.state}")


def until_running(context: RunContext, operation: Operation) -> tuple[str, float]:
    return "the start", context.session.fleet.timeout("boot", context.pool(operation))


def power(context: RunContext, operation: Operation) -> None:
    found, wanted = context.found(operation), Power(operation.arguments["power"])
    state = found.machine.state
    if wanted is Power.RESTART and state is State.STOPPED:
        wanted = Power.ON
    if wanted is Power.ON and state in (State.RUNNING, State.STARTING):
        return
    boot = _boot_id(context, operation)
    context.session.begin(found.name, "restarting" if wanted is Power.RESTART else f"switching {wanted}")
    context.session.fleet.backend(found.spec.pool).power(found.spec, found.machine, wanted)
    _restarted(context, operation, boot)


def resize(context: RunContext, operation: Operation) -> None:
    found, boot = context.found(operation), _boot_id(context, operation)
    context.session.begin(found.name, f"changing {', '.join(operation.arguments['changes'])}")
    if context.session.fleet.backend(found.spec.pool).update(found.spec, found.machine):
        _restarted(context, operation, boot)


def evacuate(context: RunContext, operation: Operation) -> None:
    found, boot = context.found(operation), _boot_id(context, operation)
    if found.machine.evacuating:
        context.session.begin(found.name, "leaving its host")
        context.session.fleet.backend(found.spec.pool).evacuate(found.spec, found.machine)
        _restarted(context, operation, boot)


def _boot_id(context: RunContext, operation: Operation) -> str:
    node = context.node(operation) if context.session.lease.held and operation.node_uid else None
    return node.boot_id if node else ""


def _restarted(context: RunContext, operation: Operation, boot: str) -> None:
    context.boots[operation.machine] = boot
    if not context.found(operation).spec.host:
        context.expect_new_uid(operation.machine)


def may_be_destroyed(context: RunContext, operation: Operation) -> Verdict:
    found = owned(context, operation)
    if found is None:
        return Verdict.DONE
    if operation.node_uid is not None and operation.lock is Lock.LEASE:
        node = context.node(operation)
        if node and node.alive and "undrained" in operation.arguments:
            raise Stale(f"{found.name} has become a live member of the cluster.")
        # A pod that left another node may have made its volume here.
        if claims := sorted({*context.volumes(found.name)} - {*operation.arguments.get("volumes", ())}):
            raise Stale(f"{found.name} has got the local volumes of {some(claims)} since the plan was made.")
    return Verdict.READY


def destroy(context: RunContext, operation: Operation) -> None:
    session, found = context.session, context.found(operation)
    pool, node = found.spec.pool, context.planned.nodes.get(found.name)
    backend, method = session.fleet.backend(pool), method_of(pool)
    if method.has_shutdown and found.machine.ready and (node is None or node.alive or found.spec.host):
        with visit(context, operation, Reason.FAILED_DELETE) as host:
            method.shut_down(host, node.version if node else None)
    session.begin(found.name, "resetting" if found.spec.host else "deleting")
    backend.delete(found.spec, found.machine)

    def gone() -> bool | NotYet:
        machine = backend.find(found.name)
        return NotYet(f"it is {machine.state}") if machine and (machine.marks or not machine.confirmed) else True

    timeout = session.fleet.timeout("delete", pool)
    wait_for(gone, subject=found.name, what="the deletion", timeout=timeout, progress=session.progress)
    del context.machines[found.name]


def _backend_is_empty(context: RunContext, operation: Operation) -> Verdict:
    place = (operation.arguments["backend"], operation.arguments["location"])
    in_use = any(found.place == place for name, found in context.machines.items() if name in context.planned.machines)
    return Verdict.DONE if in_use and not operation.arguments.get("anyway") else Verdict.READY


def clean_up(context: RunContext, operation: Operation) -> None:
    backend = context.session.fleet.backend_at((operation.arguments["backend"], operation.arguments["location"]))
    if things := backend.leftovers():
        context.session.begin(context.cluster.name, f"removing {', '.join(things)}")
        backend.clean_up()


HANDLERS = {
    Kind.CREATE: Handler(preflight=preflight, act=create),
    Kind.AWAIT_RUNNING: Handler(check=is_running, waits=until_running),
    Kind.POWER: Handler(act=power, owns=True),
    Kind.RESIZE: Handler(act=resize, owns=True),
    Kind.EVACUATE: Handler(act=evacuate, owns=True),
    Kind.DESTROY: Handler(check=may_be_destroyed, act=destroy),
    Kind.CLEAN_UP: Handler(check=_backend_is_empty, act=clean_up),
}
