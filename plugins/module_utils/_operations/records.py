"""Writing down what was done: on a Node, in the cluster's record and in the journal."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from .._kube import cluster as kube_cluster
from .._kube.client import KubeClient
from .._kube.cordon import node_path
from .._kube.nodes import write_node
from .._model.declaration import UNPUBLISHED
from .._model.digest import digest
from .._model.journal import NotedHost
from .._model.kubeadm_shapes import KUBEADM_API
from .._model.node import NodeRecord, claimed, owned
from .._model.parts import parts_of
from .._model.phases import Condition, Phase
from .._model.pod_networks import GATE
from .._model.sections import Ssh
from .._model.settings import build_key, build_settings, cluster_settings, phase_settings
from .._model.spec import Host, MachineSpec, PoolSpec
from .._model.stored import load_json
from .._model.update import BEGUN, HOOKS, SETTINGS, parts_key
from .._model.world import FoundMachine
from .._run.context import RunContext

_IN_A_RECORD = {*Phase, BEGUN, HOOKS}
_SHARED = ("configuration", "manifests")


def new_record(found: FoundMachine, *, address: str, host_key: str) -> NodeRecord:
    machine, host = found.machine, found.spec.host
    return NodeRecord(
        backend=found.place[0],
        location=found.place[1],
        marks=machine.marks.labels() if machine.marks else {},
        uid=machine.uid,
        address=address,
        host={"address": host.address, **_ssh_settings(host)} if host else {},
        host_key=host_key,
    )


def with_conditions(
    record: NodeRecord, conditions: Mapping[str, Condition], endpoints: Sequence[str] | None = None
) -> NodeRecord:
    known = {str(name): [str(each.reason), each.digest] for name, each in conditions.items() if name in _IN_A_RECORD}
    return dataclasses.replace(
        record,
        conditions={**record.conditions, **known},
        endpoints=record.endpoints if endpoints is None else list(endpoints),
    )


def write_record(context: RunContext, found: FoundMachine, record: NodeRecord) -> None:
    pool = found.spec.pool
    note_applied(context, pool)

    def write(client: KubeClient) -> None:
        write_node(client, found.machine, context.cluster, pool, record, removable=context.journal.owned(pool.name))

    context.session.api.ask("the Node", write, subject=found.name)


def set_gate(context: RunContext, name: str, *, is_open: bool) -> None:
    """Whether the network that a cluster is moving to may run on this Node."""
    patch = {"metadata": {"labels": GATE if is_open else dict.fromkeys(GATE)}}
    context.session.api.ask("the Node", lambda client: client.patch(node_path(name), patch), subject=name)


def write_cluster_record(context: RunContext, record: Mapping[str, str]) -> None:
    context.session.api.ask("the cluster's record", lambda client: kube_cluster.write_record(client, record))


def drop_from_cluster_record(context: RunContext, *keys: str) -> None:
    record = context.control_planes().facts.record
    write_cluster_record(context, {key: value for key, value in record.items() if key not in keys})


def publish(context: RunContext) -> None:
    """Before kubeadm next reads its ConfigMap, that learns what was changed by hand before an adoption."""
    if text := context.control_planes().facts.record.get(UNPUBLISHED):
        context.session.begin(context.cluster.name, "giving kubeadm the settings that were made by hand")
        keys = {**load_json(text), "apiVersion": KUBEADM_API}
        context.session.api.ask("kubeadm's settings", partial(kube_cluster.announce, keys=keys))
        drop_from_cluster_record(context, UNPUBLISHED)
        context.outdate_control_planes()


def note_hosts(context: RunContext, machines: Iterable[FoundMachine]) -> None:
    """So that given hosts can be reached after they have left the declaration."""
    hosts = {
        found.name: NotedHost(
            backend=found.place[0],
            pool=found.spec.pool.name,
            role=found.spec.pool.role,
            ssh=_ssh_settings(found.spec.host),
            address=found.spec.host.address,
            host_key=digest(found.machine.host_key, 24),
        )
        for found in machines
        if found.spec.host
    }
    context.journal.write(hosts=hosts)


def note_applied(context: RunContext, pool: PoolSpec | None = None) -> None:
    """The settings of a pool, or the cluster's shared ones, so that a later plan can show them as the old values."""
    declared, name = context.session.declared, pool.name if pool else ""
    if name in context.noted:
        return
    if pool is None:
        record = declared.cluster_record()
        settings = {f"{key}.{record[key]}": cluster_settings(declared, key) for key in _SHARED}
        keys = {}
    else:
        settings = {f"{p}.{declared.digest_of(p, pool)}": phase_settings(declared, p, pool) for p in SETTINGS}
        settings |= {
            parts_key(p, declared.digest_of(p, pool)): parts_of(declared.cluster, pool, p) for p in SETTINGS[1:]
        }
        settings[build_key(context.session.fleet.built(MachineSpec("", pool)))] = build_settings(declared, pool)
        # Where there is no list yet, the Nodes' own word is all that tells what an earlier release has set.
        earlier = (key for node in context.planned.nodes.values() if node.pool == name for key in claimed(node))
        keys = {name: [*(key for kind in owned(pool) for key in kind), *earlier]}
    context.journal.note_applied(settings, _in_use(context), keys)
    context.noted.add(name)


def _in_use(context: RunContext) -> Iterator[str]:
    planned = context.planned
    yield from (f"{key}.{planned.facts.record.get(key)}" for key in _SHARED)
    yield from (build_key(found.machine.marks.built) for found in planned.machines.values() if found.machine.marks)
    for record in filter(None, (node.record for node in planned.nodes.values())):
        for phase, applied in ((phase, record.condition(phase).digest) for phase in SETTINGS):
            yield from (f"{phase}.{applied}", parts_key(phase, applied))


def _ssh_settings(host: Host) -> dict[str, Any]:
    return {key: value for key, value in vars(host.ssh).items() if value != getattr(Ssh(), key)}
