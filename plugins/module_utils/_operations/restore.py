"""Operations of a restore that act on control planes, while there is no API."""

from __future__ import annotations

from .._base.errors import Refused, Stale
from .._base.waiting import NotYet
from .._host import restore as scripts
from .._host.holding import read_files
from .._host.shell import ScriptFailed, output_of
from .._model.machine import State
from .._model.naming import some
from .._model.phases import Phase, Reason
from .._model.restoration import SURVIVOR, Begun
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler, Verdict
from .joining import await_api
from .phase_scripts import once
from .visit import visit


def send_snapshot(context: RunContext, operation: Operation) -> None:
    session, begun = context.session, _begun(operation)
    archive = session.backups.open(operation.arguments["archive"])
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        endpoint = context.planned.facts.endpoint
        if not (context.planned.facts.stable_name or context.cluster.front):
            given = session.fleet.backend(host.pool).ensure_api_endpoint()
            if given not in ("", endpoint):
                raise Refused(f"The archive's nodes call the API at {endpoint}, and the backend now has it at {given}.")
        if output_of(host.shell, scripts.has_snapshot_script(begun)).strip():
            return
        session.begin(host.name, "sending the snapshot")
        script, timeout = (
            scripts.receive_script(begun, archive.contents.size),
            session.fleet.timeout("phase", host.pool),
        )
        with session.progress.reminding(host.name, "the snapshot is still being sent"):
            result = host.shell.feed(script, archive.snapshot(), timeout=timeout)
        if result.status:
            raise ScriptFailed(script.name, result)


def fence(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        patience, before = context.session.fleet.timeout("ready", host.pool), operation.arguments["before"]
        host.run(once(scripts.fence_script(context.cluster, host.name, _begun(operation), before, patience)))
    context.session.api.expect_restore()


def set_aside(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(once(scripts.set_aside_script(context.cluster, host.name, _begun(operation))))


def no_old_member_runs(context: RunContext, operation: Operation) -> Verdict | NotYet:
    """Those that were not stopped over SSH must be off, and none may have come since the plan was made."""
    listed = context.session.fleet.list_machines().machines
    servers = {
        name: found for name, found in listed.items() if found.spec.pool.is_control_plane and not found.spec.host
    }
    if new := sorted(servers.keys() - {*operation.arguments["known"], *(key[-1] for key in context.planned.strangers)}):
        raise Stale(f"The control plane {some(new)} has come since the plan was made.")
    running = [
        name
        for name in operation.arguments["off"]
        if name in servers and not (servers[name].machine.terminal or servers[name].machine.state is State.STOPPED)
    ]
    return NotYet(f"{some(running)} is not off") if running else Verdict.READY


def until_off(context: RunContext, operation: Operation) -> tuple[str, float]:
    return "the old control planes' end", context.session.fleet.timeout("delete", context.pool(operation))


def restore(context: RunContext, operation: Operation) -> None:
    session, facts, begun = context.session, context.planned.facts, _begun(operation)
    with visit(context, operation, Reason.FAILED_INIT) as host:
        if begun.source == SURVIVOR:
            files = read_files(host.shell, context.cluster, host.name, set_aside=True)
        else:
            files = dict(session.backups.with_snapshot(begun.snapshot).files)
        if Phase.ENDPOINT in session.declared.phases(host.pool, facts):
            host.run(host.scripts.endpoint(facts, [host.address]))
        version, interface = host.scripts.kubeadm_version(facts), host.probe.addresses[host.address]
        host.run(host.scripts.job(scripts.seed_script(host.inputs(), version, facts.endpoint, interface, begun, files)))
    with host.phase("cluster"):
        await_api(host)


def unfence(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(once(scripts.end_script(_begun(operation), operation.arguments["fenced"])))


def _begun(operation: Operation) -> Begun:
    return Begun.decode(operation.arguments["restore"])


HANDLERS = {
    Kind.SEND_SNAPSHOT: Handler(act=send_snapshot),
    Kind.FENCE: Handler(act=fence, owns=True),
    Kind.SET_ASIDE: Handler(act=set_aside, owns=True),
    Kind.RESTORE: Handler(check=no_old_member_runs, waits=until_off, act=restore),
    Kind.UNFENCE: Handler(act=unfence),
}
