"""Operations that make a machine a node."""

from __future__ import annotations

import contextlib
import dataclasses
from functools import partial

from .._base.errors import MachinistError, Refused, Stale
from .._base.waiting import NotYet
from .._host.kubeadm import BUSY_API_TRIES, met_a_busy_api, restart_kubelet_script
from .._host.script import Script
from .._host.shell import output_of
from .._kube.nodes import check_provider_id, delete_node
from .._model.containerd import NEWER_CONTAINERD, is_unlisted
from .._model.digest import authority_of
from .._model.node import Node, NodeRecord
from .._model.phases import Condition, Phase, Reason
from .._model.pod_networks import MOVING
from .._model.ranges import address_clash
from .._model.unchangeable import too_new
from .._model.world import ApiState, FoundMachine
from .._observe import fresh
from .._observe.machines import MachineListing
from .._plan.operation import Gate, Kind, Lock, Operation
from .._run.context import RunContext
from .._run.gates import pass_gate
from .._run.handler import Handler, Verdict
from .awaiting import await_node, is_ready, prove_pod_network
from .bootstrap.methods import method_of
from .etcd import remove_member
from .records import new_record, note_applied, note_hosts, publish, set_gate, with_conditions, write_record
from .settings import catch_up, with_hooks
from .visit import Visit, timed, visit


def prepare(context: RunContext, operation: Operation) -> None:
    """It needs no cluster, so workers are prepared while the first control plane starts one."""
    view = context.planned if context.planned.api in (ApiState.ABSENT, ApiState.LOST) else context.control_planes()
    with visit(context, operation, Reason.FAILED_INIT) as host:
        if not host.probe.joined and (problem := too_new(host.pool, view)):
            raise Refused(problem)
        _require_our_cluster(host, view.facts.ca)
        host.run(host.scripts.cloud_init())
        if host.probe.cloud_init == "running":
            host.probe = host.look()  # It may have set up further interfaces.
        addresses = [] if host.probe.joined else [host.address]
        if addresses and view.api is ApiState.ABSENT:  # Later the ranges cannot change, and the cluster lives with it.
            addresses += [each.address for each in host.found.machine.addresses if each.type == "InternalIP"]
        for address in addresses:
            if problem := address_clash(host.name, address, context.cluster, view.facts):
                raise Refused(problem)
        host.run(host.scripts.trust(view.facts))
        method_of(host.pool).install(host, view.facts)


def there_is_no_cluster(context: RunContext, operation: Operation) -> Verdict | NotYet:
    """The control planes are asked again, but for those that this very run has made."""
    session, name = context.session, operation.machine

    def is_new(found: FoundMachine) -> bool:
        return found.machine.marks is not None and found.machine.marks.run == session.run_id

    listing = session.fleet.list_machines()
    known = {
        other: context.machines.get(other, found) if found.spec.host else found
        for other, found in listing.machines.items()
    }
    others = {n: f for n, f in known.items() if f.spec.pool.is_control_plane and n != name and not is_new(f)}
    search = fresh.find_api(session, MachineListing(others))
    if search.api is ApiState.UNKNOWN and search.may_wake:
        return NotYet(search.problem)
    if search.api is not ApiState.ABSENT:
        raise Stale(f"We never start a second cluster, and there may be one. {search.problem}".strip())
    return Verdict.READY


def until_all_have_answered(context: RunContext, operation: Operation) -> tuple[str, float]:
    return "the other control planes' word", context.session.fleet.timeout("boot", context.pool(operation))


def initialise(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_INIT) as host:
        host.run(host.scripts.job(method_of(host.pool).init_script(host, context.planned.facts)))
    record = with_conditions(_record(host), host.conditions, [host.address])

    with host.phase("cluster"):
        await_api(host)
        context.hold(Lock.LEASE)
        note_hosts(context, [host.found])
        write_record(context, host.found, record)


def await_api(host: Visit) -> None:
    """Of the one control plane, which has just started."""

    def answers() -> bool | NotYet:
        search = fresh.find_api(host.session, MachineListing({host.name: host.found}))
        if search.api is ApiState.ABSENT:
            raise MachinistError(f"{host.name} ran its first phase without error, yet holds no cluster.")
        return search.api is ApiState.UP or NotYet(search.problem)

    fresh.await_control_plane(host.session, answers)


def join(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_INIT) as host:
        note_hosts(context, [host.found])
        note_applied(context, host.pool)
        for tries_left in reversed(range(BUSY_API_TRIES)):
            try:
                _take_up(host) if host.probe.joined else _run_kubeadm(host, operation)
                break
            except MachinistError as error:
                if not tries_left or not met_a_busy_api(str(error)):
                    raise
            context.session.progress.say(host.name, "the API answered kubeadm too late; joining again")
            host.probe = host.look()
        if host.pool.is_control_plane:
            context.session.api.offer(host.found)


def _take_up(host: Visit) -> None:
    """A join on which kubeadm has ended well."""
    session = host.session
    with host.phase(Phase.KUBEADM):
        _require_our_cluster(host, host.context.control_planes().facts.ca)
        if fresh.node(session, host.name) is None:
            # A kubelet registers only when it starts.
            session.begin(host.name, "restarting its kubelet, as its Node is gone")
            output_of(host.shell, restart_kubelet_script())
    # kubeadm is not run again, but a hook of its phase may not have ended well.
    if host.probe.condition(Phase.KUBEADM).reason is not Reason.DONE:
        host.run(host.scripts.job(Script(Phase.KUBEADM, "true")))


def _run_kubeadm(host: Visit, operation: Operation) -> None:
    context, pool = host.context, host.pool
    with host.phase(Phase.KUBEADM):
        _clear_attempt(host, operation)
        if pool.is_control_plane:
            pass_gate(context, operation, Gate.ADD)
            publish(context)
        view = context.control_planes()
    if Phase.ENDPOINT in host.session.declared.phases(pool, view.facts):
        host.run(host.scripts.endpoint(view.facts, view.api_addresses))
    with host.phase(Phase.KUBEADM):
        if pool.is_control_plane:
            invitation = context.invitations.for_control_plane(
                view.facts, pool, host.scripts.kubeadm_version(view.facts)
            )
        else:
            invitation = context.invitations.for_worker(view.facts, pool)
        script = method_of(pool).join_script(host, invitation)
    host.run(host.scripts.job(script))


def _clear_attempt(host: Visit, operation: Operation) -> None:
    """Of a join that failed, or of the machine's life before its disk was blank."""
    context, name = host.context, host.name
    if name in context.planned.other_nodes:
        raise Refused(f"The cluster has a Node {name} that is not ours.")
    context.expect_new_node(name)
    if host.pool.is_control_plane:
        remove_member(context, operation, host.address)
    if (name in context.planned.nodes or host.probe.intent) and (node := context.node(operation)):
        context.session.begin(name, "deleting the Node of an earlier attempt")
        context.session.api.ask("the old Node's end", partial(delete_node, node=node), subject=name)
        context.outdate_control_planes()


def has_joined_by_itself(context: RunContext, operation: Operation) -> Verdict | NotYet:
    found = context.recognise(operation, context.session.fleet.require_viable(context.found(operation)))
    node = fresh.node(context.session, found.name)
    if node and (problem := address_clash(found.name, node.address, context.cluster, context.control_planes().facts)):
        raise Refused(problem)
    return Verdict.DONE if node and node.pool else NotYet("it has not registered")


def until_joined(context: RunContext, operation: Operation) -> tuple[str, float]:
    fleet, pool = context.session.fleet, context.pool(operation)
    return "the join from user data", fleet.timeout("boot", pool) + fleet.timeout("phase", pool)


def finish(context: RunContext, operation: Operation) -> None:
    session, found, view = context.session, context.found(operation), context.control_planes()
    pool = found.spec.pool
    if method_of(pool).logs_in:
        with visit(context, operation, Reason.FAILED_INIT) as host:
            found, record = host.found, catch_up(host, operation, _last_phases(host))
    else:
        done = {str(Phase.KUBEADM): Condition(digest=session.declared.digest_of(Phase.KUBEADM, pool))}
        address = await_node(context, found, "the Node", lambda node: True).address
        record = with_conditions(new_record(found, address=address, host_key=""), done, view.api_addresses)
        record = with_hooks(context, record, view.facts, operation)
    with timed(context, found.name, Phase.READY):
        write_record(context, found, record)
        if MOVING in view.facts.record:
            set_gate(context, found.name, is_open=True)
        skipped = Phase.READY in pool.skip_phases
        if not skipped:
            session.begin(found.name, "phase ready")
            timeout = session.fleet.timeout("ready", pool)
            node = await_node(context, found, "the Ready Node", partial(is_ready, context), timeout=timeout)
            ours = method_of(pool).sets_provider_id and "provider-id" not in pool.kubeadm.kubelet_args
            if ours and found.machine.provider_id:
                check_provider_id(node, found.machine.provider_id)
            _warn_of_runtime(context, found, node)
            prove_pod_network(context, found, node, timeout)
        record = with_conditions(record, {Phase.READY: Condition(Reason.SKIP if skipped else Reason.DONE)})
        write_record(context, found, dataclasses.replace(record, complete=True))
    context.report(found.name, "Created", f"Machine {found.name} of pool {pool.name} became a node.")
    session.progress.say(found.name, "is a node")


def _warn_of_runtime(context: RunContext, found: FoundMachine, node: Node) -> None:
    pool = found.spec.pool
    is_our_choice = context.session.fleet.backend(pool).local and not pool.image
    if node.containerd and node.version and is_unlisted(node.containerd, node.version) and not is_our_choice:
        problem = f"containerd {node.containerd} is older than its project lists for Kubernetes {node.version}."
        context.warn(found.name, f"{problem} {NEWER_CONTAINERD}")


def _last_phases(host: Visit) -> NodeRecord:
    """A control plane uses its own API server, so it never depends on another."""
    context, view = host.context, host.context.control_planes()
    phases = host.session.declared.phases(host.pool, view.facts)
    endpoints = [host.address] if host.pool.is_control_plane else view.api_addresses
    host.conditions |= {phase: Condition(Reason.SKIP) for phase in host.pool.skip_phases if phase in phases}
    try:
        if Phase.ENDPOINT in phases:
            host.run(host.scripts.endpoint(view.facts, endpoints))
        if Phase.NETWORK in phases:
            host.run(host.scripts.network(view.facts))
    except MachinistError:
        with contextlib.suppress(MachinistError):
            if fresh.node(host.session, host.name):
                write_record(context, host.found, with_conditions(_record(host), host.conditions, endpoints))
        raise
    return with_conditions(_record(host), host.conditions, endpoints)


def _record(host: Visit) -> NodeRecord:
    return new_record(host.found, address=host.address, host_key=host.shell.host_key)


def _require_our_cluster(host: Visit, ca: str) -> None:
    if host.probe.joined and authority_of(ca) and host.probe.authority not in ("", authority_of(ca)):
        raise Refused(f"{host.name} is in another cluster of the same name: its CA differs.")


HANDLERS = {
    Kind.PREPARE: Handler(act=prepare),
    Kind.INIT: Handler(check=there_is_no_cluster, waits=until_all_have_answered, act=initialise),
    Kind.JOIN: Handler(act=join),
    Kind.AWAIT_JOIN: Handler(check=has_joined_by_itself, waits=until_joined),
    Kind.FINISH_JOIN: Handler(act=finish),
}
