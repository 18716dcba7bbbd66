"""The ConfigMap that holds the journal."""

from __future__ import annotations

from collections.abc import Mapping

from .._model.journal import JOURNAL_FORMAT, Journal
from .._model.machine import CLUSTER_LABEL
from .._model.stored import require_known_format
from .client import ApiError, KubeClient
from .cluster import CONFIG_MAPS


def read_journal(client: KubeClient, cluster: str) -> Journal:
    data = (client.get(f"{CONFIG_MAPS}/{_name(cluster)}") or {}).get("data") or {}
    require_known_format(data.get("format", 1), JOURNAL_FORMAT, f"The ConfigMap kube-system/{_name(cluster)}")
    return Journal.decode(data)


def write_journal(client: KubeClient, cluster: str, changes: Mapping[str, str | None]) -> None:
    """None takes a key away. Other keys stay, also those that we do not know."""
    try:
        client.patch(f"{CONFIG_MAPS}/{_name(cluster)}", {"data": changes})
    except ApiError as error:
        if error.status != 404:
            raise
        data = {"format": str(JOURNAL_FORMAT), **{key: text for key, text in changes.items() if text is not None}}
        metadata = {"name": _name(cluster), "labels": {CLUSTER_LABEL: cluster}}
        client.create(CONFIG_MAPS, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def delete_journal(client: KubeClient, cluster: str) -> None:
    client.delete(f"{CONFIG_MAPS}/{_name(cluster)}")


def _name(cluster: str) -> str:
    return f"machinist-journal-{cluster}"
