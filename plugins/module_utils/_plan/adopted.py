"""What limits every plan in a cluster that was adopted."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from .._base.errors import Refused
from .._model.journal import Adoption, Limit, Standing
from .._model.machine import Grade
from .._model.naming import some
from .._model.phases import Phase
from .._model.spec import ClusterSpec
from .._model.world import ApiState, World
from .operation import Kind, Operation
from .plan import Step

GRADES: Mapping[Grade | None, str] = {
    Grade.RUNTIME: "its runtime is not containerd",
    Grade.LAYOUT: "its kubelet or certificates are not set up as kubeadm does it",
}
_LIMITS = {
    Limit.NO_ENDPOINT: "No control plane can be added or removed, as the cluster has no controlPlaneEndpoint.",
    Limit.LOCAL_PROXY: "Workers call the API through a proxy of their own, which new ones must get by files.",
    Limit.NO_TOKENS: "No node can join, as the ConfigMap cluster-info cannot be read anonymously.",
}
_UPGRADES = (Kind.UPGRADE_COMPONENTS, Kind.UPGRADE_CONTAINERD, Kind.UPGRADE_KUBELET)
_JOINS = (Kind.JOIN, Kind.AWAIT_JOIN)


def limits_in_words(adoption: Adoption, grades: Mapping[str, Grade]) -> list[str]:
    words = [text for limit, text in _LIMITS.items() if limit in adoption.limits]
    if adoption.holders and Limit.NO_ENDPOINT not in adoption.limits:
        words.append(f"{some(adoption.holders)} cannot be removed, as the API's address leads there alone.")
    for grade, why in GRADES.items():
        if names := sorted(name for name in grades if grades[name] is grade):
            words.append(f"{some(names)} can be drained, rebooted and removed, but not upgraded or set up: {why}.")
    return words


def require_whole_adoption(world: World) -> None:
    """Without the API, a host that is still a stranger beside an adopted one is the only sign of a cut-off run."""
    adoption = world.journal.adoption
    if adoption and adoption.standing is not Standing.DONE:
        what = "An adoption" if adoption.standing is Standing.BEGUN else "A release"
        raise Refused(f"{what} of this cluster has not ended.", hint="Run adopt, or release.")
    if world.api is ApiState.UP:
        return
    strangers = sorted(name for backend, _, name in world.strangers if backend == "ssh")
    if strangers and any(found.machine.marks and found.machine.marks.adopted for found in world.machines.values()):
        problem = f"Some hosts are adopted, {some(strangers)} is not, and the API does not answer."
        raise Refused(problem, hint="Mend the API and run adopt or release, or list only our hosts.")


def limited(step: Step, cluster: ClusterSpec, world: World) -> Step:
    adoption = world.journal.adoption
    if adoption is None:
        return step
    made = {operation.machine for operation in step.operations if operation.kind is Kind.CREATE}
    refusals = (text for op in step.operations for text in _refusals(op, adoption, cluster, world, op.machine in made))
    renders = (
        op.machine for op in step.operations if op.kind is Kind.UPGRADE_COMPONENTS or _applies(op, Phase.KUBEADM)
    )
    losses = [
        f"loses on {name} what no declaration can say: {lost}"
        for name in dict.fromkeys(renders)
        if name in world.nodes and (lost := adoption.unexpressed.get(f"{name} {world.nodes[name].version}"))
    ]
    approval = "; ".join(filter(None, [step.approval, *losses]))
    return dataclasses.replace(step, refusal=step.refusal or next(refusals, ""), approval=approval)


def _applies(operation: Operation, phase: Phase) -> bool:
    return operation.kind is Kind.APPLY_SETTINGS and phase in operation.arguments["phases"]


def _refusals(
    operation: Operation, adoption: Adoption, cluster: ClusterSpec, world: World, anew: bool
) -> Iterator[str]:
    """`anew`: its step resets the machine, and claims it again."""
    name, kind, pool = operation.machine, operation.kind, cluster.pool(operation.pool)
    found = world.machines.get(name)
    marks = found.machine.marks if found else None
    if marks and (why := GRADES.get(marks.adopted)):
        if kind in (*_UPGRADES, Kind.CREATE) or _applies(operation, Phase.KUBEADM):
            yield (
                f"{name} cannot be upgraded or set up, as {why}. Put other machines in its place and remove it; "
                "until then, let its pool keep its kubernetes_version and kubeadm settings."
            )
        if marks.adopted is Grade.RUNTIME and _applies(operation, Phase.RUNTIME):
            yield f"{name} cannot take settings of containerd, as {why}. Give its pool skip_phases: [runtime]."
    if kind in _JOINS and pool and (anew or not (marks and marks.adopted)):
        declared = {file.path for file in pool.files}
        if Limit.NO_TOKENS in adoption.limits:
            yield f"{_LIMITS[Limit.NO_TOKENS]} Allow that, and run adopt again."
        if pool.is_control_plane and Limit.NO_ENDPOINT in adoption.limits:
            yield _LIMITS[Limit.NO_ENDPOINT]
        named = [p for p in adoption.needed_files if p not in declared and p in str(cluster.kubeadm)]
        if pool.is_control_plane and named and not pool.hooks:
            yield f"A new control plane needs {some(named)}, which a flag names. Add that to files."
        has_proxy = any(path.startswith("/etc/kubernetes/manifests/") for path in declared)
        if Limit.LOCAL_PROXY in adoption.limits and not (pool.is_control_plane or has_proxy):
            yield f"{_LIMITS[Limit.LOCAL_PROXY]} Without it {name} would reach no Service."
    if kind is Kind.REMOVE_MEMBER and operation.node_uid and name in world.nodes:
        if name in adoption.holders or Limit.NO_ENDPOINT in adoption.limits:
            yield f"{name} cannot be removed, as the API's address {world.facts.endpoint} leads there alone."
        if Limit.LOCAL_PROXY in adoption.limits and not _proxies_know_another(name, cluster, world):
            yield f"{name} cannot be removed until the workers' proxies know another control plane. See files."


def _proxies_know_another(name: str, cluster: ClusterSpec, world: World) -> bool:
    others = [f"{node.address}:".encode() for node in world.control_plane_nodes if node.name != name]
    workers = [pool for pool in cluster.pools if pool.makes_nodes and pool.count and not pool.is_control_plane]
    return all(any(other in file.data for file in pool.files for other in others) for pool in workers)
