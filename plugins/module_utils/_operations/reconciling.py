"""Operations that make a restored cluster agree with the machines as they are now."""

from __future__ import annotations

import dataclasses
from functools import partial

from .._base.errors import LeaseLost, MachinistError
from .._base.waiting import side_by_side
from .._host.kubeadm import registration_script
from .._host.restore import take_back_script, unjoin_script
from .._kube.client import PARALLEL_REQUESTS, KubeClient, segment
from .._kube.journal import read_journal, write_journal
from .._kube.network_policies import NAME as POLICIES
from .._kube.nodes import delete_node, list_nodes, write_node
from .._model.journal import ARRIVAL, MACHINE, REBOOTS, Entry, Work, encode_entry
from .._model.node import Node, NodeRecord
from .._model.phases import Phase, Reason
from .._model.restoration import RESTORE
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler
from .awaiting import await_node
from .node import return_to_service
from .phase_scripts import once
from .records import drop_from_cluster_record, new_record, with_conditions, write_cluster_record
from .visit import Visit, visit

# By their label k8s-app. Their caches may hold what the cluster no longer has, and a bump alone does not always help.
_ADD_ONS = ("kube-proxy", "kube-dns", "cilium", "calico-node", "flannel", POLICIES)
_THEIR_NAMESPACES = ("kube-system", "kube-flannel", "calico-system")


def reconcile(context: RunContext, operation: Operation) -> None:
    """What an old run had begun or locked came back with the data, and must not act again."""
    session, name = context.session, operation.machine
    session.begin(context.cluster.name, "clearing what earlier runs left in the data")
    session.lease.discard()
    session.api.ask("the journal", partial(_clear_journal, context, fenced=operation.arguments["fenced"]))
    nodes = session.api.ask("the Nodes", lambda client: list(list_nodes(client, context.cluster.name)))
    for node in (node for node in nodes if node.pool):
        if _is_gone(context, node, name):
            session.begin(node.name, "deleting its old Node")
            session.api.ask("the Node's end", partial(delete_node, node=node), subject=node.name)
        else:
            return_to_service(context, node)
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        own = fresh.node(session, name, host.pool.name)
        if not (own and own.is_control_plane):
            facts = context.planned.facts
            host.run(once(registration_script(host.inputs(), host.scripts.kubeadm_version(facts), facts.endpoint)))
        # Not complete, so that the plan after this finishes its join.
        record = new_record(host.found, address=host.address, host_key=host.shell.host_key)
        _write(host, with_conditions(record, host.conditions, [host.address]))
    record_now = session.api.ask("the cluster's record", lambda _: fresh.facts(session)).record
    write_cluster_record(context, {**record_now, RESTORE: operation.arguments["source"]})


def _clear_journal(context: RunContext, client: KubeClient, fenced: list[str]) -> None:
    journal = read_journal(client, context.cluster.name)
    keys = [*(MACHINE + name for name in journal.machines), *(ARRIVAL + name for name in journal.arrivals), REBOOTS]
    changes: dict[str, str | None] = dict.fromkeys([*keys, *journal.damaged])
    for found in (context.machines[name] for name in fenced):
        entry = Entry(work=Work.FENCED, pool=found.spec.pool.name, uid=found.machine.uid)
        changes[MACHINE + found.name] = encode_entry(entry)
    write_journal(client, context.cluster.name, changes)


def _is_gone(context: RunContext, node: Node, seed: str) -> bool:
    """A Node whose machine may be somewhere that we have not looked is left to provision."""
    if found := context.machines.get(node.name):
        return found.has_outlived(node) or (node.name != seed and found.spec.pool.is_control_plane)
    pool, record = context.cluster.pool(node.pool), node.record
    if node.is_control_plane or (pool and node.name in pool.hosts_by_name):
        return True
    if record:
        return not record.host and (record.backend, record.location) in context.planned.listed
    return pool is not None and not pool.takes_hosts


def take_back(context: RunContext, operation: Operation) -> None:
    try:
        with visit(context, operation, Reason.FAILED_UPDATE) as host:
            _take_back(host)
    except LeaseLost:
        raise
    except MachinistError as error:
        hint = "Mend it and run restore again, or list it in machinist_forget."
        raise MachinistError(str(error), hint=hint, details=error.details) from None


def _take_back(host: Visit) -> None:
    """The machine knows better than an old record which settings it has."""
    context, session = host.context, host.session
    node, view = fresh.node(session, host.name, host.pool.name), context.control_planes()
    if not (node and node.record and node.complete) or host.found.has_outlived(node):
        host.run(once(unjoin_script()))  # Its pod range may be another node's by now.
        return
    maps = Phase.ENDPOINT in session.declared.phases(host.pool, view.facts)
    if maps:
        host.run(host.scripts.endpoint(view.facts, view.api_addresses))
    host.run(once(take_back_script(host.name, session.fleet.timeout("ready", host.pool))))
    record = dataclasses.replace(node.record, host_key=host.shell.host_key)
    _write(host, with_conditions(record, host.conditions, view.api_addresses if maps else None))
    await_node(context, host.found, "its Node", lambda node: node.alive)


def _write(host: Visit, record: NodeRecord) -> None:
    """It leaves the journal's settings alone, as this plan has not read which of them are in use."""
    write = partial(write_node, machine=host.found.machine, cluster=host.context.cluster, pool=host.pool, record=record)
    host.session.api.ask("the Node", write, subject=host.name)


def restart_add_ons(context: RunContext, operation: Operation) -> None:
    ask = context.session.api.ask
    pods = ask("the add-ons", lambda client: list(client.list("/api/v1/pods", labels={"k8s-app": None})))
    paths = [
        f"/api/v1/namespaces/{metadata['namespace']}/pods/{segment(metadata['name'])}"
        for metadata in (pod["metadata"] for pod in pods)
        if metadata["labels"]["k8s-app"] in _ADD_ONS and metadata["namespace"] in _THEIR_NAMESPACES
        if metadata.get("ownerReferences")
    ]
    context.session.begin(context.cluster.name, "restarting kube-proxy, DNS and the pod network")
    side_by_side(lambda path: ask("a pod's end", lambda client: client.delete(path)), paths, limit=PARALLEL_REQUESTS)


def end(context: RunContext, operation: Operation) -> None:
    drop_from_cluster_record(context, RESTORE)


HANDLERS = {
    Kind.RECONCILE: Handler(act=reconcile),
    Kind.TAKE_BACK: Handler(act=take_back),
    Kind.RESTART_ADD_ONS: Handler(act=restart_add_ons),
    Kind.END_RESTORE: Handler(act=end),
}
