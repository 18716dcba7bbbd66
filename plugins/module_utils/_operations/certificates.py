"""Operations on certificates: renewing a control plane's and a kubelet's, and approving a kubelet's request."""

from __future__ import annotations

import dataclasses

from .._base.errors import MachinistError, TimedOut
from .._base.waiting import NotYet
from .._host.certificates import kubelet_login_script, read_certificates, renewal_script, sign_for_kubelet
from .._host.kubeadm_config import NodeInputs
from .._kube.client import KubeClient
from .._kube.serving_requests import approve, newest_requests, parse_request
from .._kube.times import seconds_of
from .._model.certificates import Use
from .._model.phases import Reason
from .._model.spec import Bootstrap
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.gates import require_owned
from .._run.handler import Handler
from .phase_scripts import once
from .visit import Visit, visit

REQUEST_SECONDS = 60


def renew(context: RunContext, operation: Operation) -> None:
    session, name = context.session, operation.machine
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        before, inputs = read_certificates(host.shell), _inputs(host)
        credential = _credential(host, inputs, name) if before.ends_within(0, Use.KUBELET) else ""
        patience = session.fleet.timeout("ready", host.pool)
        script = renewal_script(inputs, name, credential=credential, revives=before.may_be_down, patience=patience)
        host.run(once(script))
        after = read_certificates(host.shell)
    # kubeadm passes over some without an error.
    if same := [
        path for path, end in after.ends.items() if Use.of(path) is Use.COMPONENT and end == before.ends.get(path)
    ]:
        raise MachinistError(f"kubeadm has not renewed {', '.join(same)}.", hint="See /var/lib/machinist/logs/renewal.")
    if session.api.is_open:
        session.api.take_credentials_again(name)


def renew_kubelet(context: RunContext, operation: Operation) -> None:
    signer = context.session.api.control_plane
    asked = Visit(context, signer.found, signer.shell, Reason.FAILED_UPDATE)
    credential = _credential(asked, _inputs(asked), operation.machine)
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(once(kubelet_login_script(credential)))


def _inputs(host: Visit) -> NodeInputs | None:
    return None if host.pool.bootstrap is Bootstrap.SCRIPTS else host.inputs()


def _credential(signer: Visit, inputs: NodeInputs | None, name: str) -> str:
    credential = sign_for_kubelet(signer.shell, inputs, name)
    signer.session.progress.hide(credential)
    return credential


def approve_request(context: RunContext, operation: Operation) -> None:
    """Whichever is the kubelet's newest now. A node works without it, so none and an unsound one are only warnings."""
    session, found = context.session, require_owned(context, operation)

    def attempt(client: KubeClient) -> bool | NotYet:
        item = newest_requests(client).get(found.name)
        if item is None and "after_restart" in operation.arguments:
            return True  # It has its certificate from before.
        if item is None or not (request := parse_request(item)).pending:
            return (
                bool(item and _is_of_this_node(context, operation, item["metadata"]["creationTimestamp"])) or NotYet()
            )
        if objection := request.objection(found.machine, found.spec.host):
            context.warn(found.name, f"its kubelet's serving request is not approved: {objection}.")
        else:
            session.begin(found.name, "approving its kubelet's serving request")
            approve(client, item)
        return True

    try:
        session.api.ask(
            "its serving request", attempt, subject=found.name, timeout=REQUEST_SECONDS * session.fleet.slowness
        )
    except TimedOut:
        context.warn(found.name, "its kubelet has not asked for a serving certificate yet; a later run approves that.")


def _is_of_this_node(context: RunContext, operation: Operation, created: str) -> bool:
    """A namesake's request stays for an hour."""
    node = context.node(dataclasses.replace(operation, node_uid=None))
    return node is not None and seconds_of(created) >= node.created


HANDLERS = {
    Kind.RENEW: Handler(act=renew),
    Kind.RENEW_KUBELET: Handler(act=renew_kubelet),
    Kind.APPROVE: Handler(act=approve_request),
}
