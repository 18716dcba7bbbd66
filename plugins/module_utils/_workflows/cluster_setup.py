"""What our own cluster needs as a whole: the pod network, kubeadm's shared settings and our record."""

from __future__ import annotations

from .._host.kubeadm import upload_configuration_script
from .._host.shell import output_of
from .._kube import cluster as kube_cluster
from .._model.digest import digest
from .._model.phases import Phase, Reason
from .._model.spec import Bootstrap
from .._model.world import World
from .session import ClusterSession
from .visit import visit


def configure_cluster(session: ClusterSession, world: World, *, just_started: bool = False) -> None:
    """The record is written last, so that work which is cut off is done again."""
    cluster, facts, ask = session.cluster, world.facts, session.access.ask
    if cluster.join:
        return
    record = {key: value for key, value in facts.record.items() if key != "format"}
    wanted = {"version": str(facts.version), **record, **session.declared.cluster_record()}
    wanted["init_configuration"] = record.get("init_configuration", wanted["init_configuration"])
    pending = any(
        node.alive
        and (pool := cluster.pool(node.pool))
        and Phase.ENDPOINT in session.declared.stale_phases(node, pool, world)
        for node in world.nodes.values()
        if node.complete and not node.activity
    )
    if facts.stable_name and not pending:
        wanted["endpoints"] = ",".join(world.api_addresses)
    if wanted == record:
        return
    session.begin(cluster.name, "configuring the cluster")
    changed = {key for key in wanted if wanted[key] != record.get(key)}
    if "cni" in changed and cluster.network.cni == "builtin":
        ask("the pod network's rights", kube_cluster.allow_builtin_network)
    if "configuration" in changed and not just_started:
        _upload_configuration(session, world)
    if "manifests" in changed:
        ask("network.manifests", lambda client: kube_cluster.apply_manifests(client, session.declared.manifests))
    if changed & {"configuration", "endpoints"} and not just_started:
        state = digest((wanted["configuration"], wanted.get("endpoints")))
        ask("kube-proxy", lambda client: kube_cluster.refresh_kube_proxy(client, state))
    ask("the cluster's record", lambda client: kube_cluster.write_record(client, wanted))


def _upload_configuration(session: ClusterSession, world: World) -> None:
    found, facts = session.access.control_plane.found, world.facts
    if found.spec.pool.bootstrap is Bootstrap.SCRIPTS:
        return
    with visit(session, found, world.nodes.get(found.name), Reason.FAILED_UPDATE) as host:
        script = upload_configuration_script(host.inputs(), host.scripts.kubeadm_version(facts), facts.endpoint)
        session.access.ask(
            "the upload of kubeadm's settings", lambda _: output_of(host.shell, script, timeout=session.access.patience)
        )
