"""Writing down what was done to a machine: on its Node, and in the journal."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._kube.client import KubeClient
from .._kube.nodes import write_node
from .._model.digest import digest
from .._model.journal import NotedHost
from .._model.node import NodeRecord, claimed, owned
from .._model.phases import Condition, Phase
from .._model.sections import Ssh
from .._model.settings import build_key, build_settings, cluster_settings, phase_settings
from .._model.spec import Host, MachineSpec, PoolSpec
from .._model.world import FoundMachine
from .._run.context import RunContext

_RECORDED_PHASES = (Phase.TRUST, Phase.RUNTIME, Phase.KUBEADM)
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
    known = {
        str(phase): [str(conditions[phase].reason), conditions[phase].digest] for phase in Phase if phase in conditions
    }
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
        settings = {f"{p}.{declared.digest_of(p, pool)}": phase_settings(declared, p, pool) for p in _RECORDED_PHASES}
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
        yield from (f"{phase}.{record.condition(phase).digest}" for phase in _RECORDED_PHASES)


def _ssh_settings(host: Host) -> dict[str, Any]:
    return {key: value for key, value in vars(host.ssh).items() if value != getattr(Ssh(), key)}
