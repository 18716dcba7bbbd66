"""Operations on the cluster as a whole: its shared settings, its tokens, and what we keep for it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from .._base.errors import MachinistError
from .._base.folders import write_private
from .._base.waiting import NotYet
from .._host.encryption import read_keys
from .._kube import cluster as kube_cluster
from .._kube import kube_proxy, network_policies, tokens
from .._kube.journal import delete_journal
from .._kube.kubeconfig_file import remove_ours
from .._kube.objects import Kinds
from .._model.declaration import UNPUBLISHED, UPLOADING
from .._model.digest import digest
from .._model.encryption import RESOURCES
from .._model.phases import Reason
from .._model.pod_networks import MOVING, behind_gate, cni_to_record, is_gated, is_moving
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler
from .bootstrap.methods import method_of
from .records import note_applied, write_cluster_record
from .visit import visit


def configure(context: RunContext, operation: Operation) -> None:
    """The record is written last, so that work which is cut off is done again."""
    session, cluster, view = context.session, context.cluster, context.control_planes()
    record, ask, just_started = view.facts.record, session.api.ask, operation.arguments["just_started"]
    wanted = {"version": str(view.facts.version), **record, **session.declared.cluster_record()}
    wanted["cni"] = cni_to_record(cluster, view.facts)
    wanted.pop(MOVING, None)
    wanted |= {MOVING: "true"} if is_moving(cluster, view.facts) else {}
    wanted |= {"policies": mode} if (mode := operation.arguments["policies"]) else {}
    wanted["init_configuration"] = record.get("init_configuration", wanted["init_configuration"])
    if not record and view.facts.stable_name:
        wanted["endpoints"] = ",".join(view.api_addresses)
    changed = {key for key in wanted if wanted[key] != record.get(key)}
    session.begin(cluster.name, "configuring the cluster")
    note_applied(context)
    if "cni" in changed and cluster.network.cni == "builtin":
        ask("the pod network's rights", kube_cluster.allow_builtin_network)
    if "policies" in changed:
        ask("network.policies", partial(network_policies.apply_mode, mode=mode))
    if not record and view.facts.encrypts:
        server = session.api.control_plane
        keys = ask("the keys", lambda _: read_keys(server.shell, server.found.name))
        wanted[RESOURCES] = " ".join(keys.encrypted)
    if uploads := set() if just_started else session.declared.stale_uploads(view.facts):
        _upload(context, operation, uploads, wanted)
        wanted.pop(UNPUBLISHED, None)
    if "manifests" in changed:
        apply_network_manifests(context, gated=is_gated(cluster, context.planned))
    wanted.pop(UPLOADING, None)
    write_cluster_record(context, wanted)


def apply_network_manifests(context: RunContext, *, gated: bool) -> None:
    kinds = Kinds()
    for manifest in context.session.declared.manifests:
        applying = partial(kinds.apply, manifest=behind_gate(manifest) if gated else manifest)
        context.session.api.ask("network.manifests", applying)


def _upload(context: RunContext, operation: Operation, uploads: Collection[str], wanted: Mapping[str, str]) -> None:
    """The record says first that this has begun, in case the declaration is put back after a run that was cut off."""
    session, facts, ask = context.session, context.control_planes().facts, context.session.api.ask
    if facts.record:
        write_cluster_record(context, {**facts.record, UPLOADING: " ".join(sorted(uploads))})
    add_ons = session.declared.add_ons(uploads)
    before = (
        ask("kube-proxy's settings", lambda client: client.get(kube_proxy.SETTINGS))
        if "kube-proxy" in add_ons
        else None
    )
    found = session.api.control_plane.found
    there = dataclasses.replace(operation, machine=found.name, pool=found.spec.pool.name)
    with visit(context, there, Reason.FAILED_UPDATE) as host:
        method_of(host.pool).upload_configuration(host, facts, add_ons)
    if before:
        _prove_kube_proxy(context, before["data"], _state_of_kube_proxy(wanted))


def _prove_kube_proxy(context: RunContext, before: Mapping[str, str], state: str) -> None:
    ask = context.session.api.ask
    ask("kube-proxy", partial(kube_proxy.refresh_kube_proxy, state=state, warily=True))
    works, words = ask(
        "a kube-proxy with the new settings", lambda client: kube_proxy.verdict_on(client, state) or NotYet()
    )
    if not works:
        ask("kube-proxy's settings", lambda client: client.patch(kube_proxy.SETTINGS, {"data": before}))
        ask("kube-proxy", partial(kube_proxy.refresh_kube_proxy, state=digest(before)))
        raise MachinistError(f"kube-proxy fails with the new settings, so it has the old ones again.\n{words}".strip())


def _state_of_kube_proxy(record: Mapping[str, str]) -> str:
    return digest((record.get("kube_proxy_configuration"), record.get("endpoints")))


def record_endpoints(context: RunContext, addresses: Sequence[str]) -> None:
    record = context.control_planes().facts.record
    if record and record.get("endpoints") != ",".join(addresses):
        context.session.begin(context.cluster.name, "recording the API's addresses")
        record = {**record, "endpoints": ",".join(addresses)}
        in_its_place = record.get("cni") == "cilium" and not context.cluster.network.kube_proxy
        refresh = kube_proxy.refresh_cilium if in_its_place else kube_proxy.refresh_kube_proxy
        context.session.api.ask("kube-proxy", partial(refresh, state=_state_of_kube_proxy(record)))
        write_cluster_record(context, record)


def revoke_tokens(context: RunContext, operation: Operation) -> None:
    """All of ours, but for those that machines still booting have in their user data."""
    session = context.session
    found = session.api.ask("the join tokens", partial(tokens.list_tokens, cluster=context.cluster.name))
    for name, purpose in found.items():
        if operation.arguments.get("every") or purpose not in context.machines or fresh.node(session, purpose):
            session.begin(context.cluster.name, "revoking a join token")
            session.api.ask("the end of a token", partial(tokens.revoke, name=name, purpose=purpose))


def set_token(context: RunContext, operation: Operation) -> None:
    """The earlier ones go first, so that a run which is cut off leaves none that no file tells of for long."""
    session, view = context.session, context.control_planes()
    name, seconds, path = operation.arguments["name"], operation.arguments["seconds"], Path(operation.arguments["path"])
    session.begin(context.cluster.name, f"{'making' if seconds else 'revoking'} the join token {name}")
    for old in session.api.ask("the tokens", partial(tokens.list_requested, cluster=context.cluster.name, name=name)):
        session.api.ask("the end of a token", partial(tokens.revoke, name=tokens.secret_name(old), purpose=name))
    if not seconds:
        path.unlink(missing_ok=True)
        return
    given, stable_name = context.invitations.on_request(view.facts, name, seconds), view.facts.stable_name
    words = ["kubeadm", "join", given.endpoint, "--token", given.token, "--discovery-token-ca-cert-hash", given.ca_hash]
    content = {
        "token": given.token,
        "ca_cert_hash": given.ca_hash,
        "endpoint": given.endpoint,
        "command": shlex.join(words),
        "hosts": [f"{address} {stable_name}" for address in view.api_addresses if stable_name],
    }
    write_private(path, json.dumps(content, indent=2) + "\n")


def remove_kubeconfig(context: RunContext, operation: Operation) -> None:
    uids = {name: found.machine.uid for name, found in context.planned.machines.items()}
    if remove_ours(Path(context.cluster.kubeconfig), context.cluster.name, context.session.api.ca, uids):
        context.session.begin(context.cluster.name, f"taken out of {context.cluster.kubeconfig}")


def leave(context: RunContext, operation: Operation) -> None:
    """The last of a teardown: the key of local machines, and in somebody else's cluster the journal and the Lease."""
    session, key = context.session, context.session.logins.own_key
    session.begin(context.cluster.name, "torn down")
    for file in session.logins.files:
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # It is not there, or holds something of the user's.
        key.parent.rmdir()
    if context.cluster.join:
        session.api.ask("the journal's end", partial(delete_journal, cluster=context.cluster.name))
        session.lease.release(delete=True)


HANDLERS = {
    Kind.CONFIGURE_CLUSTER: Handler(act=configure),
    Kind.SET_TOKEN: Handler(act=set_token),
    Kind.REVOKE_TOKENS: Handler(act=revoke_tokens),
    Kind.REMOVE_KUBECONFIG: Handler(act=remove_kubeconfig),
    Kind.LEAVE_CLUSTER: Handler(act=leave),
}
