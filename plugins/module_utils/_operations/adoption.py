"""Operations that put our marks on a running cluster, and take them off."""

from __future__ import annotations

import contextlib
import dataclasses
from functools import partial

from .._backends.ssh import claim_text
from .._base.errors import Stale
from .._host.adoption import adopt_script, disown_script
from .._host.kubeadm_config import NodeInputs, patch_files
from .._host.script import Script
from .._host.shell import output_of
from .._kube import addons as kube_addons
from .._kube import cluster as kube_cluster
from .._kube.journal import delete_journal
from .._kube.nodes import unmark_node
from .._model.declaration import ADOPTED, UNPUBLISHED, Declaration
from .._model.digest import authority_of
from .._model.found_components import normal
from .._model.journal import Adoption
from .._model.machine import Grade, Marks
from .._model.phases import Condition, Phase
from .._model.spec import PoolSpec
from .._model.stock import SECTIONS
from .._model.stored import dump_json, load_json, read_fields
from .._model.world import FoundMachine
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler
from .records import new_record, note_applied, note_hosts, with_conditions, write_cluster_record, write_record
from .settings import with_hooks


def note(context: RunContext, operation: Operation) -> None:
    adoption = read_fields(Adoption, load_json(dump_json(operation.arguments)))
    context.session.begin(context.cluster.name, f"its adoption is {adoption.standing}")
    context.journal.note_adoption(adoption)


def record_cluster(context: RunContext, operation: Operation) -> None:
    """kubeadm's ConfigMap is left as it is, and the record says what it lacks; see `publish`."""
    session, declared = context.session, context.session.cluster
    stored = session.api.ask("kubeadm's settings", kube_cluster.read_configuration)
    kept = {key: stored.get(key, "") for key in ("clusterName", "certificatesDir", "controlPlaneEndpoint")}
    kept["networking"] = {"podSubnet": (stored.get("networking") or {}).get("podSubnet", "")}
    record = {**operation.arguments["record"], "version": str(context.planned.facts.version), ADOPTED: dump_json(kept)}
    wanted = normal(declared.kubeadm.cluster_configuration, stored)
    if wanted != normal(stored, stored) or not declared.network.kube_proxy:
        sections = {key: wanted.get(key, {}) for key in (*SECTIONS.values(), "etcd", "dns")}
        record[UNPUBLISHED] = dump_json({**sections, "proxy": {"disabled": not declared.network.kube_proxy}})
    note_applied(context)
    write_cluster_record(context, record)


def adopt(context: RunContext, operation: Operation) -> None:
    """Its Node comes first, as only a host without a claim is planned again."""
    session, arguments, node = context.session, operation.arguments, context.node(operation)
    found, facts = context.found(operation), context.planned.facts
    if node is None:
        raise Stale(f"Node {found.name} is gone.")
    pool, authority = found.spec.pool, authority_of(facts.ca) if session.cluster.join else ""
    built, grade = session.fleet.built(found.spec), Grade(arguments["grade"])
    marks = Marks(session.cluster.name, pool.name, pool.role, built, session.run_id, authority, adopted=grade)
    machine = dataclasses.replace(found.machine.with_marks(marks), uid=operation.uid)
    context.machines[found.name] = found = dataclasses.replace(found, machine=machine)
    phases = _phases(session.declared, pool, has_extras=arguments["has_extras"])
    conditions = {**{phase: Condition(digest=stamp) for phase, stamp in phases.items()}, Phase.READY: Condition()}
    record = with_conditions(new_record(found, address=node.address, host_key=machine.host_key), conditions)
    session.begin(found.name, "adopting")
    note_hosts(context, [found])
    write_record(context, found, dataclasses.replace(with_hooks(context, record, facts, operation), complete=True))
    patches = [path.rpartition("/")[2] for path in patch_files(NodeInputs(cluster=context.cluster, spec=found.spec))]
    claim, boot = claim_text(found.name, operation.uid, marks), arguments["boot"]
    script = adopt_script(claim, operation.uid, boot=boot, phases=phases, patches=patches, socket=arguments["socket"])
    _run(context, found, script)


def _phases(declared: Declaration, pool: PoolSpec, *, has_extras: bool) -> dict[str, str]:
    """Proxies, CAs and registries were not compared, so those that are declared are left to the next plan."""
    bare = Declaration(dataclasses.replace(declared.cluster, proxy=None, trusted_cas=(), registries={}))
    untouched = (Phase.CLOUD_INIT, Phase.TRUST, Phase.HOST, Phase.RUNTIME)
    phases = {str(phase): bare.digest_of(phase, dataclasses.replace(pool, containerd={})) for phase in untouched}
    return phases | {
        str(phase): declared.digest_of(phase, pool) for phase in (Phase.KUBEADM, Phase.EXTRAS)[: 1 + has_extras]
    }


def _run(context: RunContext, found: FoundMachine, script: Script) -> None:
    with contextlib.closing(context.session.logins.reach(found)[1]) as shell:
        output_of(shell, script, timeout=context.session.fleet.timeout("phase", found.spec.pool))


def disown(context: RunContext, operation: Operation) -> None:
    found = context.found(operation)
    context.node(operation)
    context.session.begin(found.name, "taking our marks off")
    _run(context, found, disown_script(operation.uid))
    context.session.api.ask("the Node", partial(unmark_node, name=found.name), subject=found.name)


def unrecord_cluster(context: RunContext, operation: Operation) -> None:
    """The journal goes last, as it is what tells the next run to go on."""
    session, ask = context.session, context.session.api.ask
    session.begin(context.cluster.name, "it is no longer ours")
    if not context.cluster.join:
        for name in ask("the add-ons", kube_addons.read_records):
            ask("an add-on's record", partial(kube_addons.delete_record, name=name))
        ask("the cluster's record", lambda client: client.delete(kube_cluster.RECORD))
    ask("the journal's end", partial(delete_journal, cluster=context.cluster.name))
    session.lease.release(delete=True)


HANDLERS = {
    Kind.NOTE_ADOPTION: Handler(act=note),
    Kind.RECORD_CLUSTER: Handler(act=record_cluster),
    Kind.ADOPT: Handler(act=adopt),
    Kind.DISOWN: Handler(act=disown),
    Kind.UNRECORD_CLUSTER: Handler(act=unrecord_cluster),
}
