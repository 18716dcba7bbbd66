"""Operations that bring a node to a new version in place."""

from __future__ import annotations

from functools import partial

from .._base.errors import Refused
from .._host.packages import newer_containerd_script
from .._kube import cluster as kube_cluster
from .._model.phases import Reason
from .._model.unchangeable import too_new
from .._model.values import KubernetesVersion, Version
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler, Verdict
from .awaiting import await_node
from .bootstrap.methods import method_of
from .phase_scripts import once
from .records import publish, write_cluster_record
from .visit import visit


def _version(operation: Operation) -> Version:
    return KubernetesVersion().parse(operation.arguments["version"], "version")


def announce(context: RunContext, operation: Operation) -> None:
    version = _version(operation)
    context.session.begin(context.cluster.name, f"new control planes will run {version}")
    context.session.api.ask(
        "kubeadm's settings", partial(kube_cluster.announce, keys={"kubernetesVersion": f"v{version}"})
    )


def upgrade_components(context: RunContext, operation: Operation) -> None:
    """On the first control plane it is also the cluster's part. A worker takes the version that the cluster has."""
    publish(context)
    facts, control_plane = context.control_planes().facts, context.is_control_plane(operation)
    whole_cluster = control_plane and facts.record.get("version") != operation.arguments["version"]
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        version = _version(operation) if control_plane else host.scripts.kubeadm_version(facts)
        method_of(host.pool).upgrade_components(host, version, whole_cluster=whole_cluster)
    if whole_cluster:
        write_cluster_record(context, {**facts.record, "version": str(version)})


def has_old_kubelet(context: RunContext, operation: Operation) -> Verdict:
    node = context.node(operation)
    if problem := too_new(context.pool(operation), context.control_planes()):
        raise Refused(problem)
    return Verdict.DONE if node and node.version == _version(operation) else Verdict.READY


def upgrade_containerd(context: RunContext, operation: Operation) -> None:
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        host.run(once(newer_containerd_script(host.pool.packages)))


def upgrade_kubelet(context: RunContext, operation: Operation) -> None:
    version = _version(operation)
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        method_of(host.pool).upgrade_kubelet(host, context.control_planes().facts)
    await_node(context, host.found, f"the kubelet {version}", lambda node: node.version == version)


HANDLERS = {
    Kind.ANNOUNCE_VERSION: Handler(act=announce),
    Kind.UPGRADE_COMPONENTS: Handler(act=upgrade_components),
    Kind.UPGRADE_CONTAINERD: Handler(act=upgrade_containerd),
    Kind.UPGRADE_KUBELET: Handler(check=has_old_kubelet, act=upgrade_kubelet),
}
