"""What is due for the add-ons. A settled one costs a digest of its files; only another is parsed and tried out."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from .._base.errors import InvalidInput, MachinistError
from .._base.waiting import NotYet, side_by_side
from .._kube.addons import Revision, read_records, read_releases
from .._kube.client import PARALLEL_REQUESTS, ApiError, Json, KubeClient
from .._kube.objects import Kinds, Rejected
from .._model.addons import ADDON_LABEL, Addon, AddonRecord, AddonWork
from .._model.manifests import Manifest, Reference, may_hold_data, owner_of, with_label
from .._model.naming import some
from .._model.pod_networks import is_gated, network_addons
from .._model.settings import chart_settings
from .._model.spec import MachineSpec
from .._model.unchangeable import check_pod_network
from .._model.world import ApiState, ClusterFacts, World
from .session import ClusterSession

T = TypeVar("T")

MOST_SHOWN = 20
_VOLATILE = ("managedFields", "resourceVersion", "generation")


def wanted_addons(
    session: ClusterSession, facts: ClusterFacts, records: Mapping[str, AddonRecord], *, gated: bool
) -> list[Addon]:
    """In the order in which they are applied."""
    cluster, pool = session.cluster, session.cluster.control_plane_pools[0]
    subnet = str(cluster.network.node_cidr or session.fleet.backend(pool).node_subnet(MachineSpec("", pool)))
    installed = records.get(cluster.network.cni, AddonRecord()).settings.get("version", "")
    network = network_addons(cluster, facts.endpoint, subnet, installed=installed, gated=gated)
    return [*network, *sorted(cluster.addons, key=lambda addon: not addon.before_nodes)]


def with_addons(session: ClusterSession, world: World, *, deep: bool = False, briefly: bool = False) -> World:
    """`deep` compares the objects of settled manifests too. `briefly` only tells which are due."""
    if not session.cluster.control_plane_pools:
        return world
    check_pod_network(session.cluster.network.cni, world)  # Before a chart is fetched for nothing.
    is_up = world.api is ApiState.UP
    records = session.api.ask("the add-ons", read_records) if is_up else {}
    addons = wanted_addons(session, world.facts, records, gated=is_gated(session.cluster, world))
    charts = {addon.name for addon in addons if addon.is_release} | {n for n, r in records.items() if r.is_release}
    releases = session.api.ask("the releases", partial(read_releases, names=charts)) if is_up and charts else {}
    examiner = _Examiner(session, records, releases, is_up=is_up)
    due = [addon for addon in addons if not examiner.is_settled(addon) or (deep and not addon.chart)]
    names = {addon.name for addon in addons}
    leaving = [name for name, record in records.items() if name not in names and not record.pod_network]
    leaving.sort(key=lambda name: -records[name].position)
    if briefly:
        work = [AddonWork(name=addon.name, addon=addon, reason="it differs from its declaration") for addon in due]
        work += [AddonWork(name=name, reason="it is not declared") for name in leaving]
    else:
        work = examiner.examine(addons, due, leaving) if due or leaving else []
    return dataclasses.replace(world, addons=work)


def kubeconfig_for_helm(session: ClusterSession) -> Json:
    return session.api.control_plane.kubeconfig(session.api.client.endpoint.url.removeprefix("https://"))


def lost_by_helm(
    session: ClusterSession, name: str, namespace: str, revisions: Sequence[Revision], stay: Sequence[Manifest]
) -> list[str]:
    """What of a release may hold data, and is not among the objects that `stay`."""
    numbers = {each.number for each in revisions if each.status == "deployed" or each is revisions[-1]}
    helm, kubeconfig = session.addons.helm, kubeconfig_for_helm(session)
    staying = {Reference.of(each, namespace).identity for each in stay}
    return sorted(
        {
            str(reference)
            for number in numbers
            for each in helm.objects(name, namespace, number, kubeconfig)
            if (reference := Reference.of(each, namespace)).identity not in staying and may_hold_data(reference)
            if (each["metadata"].get("annotations") or {}).get("helm.sh/resource-policy") != "keep"
        }
    )


class _Examiner:
    def __init__(
        self,
        session: ClusterSession,
        records: Mapping[str, AddonRecord],
        releases: Mapping[tuple[str, str], Sequence[Revision]],
        *,
        is_up: bool,
    ) -> None:
        self._session, self._contents, self._records, self._releases = session, session.addons, records, releases
        self._is_up, self._kinds = is_up, Kinds()
        self._owners: dict[object, str] = {}  # The add-on that declares each object.
        self._kept: set[str] = set()  # The UIDs of those that exist.

    def is_settled(self, addon: Addon) -> bool:
        sources, record = self._contents.sources(addon), self._records.get(addon.name)
        if record is None or not record.stamp:
            return False
        if addon.is_release:
            newest = self._releases.get((addon.namespace, addon.name), ())[-1:]
            if [(each.number, each.status) for each in newest] != [(record.revision, "deployed")]:
                return False
        return record.sources == sources or record.stamp == self._contents.stamp(addon)

    def examine(self, addons: Sequence[Addon], due: Sequence[Addon], leaving: Sequence[str]) -> list[AddonWork]:
        for addon in (addon for addon in addons if not addon.is_release):
            if addon in due:
                references = [Reference.of(each, addon.namespace) for each in self._contents.objects(addon)]
            else:
                references = list(map(Reference.decode, self._records[addon.name].objects))
            for reference in references:
                first = self._owners.setdefault(reference.identity, addon.name)
                if first != addon.name and reference.kind != "Namespace":
                    raise InvalidInput(addon.field, f"has {reference}, as has {first}.", hint="Keep it in one.")
        work: list[AddonWork] = []
        for addon in due:
            work.append(self._of_addon(addon, early=any(each.reason for each in work)))
        work = [self._with_prunes(each) for each in (*work, *map(self._of_leaver, leaving))]
        return [each for each in work if each.reason or each.refusal or each.prunes]

    def _ask(self, call: Callable[[KubeClient], T]) -> T:
        return self._session.api.ask("the add-ons' objects", call)

    def _of_addon(self, addon: Addon, *, early: bool) -> AddonWork:
        """`early`: add-ons before it have yet to bring what it may need, so a rejection now says nothing."""
        record, objects = self._records.get(addon.name), self._contents.objects(addon)
        work = AddonWork(name=addon.name, addon=addon, target=self._contents.target(addon))
        if record and record.is_release != addon.is_release:
            refusal = f"{addon.field} cannot change between chart and manifests. Drop it in one run, then add it."
            return dataclasses.replace(work, refusal=refusal)
        verdicts = ["new"] * len(objects)
        if self._is_up:
            verdicts = side_by_side(partial(self._verdict_on, addon), objects, limit=PARALLEL_REQUESTS)
        groups: dict[str, list[str]] = {}
        defined = {each.get("spec", {}).get("group") for each in objects if each["kind"] == "CustomResourceDefinition"}
        for manifest, verdict in zip(objects, verdicts, strict=True):
            reference = Reference.of(manifest, addon.namespace)
            if verdict == "theirs" and not (addon.is_release or reference.kind == "Namespace"):
                verdict = f"{reference} exists and is not ours, so we leave it untouched. {_take_over(addon)}"
            elif verdict.endswith(".") and reference.is_custom and (early or reference.group in defined):
                verdict = "new"
            groups.setdefault("refused" if verdict.endswith(".") else verdict, []).append(
                verdict if verdict.endswith(".") else str(reference)
            )
        titles = {"new": "creates", "changed": "changes", "theirs": "leaves as they are, being another's:"}
        details = [f"{title} {some(groups[key], MOST_SHOWN)}" for key, title in titles.items() if key in groups]
        refusal = " ".join([f"{addon.field}:", *groups["refused"][:3]]) if "refused" in groups else ""
        work = dataclasses.replace(work, details=details, refusal=refusal)
        differs = bool(groups.keys() & {"new", "changed"})
        if addon.is_release:
            return self._of_release(work, addon, early=early or differs)
        if differs or not self.is_settled(addon):
            work = dataclasses.replace(work, reason=f"{len(objects)} object{'s' * (len(objects) != 1)}")
        return work

    def _verdict_on(self, addon: Addon, manifest: Manifest) -> str:
        """new, changed, same or theirs; or a sentence, why it cannot be applied."""
        found = self._ask(partial(self._kinds.find, reference=Reference.of(manifest, addon.namespace)))
        if found:
            self._kept.add(found[1]["metadata"]["uid"])
            if not may_apply(addon, found[1]):
                return "theirs"

        def tried(client: KubeClient) -> Json | str:
            with contextlib.suppress(ApiError):  # Its namespace, or a webhook, may be yet to come.
                result = self._kinds.apply(client, with_label(manifest, addon.name), addon.namespace, dry=True)
                return f"{result.reason}." if isinstance(result, NotYet) else result
            return {}

        try:
            result = self._ask(tried)
        except Rejected as error:
            return str(error)
        if isinstance(result, str):
            return result
        return "new" if found is None else "same" if _lasting(result) == _lasting(found[1]) else "changed"

    def _of_release(self, work: AddonWork, addon: Addon, *, early: bool) -> AddonWork:
        record, revisions = self._records.get(addon.name), self._releases.get((addon.namespace, addon.name), ())
        old, new = record.settings if record else {}, chart_settings(addon, self._contents.secrets(addon))
        work = dataclasses.replace(work, reason=f"chart {new['chart']} {addon.version}".strip())
        if record and record.namespace != addon.namespace:
            refusal = f"{addon.field}.namespace cannot change from {record.namespace}. Drop it in one run, then add it."
            return dataclasses.replace(work, refusal=refusal)
        if revisions and not revisions[-1].is_ours:
            refusal = f"The release {addon.namespace}/{addon.name} is not ours, so we leave it untouched."
            return dataclasses.replace(
                work, refusal=f"{refusal} Give the add-on another name, or leave it to its owner."
            )
        if record and revisions:
            work = dataclasses.replace(work, settings=(old, new))
        if revisions and revisions[-1].status not in ("deployed", "failed"):
            return dataclasses.replace(work, reason=f"{work.reason}; a killed run left it {revisions[-1].status}")
        if record and record.stamp == self._contents.stamp(addon):
            work = dataclasses.replace(work, reason=f"{work.reason}; its release was changed or removed by hand")
        if not self._is_up:
            return work
        contents, session = self._contents, self._session
        try:
            stay = contents.helm.try_out(
                addon, contents.archive(addon), contents.values(addon), kubeconfig_for_helm(session)
            )
        except MachinistError as error:
            if early:
                return dataclasses.replace(work, details=[*work.details, "it cannot be tried before those are there"])
            return dataclasses.replace(work, refusal=work.refusal or str(error))
        return dataclasses.replace(work, loses=lost_by_helm(session, addon.name, addon.namespace, revisions, stay))

    def _of_leaver(self, name: str) -> AddonWork:
        record = self._records[name]
        revisions = [each for each in self._releases.get((record.namespace, name), ()) if record.is_release]
        loses = [f"the add-on {name}, which Nodes may need"] * record.early
        if revisions and revisions[-1].is_ours:
            loses += lost_by_helm(self._session, name, record.namespace, revisions, ())
        return AddonWork(name=name, reason="it is not declared", loses=loses * (not record.leaving))

    def _with_prunes(self, work: AddonWork) -> AddonWork:
        record = self._records.get(work.name)
        if record is None or record.is_release or record.pod_network:
            return work
        gone = [each for each in map(Reference.decode, record.objects) if each.identity not in self._owners]
        found = side_by_side(
            lambda reference: self._ask(partial(self._kinds.find, reference=reference)), gone, limit=PARALLEL_REQUESTS
        )
        prunes = {
            each[1]["metadata"]["uid"]: reference
            for reference, each in zip(gone, found, strict=True)
            if each and owner_of(each[1]) == work.name and each[1]["metadata"]["uid"] not in self._kept
        }
        loses = [str(each) for each in prunes.values() if may_hold_data(each) and not record.leaving]
        details = [f"deletes {some(list(map(str, prunes.values())), MOST_SHOWN)}"] * bool(prunes)
        return dataclasses.replace(
            work,
            prunes={uid: reference.encode() for uid, reference in prunes.items()},
            loses=[*work.loses, *loses],
            details=[*work.details, *details],
        )


def may_apply(addon: Addon, item: Json) -> bool:
    """An object may pass from one add-on of ours to another, but not what several may declare."""
    shared = addon.is_release or item["kind"] == "Namespace"
    return owner_of(item) == addon.name or (bool(owner_of(item)) and not shared)


def _take_over(addon: Addon) -> str:
    return f"To hand it over, give it the label {ADDON_LABEL}={addon.name}."


def _lasting(item: Mapping[str, Any]) -> Any:
    metadata = {key: value for key, value in item.get("metadata", {}).items() if key not in _VOLATILE}
    return {**item, "metadata": metadata, "status": None}
