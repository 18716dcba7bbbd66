"""How a machine differs from its pool, key by key, with the old and the new value."""

from __future__ import annotations

from collections.abc import Iterable

from .._model.declaration import NETWORK_REVISION, Declaration, network_inputs
from .._model.digest import digest
from .._model.node import Node, annotation_changes, label_changes, owned, recorded, taint_id, wanted_taints
from .._model.phases import Phase
from .._model.pod_networks import cni_to_record
from .._model.settings import (
    NOT_RECORDED,
    NOT_SET,
    Change,
    annotation_settings,
    build_key,
    build_settings,
    changes_between,
    cluster_settings,
    phase_settings,
)
from .._model.spec import Bootstrap, ClusterSpec, PoolSpec
from .._model.update import Due, due_on
from .._model.world import FoundMachine, World

_GROUPS = {
    Phase.TRUST: ["proxy", "trusted_cas"],
    Phase.EXTRAS: ["files", "sysctl", "kernel_modules", "packages", "ssh"],
    Phase.RUNTIME: ["registries"],
    Phase.KUBEADM: ["kubeadm"],
}
BLANK_DISK = Change("disk", "joined", "blank, and its token spent")


def needing_replacement(declared: Declaration, world: World, found: FoundMachine) -> list[Change]:
    """What only a new machine can change."""
    pool, node, marks = found.spec.pool, world.nodes.get(found.name), found.machine.marks
    changes = [
        Change(drift.field, drift.before, drift.after) for drift in found.drift if drift.before and not drift.in_place
    ]
    if marks and (built := [drift.field for drift in found.drift if not (drift.in_place or drift.before)]):
        old = world.journal.settings.get(build_key(marks.built))
        changes += changes_between(old, build_settings(declared, pool), built, pool.backend)
    if node and node.record and node.complete and not world.is_stale(node):
        due = due_on(declared, world, node.name, node.record, pool)
        changes += of_phases(declared, world, node, pool, due.changed) if changes or due.needs_new_machine(pool) else ()
    if node and pool.bootstrap is Bootstrap.CLOUD_INIT and world.is_stale(node):
        changes.append(BLANK_DISK)
    if changes or pool.rollout.strategy == "replace" or pool.bootstrap is Bootstrap.CLOUD_INIT:
        changes += of_version(node, pool)
    return changes


def of_version(node: Node | None, pool: PoolSpec) -> list[Change]:
    differs = node and node.version and node.version != pool.kubernetes_version
    return [Change("kubernetes_version", str(node.version), str(pool.kubernetes_version))] if node and differs else []


def of_size(found: FoundMachine) -> list[Change]:
    return [Change(drift.field, drift.before or NOT_RECORDED, drift.after or "as declared") for drift in found.drift]


def of_phases(declared: Declaration, world: World, node: Node, pool: PoolSpec, phases: Iterable[Phase]) -> list[Change]:
    changes = []
    for phase in phases:
        if node.record and phase is Phase.ENDPOINT:
            changes.append(of_addresses(",".join(node.record.endpoints), world))
        elif node.record and phase is Phase.NETWORK:
            changes.append(_of_network(node.record.condition(phase).digest, tunnel=declared.cluster.network.tunnel))
        elif node.record:
            never = dict[str, str]() if phase is Phase.EXTRAS and phase not in node.record.conditions else None
            old = world.journal.settings.get(f"{phase}.{node.record.condition(phase).digest}", never)
            changes += changes_between(old, phase_settings(declared, phase, pool), _GROUPS[phase])
    return list(dict.fromkeys(changes))


def of_settings(declared: Declaration, world: World, node: Node, pool: PoolSpec, due: Due) -> list[Change]:
    changes = of_phases(declared, world, node, pool, due.changed)
    changes += [Change(f"hooks.{phase}", "as it was", "as declared") for phase in due.update.hooks]
    changes += [
        Change(ascii(path)[1:-1], "changed by hand", "as declared") for path in world.changed_files.get(node.name, ())
    ]
    return changes + (_of_record(declared, world, "api_endpoint") if pool.is_control_plane else [])


def _of_record(declared: Declaration, world: World, key: str) -> list[Change]:
    old, new = world.facts.record.get(key, ""), declared.cluster_record()[key]
    return [Change(key, old or NOT_SET, new or NOT_SET)] * bool(
        old != new and world.facts.stable_name and world.facts.record
    )


def _of_network(applied: str, *, tunnel: bool) -> Change:
    if applied == digest(network_inputs(tunnel=not tunnel)):
        return Change("network.tunnel", str(not tunnel).lower(), str(tunnel).lower())
    return Change("the built-in network", "an earlier revision", f"revision {NETWORK_REVISION}{', tunnel' * tunnel}")


def of_addresses(old: str, world: World) -> Change:
    return Change("the API's addresses", old[:200] or NOT_RECORDED, ",".join(world.api_addresses))


def of_labels(node: Node, cluster: ClusterSpec, found: FoundMachine) -> list[Change]:
    pool = found.spec.pool
    changes = [
        Change(f"labels.{key}", node.labels.get(key, NOT_SET), NOT_SET if value is None else value)
        for key, value in label_changes(node, cluster, pool, found.machine).items()
    ]
    if annotations := annotation_changes(node, pool):
        had = {key: node.annotations[key] for key in annotations if key in node.annotations}
        wanted = {key: value for key, value in annotations.items() if value is not None}
        changes += changes_between(annotation_settings(had), annotation_settings(wanted), ["annotations"])
    if (taints := wanted_taints(node, pool)) is not None:
        old, new = ({taint_id(taint): taint.get("value") or "set" for taint in each} for each in (node.taints, taints))
        differing = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
        changes += [Change(f"taints.{key}", old.get(key, NOT_SET), new.get(key, NOT_SET)) for key in differing]
    if not changes and node.record and owned(pool) != recorded(node.record):
        return [Change("our labels and taints", "as recorded", "as declared")]
    return changes


def of_cluster(declared: Declaration, world: World) -> list[Change]:
    record, wanted, changes = world.facts.record, declared.cluster_record(), []
    shared = ["kubeadm"] + ["certificates"] * bool(declared.cluster.certificates.validity)
    for key, groups in (("configuration", shared), ("manifests", ["network"])):
        if record.get(key) != wanted[key]:
            old = world.journal.settings.get(f"{key}.{record.get(key)}")
            changes += changes_between(old, cluster_settings(declared, key), groups)
    changes += [*_of_record(declared, world, "api_endpoint"), *_of_record(declared, world, "kube_vip")]
    if record.get("cni") != (cni := cni_to_record(declared.cluster, world.facts)):
        changes.append(Change("network.cni", record.get("cni", NOT_RECORDED), cni))
    if (policies := declared.policies(world)) not in ("", record.get("policies")):
        changes.append(Change("network.policies", record.get("policies", "ignore"), policies))
    return changes
