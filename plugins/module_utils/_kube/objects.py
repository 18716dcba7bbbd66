"""Objects of any kind: where they are, applying them, and whether they run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.errors import MachinistError
from .._base.waiting import NotYet
from .._model.manifests import Reference
from .client import ApiError, Json, KubeClient, segment


class Rejected(MachinistError):
    """The server finds the object itself wrong, so trying again is in vain."""


class Kinds:
    """What a cluster serves. A kind that was not found is looked for again, as its definition may be on the way."""

    def __init__(self) -> None:
        self._served: dict[tuple[str, str], Json] = {}

    def path(self, client: KubeClient, reference: Reference) -> str | None:
        version, kind = reference.version, reference.kind
        root = f"/{'apis' if '/' in version else 'api'}/{'/'.join(map(segment, version.split('/', 1)))}"
        if (version, kind) not in self._served:
            resources = (client.get(root) or {}).get("resources") or ()
            self._served |= {(version, each["kind"]): each for each in resources if "/" not in each["name"]}
        if not (resource := self._served.get((version, kind))):
            return None
        scope = f"/namespaces/{segment(reference.namespace)}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}/{segment(reference.name)}"

    def find(self, client: KubeClient, reference: Reference) -> tuple[str, Json] | None:
        """Its path and itself, by any version that is still served."""
        path = self.path(client, reference)
        if path is None and reference.group:
            versions = (client.get(f"/apis/{segment(reference.group)}") or {}).get("versions") or ()
            others = (self.path(client, reference._replace(version=each["groupVersion"])) for each in versions)
            path = next(filter(None, others), None)
        return (path, item) if path and (item := client.get(path)) else None

    def apply(
        self, client: KubeClient, manifest: Mapping[str, Any], namespace: str = "default", *, dry: bool = False
    ) -> Json | NotYet:
        reference = Reference.of(manifest, namespace)
        if not (path := self.path(client, reference)):
            return NotYet(f"the cluster does not serve the kind {reference.kind} of {reference.version}")
        try:
            return client.apply(path, manifest, dry=dry)
        except ApiError as error:
            # A field that the kind lacks is answered with 500.
            if error.status in (400, 422) or "typed patch object" in str(error):
                why = "it is not valid, or cannot change" if reference.kind == "Secret" else error.body.get("message")
                raise Rejected(f"Kubernetes rejects {reference}: {str(why).rstrip('.')}.") from None
            raise


def why_not_running(item: Json) -> str:
    """Empty if it runs, or is of a kind that does not."""
    kind, spec, status = item["kind"], item.get("spec") or {}, item.get("status") or {}
    if kind in ("CustomResourceDefinition", "Job"):
        met = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
        if "Failed" in met:
            raise MachinistError(f"The Job {item['metadata']['name']} has failed.", hint="Delete it to try again.")
        return "" if met & {"Established", "Complete"} else "it has not finished"
    if item["apiVersion"] != "apps/v1" or kind not in ("Deployment", "StatefulSet", "DaemonSet"):
        return ""
    if status.get("observedGeneration", 0) < item["metadata"]["generation"]:
        return "its controller has not seen it yet"
    if kind == "DaemonSet":
        wanted, available, new = (
            status.get(key, 0) for key in ("desiredNumberScheduled", "numberAvailable", "updatedNumberScheduled")
        )
    else:
        wanted, available, new = spec["replicas"], status.get("availableReplicas", 0), status.get("updatedReplicas", 0)
        available -= max(0, status.get("replicas", 0) - wanted)  # Those may be old ones.
    strategy = spec.get("updateStrategy") or {}
    if strategy.get("type") == "OnDelete" or (strategy.get("rollingUpdate") or {}).get("partition"):
        new = wanted
    return "" if min(available, new) >= wanted else f"{max(0, min(available, new))} of {wanted} pods are available"
