"""Applying and removing add-ons. A record lists an object before it is applied, and until it is gone."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from .._base.errors import Stale
from .._base.waiting import NotYet
from .._kube.addons import Revision, delete_record, read_records, read_releases, write_record
from .._kube.client import ApiError, KubeClient
from .._kube.objects import Kinds, why_not_running
from .._model.addons import Addon, AddonRecord
from .._model.manifests import Manifest, Reference, owner_of, with_label
from .._model.naming import some
from .._model.settings import chart_settings
from .._observe.addons import kubeconfig_for_helm, lost_by_helm, may_apply, wanted_addons
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler

NAMESPACES = "/api/v1/namespaces"


def apply(context: RunContext, operation: Operation) -> None:
    session, contents, name = context.session, context.session.addons, operation.arguments["name"]
    records, kinds = session.api.ask("the add-ons", read_records), Kinds()
    addons = wanted_addons(session, context.control_planes().facts, records, gated="gated" in operation.arguments)
    position, addon = next((position, addon) for position, addon in enumerate(addons) if addon.name == name)
    objects, before = contents.objects(addon), records.get(name, AddonRecord())
    listed = [Reference.of(each, addon.namespace).encode() for each in objects if not addon.is_release]
    record = dataclasses.replace(
        before,
        namespace=addon.namespace,
        position=position,
        is_release=addon.is_release,
        pod_network=addon.pod_network,
        early=addon.before_nodes,
        leaving=False,
        stamp="",
        objects=list(dict.fromkeys([*before.objects, *listed])),
        settings=before.settings or ({"version": addon.version} if addon.pod_network else {}),
    )
    session.begin(name, "applying the add-on")
    session.api.ask("its record", partial(write_record, name=name, record=record), subject=name)
    _apply_objects(context, kinds, addon, objects)
    if addon.is_release:
        record = dataclasses.replace(record, revision=_upgrade(context, operation, addon))
    _prune(context, kinds, operation)
    settings = chart_settings(addon, contents.secrets(addon)) if addon.chart else {}
    record = dataclasses.replace(
        record, stamp=contents.stamp(addon), sources=contents.sources(addon), objects=listed, settings=settings
    )
    session.api.ask("its record", partial(write_record, name=name, record=record), subject=name)


def _apply_objects(context: RunContext, kinds: Kinds, addon: Addon, objects: Sequence[Manifest]) -> None:
    ask = partial(context.session.api.ask, subject=addon.name)

    def put(client: KubeClient, manifest: Manifest) -> Reference | NotYet | None:
        reference = Reference.of(manifest, addon.namespace)
        if (found := kinds.find(client, reference)) and not may_apply(addon, found[1]):
            if addon.is_release or reference.kind == "Namespace":
                return None
            raise Stale(f"{reference} has been made by somebody else.")
        result = kinds.apply(client, with_label(manifest, addon.name), addon.namespace)
        return result if isinstance(result, NotYet) else reference

    def runs(client: KubeClient, reference: Reference) -> bool | NotYet:
        found = kinds.find(client, reference)
        return NotYet(why) if found and (why := why_not_running(found[1])) else True

    if not any(each["kind"] == "Namespace" and each["metadata"]["name"] == addon.namespace for each in objects):
        ask("its namespace", partial(_make_namespace, addon=addon))
    applied = [ask(str(Reference.of(each, addon.namespace)), partial(put, manifest=each)) for each in objects]
    awaited = ("CustomResourceDefinition", *("Deployment", "StatefulSet", "DaemonSet", "Job") * addon.waits)
    for reference in applied:
        if reference and reference.kind in awaited:
            ask(str(reference), partial(runs, reference=reference))


def _make_namespace(client: KubeClient, addon: Addon) -> None:
    """It is never deleted, as others may have put their things in it."""
    if client.get(f"{NAMESPACES}/{addon.namespace}") is None:
        labels = {"pod-security.kubernetes.io/enforce": "privileged"} if addon.pod_network else {}
        client.create(NAMESPACES, {"metadata": {"name": addon.namespace, "labels": labels}})


def _revisions(context: RunContext, name: str, namespace: str) -> list[Revision]:
    return context.session.api.ask("its release", partial(read_releases, names=[name])).get((namespace, name), [])


def _upgrade(context: RunContext, operation: Operation, addon: Addon) -> int:
    """Gives the revision."""
    session, contents, name = context.session, context.session.addons, addon.name
    revisions = _revisions(context, name, addon.namespace)
    if revisions and not revisions[-1].is_ours:
        raise Stale(f"The release {addon.namespace}/{name} has been made by somebody else.")
    if revisions and revisions[-1].status.startswith("pending"):
        # Helm would refuse for good. Its objects stay, and the next revision takes them over.
        pending = revisions.pop()
        session.begin(name, f"dropping revision {pending.number}, which a killed run left {pending.status}")
        session.api.ask("its release", lambda client: client.delete(pending.path, uid=pending.uid))
    elif revisions and revisions[-1].status == "uninstalling":
        session.begin(name, "ending the removal that a killed run began")
        contents.helm.uninstall(name, addon.namespace, kubeconfig_for_helm(session), session.api.patience)
        revisions = []
    chart = (addon, contents.archive(addon), contents.values(addon), kubeconfig_for_helm(session))
    if revisions:
        _require_approved(
            operation, lost_by_helm(session, name, addon.namespace, revisions, contents.helm.try_out(*chart))
        )
    session.begin(name, "running helm")
    contents.helm.upgrade(*chart, session.api.patience)
    return _revisions(context, name, addon.namespace)[-1].number


def _require_approved(operation: Operation, lost: Sequence[str]) -> None:
    if more := [each for each in lost if each not in operation.arguments.get("loses", ())]:
        raise Stale(f"It would delete {some(more)}, which the plan did not show.")


def _prune(context: RunContext, kinds: Kinds, operation: Operation) -> None:
    """In the reverse of the order in which they came, and only the very objects that the plan has named."""
    name = operation.arguments["name"]

    def delete(client: KubeClient, uid: str, reference: Reference) -> None:
        found = kinds.find(client, reference)
        if found and found[1]["metadata"]["uid"] == uid and owner_of(found[1]) == name:
            options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
            try:
                client.request("DELETE", found[0], body=options)
            except ApiError as error:
                if error.status != 404 and "deletionTimestamp" not in found[1]["metadata"]:
                    raise

    for uid, encoded in reversed(operation.arguments.get("prunes", {}).items()):
        reference = Reference.decode(encoded)
        context.session.begin(name, f"deleting {reference}")
        context.session.api.ask(f"the end of {reference}", partial(delete, uid=uid, reference=reference), subject=name)


def remove(context: RunContext, operation: Operation) -> None:
    session, name = context.session, operation.arguments["name"]
    if not (record := session.api.ask("the add-ons", read_records).get(name)):
        return
    session.begin(name, "removing the add-on")
    leaving = dataclasses.replace(record, stamp="", leaving=True)
    session.api.ask("its record", partial(write_record, name=name, record=leaving), subject=name)
    revisions = _revisions(context, name, record.namespace) if record.is_release else []
    if revisions and revisions[-1].is_ours:
        session.addons.helm.uninstall(name, record.namespace, kubeconfig_for_helm(session), session.api.patience)
    _prune(context, Kinds(), operation)
    session.api.ask("its record", partial(delete_record, name=name), subject=name)


HANDLERS = {Kind.APPLY_ADDON: Handler(act=apply), Kind.REMOVE_ADDON: Handler(act=remove)}
