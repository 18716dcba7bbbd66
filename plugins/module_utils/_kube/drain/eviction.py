"""One eviction, what its answer means, and which disruption budgets are behind it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..._base.errors import Unreachable
from ..client import ApiError, Json, KubeClient
from .model import Blocker, Pod
from .selector import selector_from_object

PARALLEL_EVICTIONS = 16


class Verdict(Enum):
    ACCEPTED = auto()
    # The pod seems to be gone or replaced. A listing decides, since a busy budget can also cause a 409.
    STALE = auto()
    NAMESPACE_ENDING = auto()
    BUDGET = auto()
    NO_RIGHTS = auto()
    REJECTED = auto()
    # No answer: the eviction may have happened.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    reason: str = ""
    retry_after: float = 0


def evict(
    client: KubeClient,
    pod: Pod,
    *,
    grace_period: int | None,
    timeout: float,
    dry_run: bool = False,
    delete: bool = False,
) -> Answer:
    """To `delete` passes over disruption budgets."""
    options: dict[str, Any] = {"preconditions": {"uid": pod.uid}}
    if grace_period is not None:
        options["gracePeriodSeconds"] = grace_period
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": options,
    }
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
    try:
        if delete:
            # The server reads no query beside a body of delete options.
            client.request("DELETE", path, body={**options, "dryRun": ["All"] * dry_run}, timeout=timeout)
        else:
            query = {"dryRun": "All"} if dry_run else None
            client.request("POST", f"{path}/eviction", query=query, body=body, timeout=timeout)
    except Unreachable as error:
        return Answer(Verdict.UNKNOWN, f"may not have been evicted: {str(error).rstrip('.')}")
    except ApiError as error:
        return interpret(error)
    return Answer(Verdict.ACCEPTED, "is still terminating")


def interpret(error: ApiError) -> Answer:
    message = str(error.body.get("message") or error.reason).rstrip(".")
    rejected = f"was not evicted ({error.status}): {message}"
    if error.status in (404, 409):
        return Answer(Verdict.STALE, rejected)
    if "NamespaceTerminating" in error.causes:
        return Answer(Verdict.NAMESPACE_ENDING, "is waiting to be deleted with its namespace")
    if cause := error.causes.get("DisruptionBudget"):
        # A Retry-After here is a fixed ten seconds, far longer than a budget's status takes to catch up.
        return Answer(Verdict.BUDGET, f"is blocked: {cause[0].lower()}{cause[1:].rstrip('.')}")
    if error.status == 403 and re.search("cannot (create|delete) resource", message):
        return Answer(Verdict.NO_RIGHTS, rejected)
    if error.status in (403, 500) and "disruptionbudget" in message.lower():
        return Answer(Verdict.BUDGET, f"is blocked: {message}")
    return Answer(Verdict.REJECTED, rejected, error.retry_after or 0)


class Budgets:
    """Lists each namespace's disruption budgets once. They only explain, so failing to read them is no failure."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._by_namespace: dict[str, list[Json]] = {}
        self._reachable = True

    def covering(self, pod: Pod) -> list[Json]:
        if pod.namespace not in self._by_namespace:
            self._by_namespace[pod.namespace] = self._list(pod.namespace)
        return [
            budget
            for budget in self._by_namespace[pod.namespace]
            # No selector covers nothing; an empty one covers the namespace.
            if budget["spec"].get("selector") is not None
            and selector_from_object(budget["spec"]["selector"]).matches(pod.labels)
        ]

    def blocker(self, pod: Pod, answer: Answer) -> Blocker:
        if answer.verdict is not Verdict.BUDGET:
            return Blocker(pod.key, answer.reason)
        if named := re.search(r"the disruption budget (\S+) ", answer.reason):
            return Blocker(pod.key, answer.reason, budgets=[named[1]])
        names = [budget["metadata"]["name"] for budget in self.covering(pod)]
        return Blocker(pod.key, answer.reason + (f" (budgets: {', '.join(names)})" if names else ""), budgets=names)

    def _list(self, namespace: str) -> list[Json]:
        path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
        try:
            pages = self._client.pages(path, timeout=10) if self._reachable else ()
            return [budget for page in pages for budget in page.get("items") or ()]
        except (ApiError, Unreachable) as error:
            self._reachable = isinstance(error, ApiError)
            return []
