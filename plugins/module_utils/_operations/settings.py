"""Giving a running node other settings."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection

from .._base.errors import MachinistError, Stale
from .._host.script import Script
from .._host.settings import kubeadm_settings, settings_script, with_hook
from .._host.shell import ScriptFailed
from .._host.transaction import PUT_BACK, transaction
from .._kube.cluster import read_kubelet_configuration
from .._model.node import NodeRecord
from .._model.parts import Part
from .._model.phases import Condition, Phase, Reason
from .._model.sections import Hook
from .._model.spec import Bootstrap
from .._model.update import BEGUN, HOOKS, SETTINGS, Update, due_on, encode_hooks, everything, hooks_of, hooks_run
from .._model.world import ClusterFacts
from .._plan.operation import Gate, Kind, Operation
from .._run.context import RunContext
from .._run.gates import pass_gate
from .._run.handler import Handler
from .phase_scripts import once
from .records import with_conditions, write_record
from .visit import Visit, visit


def apply_settings(context: RunContext, operation: Operation) -> None:
    node, arguments = context.node(operation), operation.arguments
    update = Update(**{key: list(arguments[key]) for key in vars(Update())})
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        if not (node and node.record and host.probe.joined):
            raise Stale(f"{operation.machine} is no longer a whole node.")
        write_record(context, host.found, _updated(host, node.record, update, arguments["put_back"]))
    context.report(operation.machine, "Updated", f"Applied again: {', '.join([*update.phases, *update.hooks])}.")


def catch_up(host: Visit, operation: Operation, record: NodeRecord) -> NodeRecord:
    """At the end of a join, which may have begun under other settings. What needs a plan of its own is left to one."""
    context, declared, pool = host.context, host.session.declared, host.pool
    facts = context.control_planes().facts
    record = with_hooks(context, record, facts, operation)
    if pool.bootstrap is not Bootstrap.SSH:
        return record
    if record.condition(Phase.KUBEADM).is_done(declared.digest_of(Phase.KUBEADM, pool)):
        # kubeadm takes the cluster's part from ConfigMaps, which only provision brings up to date.
        behind = facts.record.get("configuration") not in (None, declared.cluster_record()["configuration"])
        return _begun(record, everything(declared, pool)) if behind else record
    due = due_on(declared, context.planned, host.name, record, pool)
    if due.needs_new_machine(pool) or due.concerns(Part.CONTAINERS) or due.concerns(Part.ISSUER):
        context.warn(host.name, "it has joined with earlier settings of kubeadm. Run provision again.")
        return record
    pass_gate(context, operation, Gate.DISTURB if pool.is_control_plane else Gate.NONE)
    return _updated(host, record, due.update, ())


def with_hooks(context: RunContext, record: NodeRecord, facts: ClusterFacts, operation: Operation) -> NodeRecord:
    """For a node that has just run them all."""
    hooks = hooks_of(context.session.declared, facts, context.pool(operation))
    return with_conditions(record, {HOOKS: Condition(digest=encode_hooks(hooks))})


def _updated(host: Visit, record: NodeRecord, update: Update, put_back: Collection[str]) -> NodeRecord:
    """Its Node says first that this has begun, in case the declaration is put back after a run that was cut off."""
    context, declared, facts = host.context, host.session.declared, host.context.control_planes().facts
    digests = {phase: declared.digest_of(Phase(phase), host.pool) for phase in update.phases}
    change = _change(host, record, update, facts)
    write_record(context, host.found, _begun(record, update))
    try:
        host.run(once(transaction(change, digests, noted=put_back, in_use=host.scripts.keys_in_use())))
    except ScriptFailed as error:
        if error.status == PUT_BACK:
            with contextlib.suppress(MachinistError):  # Then the next run finds nothing to change.
                write_record(context, host.found, record)
        raise
    ran = {*update.hooks, *update.phases} - ({Phase.KUBEADM} - {*update.hooks})
    hooks = hooks_run(record) | {p: stamp for p, stamp in hooks_of(declared, facts, host.pool).items() if p in ran}
    done = {HOOKS: encode_hooks(hooks), **digests}
    record = dataclasses.replace(record, conditions={k: v for k, v in record.conditions.items() if k != BEGUN})
    return with_conditions(record, {name: Condition(digest=stamp) for name, stamp in done.items()})


def _begun(record: NodeRecord, update: Update) -> NodeRecord:
    return with_conditions(record, {BEGUN: Condition(Reason.WAITING, (Update.begun_on(record) | update).encode())})


def _change(host: Visit, record: NodeRecord, update: Update, facts: ClusterFacts) -> Script:
    scripts, steps = host.scripts, []
    makers = {Phase.TRUST: scripts.trust, Phase.EXTRAS: lambda _: scripts.extras(), Phase.RUNTIME: scripts.runtime}
    for phase in Phase:
        text = makers[phase](facts).text() if phase in SETTINGS[:-1] and phase in update.phases else ""
        if text or phase in update.hooks:
            steps += with_hook(phase, text, host.pool.hooks.get(phase, Hook()))
    kubeadm = _kubeadm(host, record, facts) if Phase.KUBEADM in update.phases else {}
    return settings_script(host.name, update, steps, kubeadm, host.session.fleet.timeout("ready", host.pool))


def _kubeadm(host: Visit, record: NodeRecord, facts: ClusterFacts) -> dict[str, str]:
    """With the address that it joined with, whatever the declaration would choose now."""
    pools = host.session.cluster.control_plane_pools
    ours = bool(pools) and all(pool.bootstrap is Bootstrap.SSH for pool in pools)
    owners = None if ours else host.session.api.ask("the kubelets' settings", read_kubelet_configuration)
    inputs = host.inputs(record.address if record.address in host.probe.addresses else "")
    interface, began = host.probe.addresses[inputs.address], host.probe.intent == "init"
    return kubeadm_settings(inputs, facts.endpoint, interface, began_cluster=began, owners=owners)


HANDLERS = {Kind.APPLY_SETTINGS: Handler(act=apply_settings)}
