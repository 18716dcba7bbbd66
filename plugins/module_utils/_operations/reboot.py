"""Operations of a rolling restart."""

from __future__ import annotations

import contextlib

from .._base.errors import TimedOut
from .._base.waiting import NotYet, wait_for
from .._host.reboot import reboot_script, update_script, why_reboot
from .._model.journal import MACHINE, Reboots
from .._model.machine import Power
from .._model.phases import Reason
from .._model.world import FoundMachine
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.gates import require_owned
from .._run.handler import Handler
from .awaiting import await_node
from .visit import visit


def note(context: RunContext, operation: Operation) -> None:
    """Without arguments, that it is over."""
    since = context.session.api.client.now()
    context.journal.note_reboots(Reboots(**operation.arguments, since=since) if operation.arguments else None)


def update_system(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(host.scripts.job(update_script(), (context.session.run_id, host.probe.boot_id)))


def reboot(context: RunContext, operation: Operation) -> None:
    """It ends the boot that the plan names, and so never a second one."""
    found, boot = require_owned(context, operation), operation.arguments["boot"]
    if found.spec.pool.logs_in:
        _from_inside(context, operation, found, boot)
    else:
        _by_its_backend(context, found, boot)
    context.journal.note_rebooted(found.name, context.session.api.client.now())


def _from_inside(context: RunContext, operation: Operation, found: FoundMachine, boot: str) -> None:
    session = context.session
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        if host.probe.boot_id == boot:
            if operation.arguments["if_required"] and not why_reboot(host.shell):
                session.progress.say(found.name, "needs no restart")
                return
            host.run(reboot_script(boot))
    context.boots[found.name] = boot

    # Its sshd turns us away while it shuts down, which no later wait would forgive.
    def has_restarted() -> bool | NotYet:
        seen = session.logins.glance(session.fleet.refresh(found) or found, context.planned.nodes.get(found.name))
        return bool(seen and seen.boot_id != boot) or NotYet("it has not gone down" if seen else "it does not answer")

    timeout = session.fleet.timeout("delete", found.spec.pool) + session.fleet.timeout("boot", found.spec.pool)
    wait_for(has_restarted, subject=found.name, what="the restart", timeout=timeout, progress=session.progress)


def _by_its_backend(context: RunContext, found: FoundMachine, boot: str) -> None:
    """Only its Node can tell whether an earlier run's call arrived, so that gets the time of a boot."""
    fleet, entry = context.session.fleet, context.journal.entry(MACHINE, found.name)
    context.boots[found.name] = boot
    if entry and entry.tries:
        with contextlib.suppress(TimedOut):
            timeout = fleet.timeout("boot", found.spec.pool)
            await_node(context, found, "an earlier run's restart", lambda node: node.boot_id != boot, timeout=timeout)
            return
    context.journal.amend(MACHINE, found.name, tries=1)
    context.session.begin(found.name, "restarting")
    fleet.backend(found.spec.pool).power(found.spec, found.machine, Power.RESTART)
    context.expect_new_uid(found.name)


HANDLERS = {
    Kind.NOTE_REBOOTS: Handler(act=note),
    Kind.UPDATE_SYSTEM: Handler(act=update_system),
    Kind.REBOOT: Handler(act=reboot),
}
