"""Having kubeadm judge a pool's configuration before a node is given up for it."""

from __future__ import annotations

import contextlib

from .._base.errors import InvalidInput, Unreachable
from .._host.kubeadm import validation_script
from .._host.kubeadm_config import NodeInputs
from .._host.shell import Result, ScriptFailed
from .._model.spec import Bootstrap
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler

NOT_FOUND = 127


def validate(context: RunContext, operation: Operation) -> None:
    """By a control plane, whose kubeadm is the one that a join uses; in another's cluster, by the machine itself."""
    session, pool, facts = context.session, context.pool(operation), context.control_planes().facts
    node = NodeInputs(cluster=context.cluster, spec=context.spec(operation))
    script, patience = validation_script(node, facts.version), session.api.patience
    result, known = Result(NOT_FOUND, ""), context.planned.nodes.get(operation.machine)
    if not context.cluster.join:
        result = session.api.ask(
            "kubeadm's word", lambda _: session.api.control_plane.shell.run(script, timeout=patience)
        )
    elif (found := context.machines.get(operation.machine)) and pool.bootstrap is Bootstrap.SSH:
        with contextlib.suppress(Unreachable), contextlib.closing(session.logins.connect(found, known)) as shell:
            result = shell.run(script, timeout=patience)
    if result.status == NOT_FOUND:
        context.warn(operation.machine, "kubeadm's settings were not checked: no kubeadm could be asked beforehand.")
    elif result.status:
        said = ScriptFailed(script.name, result).log
        raise InvalidInput(f"{pool.path}.kubeadm", f"kubeadm rejects it, so {operation.machine} stays as it is: {said}")


HANDLERS = {Kind.VALIDATE: Handler(act=validate)}
