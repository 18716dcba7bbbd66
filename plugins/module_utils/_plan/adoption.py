"""The goals of adopt and release. Both write nothing but our marks, between two entries of the journal."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.findings import Findings, findings_of
from .._model.found_components import normal
from .._model.journal import Adoption, Limit, Standing
from .._model.merge import merge
from .._model.naming import some
from .._model.node import annotation_changes, wanted_taints
from .._model.settings import changes_between, flattened
from .._model.spec import Bootstrap, PoolSpec
from .._model.stock import own_of_kube_proxy, own_of_kubelet
from .._model.stored import fields_of
from .._model.survey import Survey
from .._model.unchangeable import check_unchangeable, check_versions
from .._model.world import World
from .._model.yaml_text import AsKubectl, read_documents
from .adopted import limits_in_words
from .chain import Chain, Subject
from .operation import Kind, Stage
from .plan import Action, Plan, Step

MOST_CHARACTERS = 300


def adopt(declared: Declaration, world: World, survey: Survey) -> Plan:
    """The machines of `world` are the declared hosts that are Nodes. Those without marks are to be adopted."""
    cluster, before = declared.cluster, world.journal.adoption
    if before is None and (world.facts.record or world.journal.hosts):
        name = world.facts.record.get("name", cluster.name)
        raise Refused(f"It is already ours, as {name}, and so cannot be adopted.", hint="Run provision.")
    check_unchangeable(declared, world)
    check_versions(cluster, world)
    findings = findings_of(survey, cluster.name)
    new = sorted(name for name, found in world.machines.items() if not found.machine.marks)
    refusals = [*findings.refusals, *_unfit(declared, world, survey, new)] if new or not before else []
    if new and not refusals and (differences := sorted({*_differences(declared, world, survey, findings, new)})):
        refusals.append(
            f"The declaration differs from the cluster, which has the first value: {some(differences, 20)}. "
            "Adopt it as discover writes it, with SSH, and change it afterwards."
        )
    if refusals:
        raise Refused(f"{cluster.name} cannot be adopted. {' '.join(refusals[:10])} Nothing has changed.")
    lost = {name: "; ".join(findings.nodes[name].unexpressed) for name in new if findings.nodes[name].unexpressed}
    adoption = dataclasses.replace(
        before or Adoption(standing=Standing.BEGUN, needed_files=findings.needed_files),
        standing=Standing.DONE,
        limits=list(map(str, findings.limits)),
        holders=list(findings.holders),
        unexpressed={
            **(before.unexpressed if before else {}),
            **{f"{name} {world.nodes[name].version}": text[:MOST_CHARACTERS] for name, text in lost.items()},
        },
    )
    if adoption == before and not new:
        return Plan(cluster, [])
    opening, steps = Chain(stage=Stage.MEND), []
    if new:
        opening.add(Kind.NOTE_ADOPTION, **fields_of(dataclasses.replace(adoption, standing=Standing.BEGUN)))
        if not (cluster.join or world.facts.record):
            opening.add(Kind.RECORD_CLUSTER, record=declared.cluster_record())
        approval = f"adopts {cluster.name}, whose hosts a teardown or a removal then resets"
        steps.append(Step(Action.ADOPT, "", "", "our record and journal", opening.take(), approval=approval))
    for name in sorted(new, key=lambda name: not world.is_control_plane(name)):
        steps.append(_adopt_host(declared, world, survey, findings, name))
    closing = Chain(stage=Stage.END)
    closing.add(Kind.NOTE_ADOPTION, **fields_of(adoption))
    steps.append(Step(Action.RECORD, "", "", "the adoption and its limits", closing.take()))
    notes = limits_in_words(adoption, {name: findings.nodes[name].grade for name in new})
    notes += ["Its etcd and control planes stay their owner's."] * bool(cluster.join)
    notes += [f"The first upgrade or change of settings would lose on {name}: {text}." for name, text in lost.items()]
    notes += ["Nothing restarts. The tool that built these nodes must not run on them again."] * bool(new)
    left = [name for name in world.other_nodes if name in findings.nodes]
    warnings = [f"{some(left)} is not declared, and stays as it is."] * bool(left and not cluster.join)
    return Plan(cluster, steps, notes=notes, warnings=warnings)


def _adopt_host(declared: Declaration, world: World, survey: Survey, findings: Findings, name: str) -> Step:
    found, node, host = world.machines[name], world.nodes[name], survey.hosts[name]
    pool, grade = found.spec.pool, findings.nodes[name].grade
    sums = {file.path: (file.mode, hashlib.sha256(file.data).hexdigest()) for file in pool.files}
    chain = Chain(stage=Stage.SETTLE, rank=int(not pool.is_control_plane), holder=name)
    address = found.spec.host.address if found.spec.host else ""
    chain.add(
        Kind.ADOPT,
        Subject(name, pool.name, f"adopted-{digest(node.uid, 24)}", node.uid),
        address=address,
        boot=host.boot_id,
        grade=str(grade),
        has_extras=bool(sums) and not any(pool.extras[1:]) and sums.items() <= host.sums.items(),
        socket=host.kubelet_flags.get("container-runtime-endpoint") or host.kubelet.get("containerRuntimeEndpoint", ""),
        target=declared.target_of(pool),
    )
    return Step(Action.ADOPT, name, pool.name, f"it is proved to be that Node; into pool {pool.name}", chain.take())


def _unfit(declared: Declaration, world: World, survey: Survey, new: Sequence[str]) -> Iterator[str]:
    cluster = declared.cluster
    if not (survey.has_own_etcd or cluster.join):
        yield "Its etcd is not kubeadm's, so only its workers can be ours. Declare them alone, with join."
        return
    if not world.machines:
        yield "No declared host has the name of one of its Nodes."
    for name in new:
        found, node = world.machines[name], world.nodes[name]
        if why := survey.why_not(name, survey.hosts[name]):
            yield f"{found.spec.host and found.spec.host.address} is not the Node {name}: {why}."
        elif node.is_control_plane != found.spec.pool.is_control_plane:
            yield f"{name} is {'a' if node.is_control_plane else 'no'} control plane, unlike its pool."
        elif found.spec.pool.bootstrap is not Bootstrap.SSH:
            yield f"{name} needs a pool with bootstrap: ssh."
        elif not (node.alive and node.address):
            yield f"Node {name} is not Ready, or has no IPv4 address. Mend it, or leave it out."
    if cluster.join:
        return
    if undeclared := [name for name, node in world.other_nodes.items() if node.is_control_plane]:
        yield f"The control planes {some(undeclared)} must be declared too."
    if world.members is None:
        yield world.unlisted.get("etcd", "etcd's members could not be read.")
    elif unhealthy := [member.label for member in world.members if not member.serves]:
        yield f"The etcd members {some(unhealthy)} are unhealthy. Mend or remove them first."
    elif len(world.members) != sum(bool(world.member_of(node.name)) for node in world.control_plane_nodes):
        yield "etcd has a member that is on no control plane. Remove it first."


def _differences(
    declared: Declaration, world: World, survey: Survey, findings: Findings, new: Sequence[str]
) -> Iterator[str]:
    """Marking a node as set up would be a lie for these, and the next change would quietly take the declared value."""
    cluster, stored = declared.cluster, survey.configuration
    shared, kubelet = cluster.kubeadm, findings.kubeadm["kubelet_configuration"]
    if not (cluster.join or world.facts.record):
        has = {
            "kubeadm": findings.kubeadm,
            "network": {"cni": "none", "kube_proxy": str(survey.kube_proxy is not None)},
            "api_endpoint": survey.endpoint * (Limit.NO_ENDPOINT not in findings.limits),
        }
        kubeadm = {
            "cluster_configuration": normal(shared.cluster_configuration, stored),
            "kubelet_configuration": own_of_kubelet(shared.kubelet_configuration, stored),
            "kube_proxy_configuration": own_of_kube_proxy(shared.kube_proxy_configuration, stored),
        }
        network = {"cni": cluster.network.cni, "kube_proxy": str(cluster.network.kube_proxy)}
        more = {"kube_vip": cluster.kube_vip, "certificates.validity": cluster.certificates.validity}
        yield from _between(has, {"kubeadm": kubeadm, "network": network, "api_endpoint": cluster.api_endpoint, **more})
    yield from _between({"cloud_provider": findings.cloud_provider}, {"cloud_provider": cluster.cloud_provider})
    for name in new:
        node, pool, found = world.nodes[name], world.machines[name].spec.pool, findings.nodes[name].kubeadm
        has, wants = (_of_pool(each, kubelet, stored) for each in (found, vars(pool.kubeadm)))
        yield from (f"{name}: {text}" for text in _between({"kubeadm": has}, {"kubeadm": wants}))
        labels = {key: node.labels[key] for key in pool.labels if key in node.labels}
        yield from (f"{name}: {text}" for text in _between({"labels": labels}, {"labels": dict(pool.labels)}))
        yield from [f"{name}: annotations"] * bool(annotation_changes(node, pool))
        yield from [f"{name}: {_taint_words(pool)}"] * (wanted_taints(node, pool) is not None)


def _taint_words(pool: PoolSpec) -> str:
    return "taints" if pool.taints else "it lacks the usual taint of a control plane (write taints: [])"


def _of_pool(kubeadm: Mapping[str, Any], kubelet: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    laid_over = merge(kubelet, kubeadm.get("kubelet_configuration", {}), joins_lists=False)
    patches = {
        name: digest(list(read_documents(patch, name, AsKubectl)) if isinstance(patch, str) else [patch])
        for name, patch in kubeadm.get("patches", {}).items()
    }
    flags = dict(kubeadm.get("kubelet_args", {}))
    return {"kubelet_configuration": own_of_kubelet(laid_over, stored), "kubelet_args": flags, "patches": patches}


def _between(has: Mapping[str, Any], wants: Mapping[str, Any]) -> list[str]:
    differing = [key for key in wants if (has.get(key) or None) != (wants[key] or None)]
    return list(map(str, changes_between(flattened(has), flattened(wants), differing))) if differing else []


def release(declared: Declaration, world: World) -> Plan:
    cluster, journal = declared.cluster, world.journal
    if journal.adoption is None:
        if world.facts.record:
            raise Refused("We have built this cluster, so it cannot do without our marks.", hint="See teardown.")
        return Plan(cluster, [])
    if others := sorted({*world.nodes, *journal.hosts} - world.machines.keys()):
        raise Refused(
            f"{some(others)} is ours, and no given host that is declared.", hint="Declare or remove it first."
        )
    if begun := sorted({*journal.machines, *journal.arrivals}):
        raise Refused(f"An earlier run has not finished its work on {some(begun)}.", hint="Run provision first.")
    opening, closing = Chain(stage=Stage.MEND), Chain(stage=Stage.END)
    opening.add(Kind.NOTE_ADOPTION, **fields_of(dataclasses.replace(journal.adoption, standing=Standing.LEAVING)))
    closing.add(Kind.UNRECORD_CLUSTER)
    approval = f"gives {cluster.name} up, and leaves it running"
    steps = [Step(Action.RECORD, "", "", "no other run may begin from here on", opening.take(), approval=approval)]
    for name in sorted(world.machines, key=lambda name: (world.is_control_plane(name), name)):
        found = world.machines[name]
        chain = Chain(stage=Stage.SETTLE, rank=int(found.spec.pool.is_control_plane), holder=name)
        chain.add(Kind.DISOWN, Subject(name, found.spec.pool.name, found.machine.uid, world.nodes[name].uid))
        steps.append(Step(Action.RELEASE, name, found.spec.pool.name, "our marks come off", chain.take()))
    return Plan(cluster, [*steps, Step(Action.RELEASE, "", "", "our records and journal go", closing.take())])
