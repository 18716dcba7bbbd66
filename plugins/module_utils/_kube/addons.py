"""Our record of each add-on, and what Helm's own records say of a release."""

from __future__ import annotations

import base64
from collections.abc import Collection
from typing import NamedTuple

from .._base.errors import Refused
from .._model.addons import ADDON_FORMAT, ADDON_LABEL, AddonRecord
from .._model.stored import Damaged, dump_json, fields_of, load_json, read_fields, require_known_format
from .client import KubeClient
from .selectors import Labels
from .tokens import SECRETS

# A Secret, as its digests cover secret values.
_TYPE, _PREFIX = ADDON_LABEL, "machinist-addon-"


class Revision(NamedTuple):
    number: int
    status: str
    is_ours: bool
    path: str
    uid: str


def read_records(client: KubeClient) -> dict[str, AddonRecord]:
    records = {}
    for item in client.list(SECRETS, labels={ADDON_LABEL: None}, fields={"type": _TYPE}):
        name, what = item["metadata"]["name"], f"The Secret kube-system/{item['metadata']['name']}"
        try:
            record = read_fields(AddonRecord, load_json(base64.b64decode(item["data"]["record"]).decode()))
        except (Damaged, KeyError, ValueError):
            raise Refused(f"{what} is damaged.", hint="Delete it, and provision writes it again.") from None
        require_known_format(record.format, ADDON_FORMAT, what)
        records[name.removeprefix(_PREFIX)] = record
    return records


def write_record(client: KubeClient, name: str, record: AddonRecord) -> None:
    metadata = {"name": _PREFIX + name, "labels": {ADDON_LABEL: name}}
    data = {"record": base64.b64encode(dump_json(fields_of(record)).encode()).decode()}
    secret = {"apiVersion": "v1", "kind": "Secret", "type": _TYPE, "metadata": metadata, "data": data}
    client.apply(f"{SECRETS}/{_PREFIX}{name}", secret)


def delete_record(client: KubeClient, name: str) -> None:
    client.delete(f"{SECRETS}/{_PREFIX}{name}")


def read_releases(client: KubeClient, names: Collection[str]) -> dict[tuple[str, str], list[Revision]]:
    """By namespace and name, the newest revision last. Their contents, up to a megabyte each, are not read."""
    releases: dict[tuple[str, str], list[Revision]] = {}
    labels: Labels = {"owner": "helm", "name": sorted(names)}
    for item in client.list("/api/v1/secrets", labels=labels, only_metadata=True) if names else ():
        metadata = item["metadata"]
        said, path = metadata["labels"], f"/api/v1/namespaces/{metadata['namespace']}/secrets/{metadata['name']}"
        if said.get("version", "").isdecimal():
            ours = said.get(ADDON_LABEL) == said["name"]
            revision = Revision(int(said["version"]), said.get("status", ""), ours, path, metadata["uid"])
            releases.setdefault((metadata["namespace"], said["name"]), []).append(revision)
    return {key: sorted(revisions) for key, revisions in releases.items()}
