"""Evicts until a node is empty.

One thread owns the state. Evictions and the watch run beside it and report through its inbox. Only a listing or the
watch can say that a pod is gone, and only a listing that the node is empty.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from ..._base.errors import MachinistError, Unreachable
from ..._base.progress import REMINDER_SECONDS, Progress
from ..client import ApiError, Json, KubeClient
from ..cordon import node_path
from .eviction import Answer, Budgets, Verdict, evict
from .model import Blocker, DrainOptions, Fate, Pod, is_dead, judge, read_pod

PODS = "/api/v1/pods"
WATCH_SECONDS = 20
NODE_POLL_SECONDS = 5
RELIST_PAUSE = 0.5
FIRST_RETRY_PAUSE = 0.2
LONGEST_RETRY_PAUSE = 2
RETRIES_PER_SECOND = 10


@dataclass(frozen=True)
class PodListing:
    pods: list[Pod]
    version: str


def list_pods(client: KubeClient, node_name: str, timeout: float | None = None) -> PodListing:
    pods: list[Pod] = []
    version = ""
    for page in client.pages(PODS, fields={"spec.nodeName": node_name}, timeout=timeout):
        pods.extend(read_pod(item) for item in page.get("items") or ())
        version = page.get("metadata", {}).get("resourceVersion", "")
    return PodListing(sorted(pods, key=lambda pod: pod.key), version)


@dataclass
class _Tracked:
    pod: Pod
    fate: Fate
    reason: str
    answer: Answer | None = None
    eviction: Future[Answer] | None = None
    retry_at: float = 0
    pause: float = FIRST_RETRY_PAUSE
    verdicts: set[Verdict] = field(default_factory=set)

    @property
    def leaving(self) -> bool:
        return self.fate is Fate.TERMINATES or Verdict.ACCEPTED in self.verdicts

    @property
    def hopeless(self) -> bool:
        return not self.leaving and (self.fate is Fate.REFUSED or Verdict.NO_RIGHTS in self.verdicts)

    @property
    def wants_eviction(self) -> bool:
        settled = self.leaving or self.hopeless or Verdict.NAMESPACE_ENDING in self.verdicts
        return self.fate is Fate.EVICT and self.eviction is None and not settled


class EvictionLoop:
    def __init__(self, client: KubeClient, node: Json, options: DrainOptions, progress: Progress, deadline: float):
        self.node_dead = is_dead(node)
        self.trouble = ""
        self._client = client
        self._name: str = node["metadata"]["name"]
        self._options = options
        self._progress = progress
        self._deadline = deadline
        self._present: dict[str, _Tracked] = {}
        self._gone: dict[str, _Tracked] = {}
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._finished = threading.Event()
        self._watching = False
        self._listed_at = self._reminded_at = time.monotonic()
        self._relist_at = math.inf
        self._poll_node_at = self._listed_at + NODE_POLL_SECONDS

    def run(self, listing: PodListing, evictions_at_once: int) -> bool:
        """Whether the node is empty. If not, time ran out or what is left cannot go."""
        self._absorb(listing)
        workers = ThreadPoolExecutor(evictions_at_once)
        try:
            while True:
                out_of_time = time.monotonic() >= self._deadline
                if out_of_time or self._nothing_to_wait_for():
                    if self._relist() and self._nothing_to_wait_for():
                        return not self._remaining()
                    if out_of_time:
                        return False
                self._start_evictions(workers)
                self._read_inbox(until=self._next_duty())
                self._look_around()
        finally:
            self._finished.set()
            workers.shutdown(cancel_futures=True)
            self._collect_last_answers()

    @property
    def evicted(self) -> list[str]:
        return sorted(
            {
                each.pod.key
                for uid, each in (self._present | self._gone).items()
                if Verdict.ACCEPTED in each.verdicts
                or (Verdict.UNKNOWN in each.verdicts and (each.leaving or uid in self._gone))
            }
        )

    @property
    def terminating(self) -> list[str]:
        return sorted(each.pod.key for each in self._present.values() if each.leaving)

    @property
    def staying(self) -> list[tuple[Pod, str]]:
        return [(each.pod, each.reason) for each in self._present.values() if each.fate is Fate.STAYS]

    @property
    def refused(self) -> bool:
        """Whether more time would not have helped."""
        return bool(self._remaining()) and self._nothing_to_wait_for()

    def blockers(self) -> list[Blocker]:
        budgets = Budgets(self._client)
        return [
            budgets.blocker(each.pod, each.answer)
            if each.answer and each.fate is Fate.EVICT
            else Blocker(each.pod.key, each.reason, finalizers=each.pod.finalizers if each.leaving else ())
            for each in sorted(self._remaining(), key=lambda each: (each.leaving, each.pod.key))
        ]

    def _remaining(self) -> list[_Tracked]:
        return [
            each
            for each in self._present.values()
            if each.fate is not Fate.STAYS and not (each.leaving and self.node_dead)
        ]

    def _nothing_to_wait_for(self) -> bool:
        return all(each.hopeless for each in self._remaining())

    def _request_timeout(self) -> float:
        return min(30, max(5, self._deadline - time.monotonic()))

    def _next_duty(self) -> float:
        retries = (each.retry_at for each in self._present.values() if each.wants_eviction)
        return min(self._deadline, self._relist_at, self._poll_node_at, *retries)

    def _read_inbox(self, *, until: float) -> None:
        with contextlib.suppress(Empty):
            self._inbox.get(timeout=max(0, until - time.monotonic()))()
            for _ in range(self._inbox.qsize()):
                self._inbox.get_nowait()()

    def _collect_last_answers(self) -> None:
        """A pod can be seen to go before its eviction is answered, and must still count as evicted."""
        for each in (self._present | self._gone).values():
            if each.eviction and not each.eviction.cancelled() and not each.eviction.exception():
                self._on_answer(each, each.eviction.result())

    def _start_evictions(self, workers: ThreadPoolExecutor) -> None:
        grace_period = self._options.grace_period
        if grace_period == 0 and self.node_dead:
            # Zero would remove the pod from the API while it may still be running.
            grace_period = 1
        now = time.monotonic()
        for each in self._present.values():
            if each.wants_eviction and each.retry_at <= now:
                each.eviction = workers.submit(self._evict, each.pod, grace_period)
                each.eviction.add_done_callback(partial(self._post_answer, each))

    def _evict(self, pod: Pod, grace_period: int | None) -> Answer:
        if pod.uid in self._gone:
            # It went while this waited for a worker. A stale UID could use up a disruption of its namesake's budget.
            return Answer(Verdict.STALE)
        return evict(
            self._client,
            pod,
            grace_period=grace_period,
            timeout=self._request_timeout(),
            delete=self._options.disable_eviction,
        )

    def _post_answer(self, each: _Tracked, future: Future[Answer]) -> None:
        if not future.cancelled():
            self._inbox.put(lambda: self._on_answer(each, future.result()))

    def _on_answer(self, each: _Tracked, answer: Answer) -> None:
        if answer.verdict in (Verdict.STALE, Verdict.NAMESPACE_ENDING):
            self._relist_soon()
        elif answer.verdict is not Verdict.ACCEPTED and answer.verdict not in each.verdicts:
            self._progress.say(self._name, f"{each.pod.key} {answer.reason}")
        each.answer, each.eviction = answer, None
        each.verdicts.add(answer.verdict)
        # After a stale answer, the listing comes before the next try.
        earliest = 2 * RELIST_PAUSE if answer.verdict is Verdict.STALE else answer.retry_after
        each.retry_at = time.monotonic() + max(each.pause, earliest)
        waiting = sum(other.wants_eviction for other in self._present.values())
        each.pause = min(each.pause * 2, max(LONGEST_RETRY_PAUSE, waiting / RETRIES_PER_SECOND))

    def _look_around(self) -> None:
        now = time.monotonic()
        if now >= self._poll_node_at:
            self._poll_node()
        if now >= self._relist_at:
            self._relist()
        if now - self._reminded_at >= REMINDER_SECONDS:
            self._reminded_at = now
            pods = sorted(each.pod.key for each in self._remaining())
            seconds = max(0, self._deadline - now)
            self._progress.say(self._name, f"{len(pods)} pods left, {seconds:.0f} s to go: {', '.join(pods[:5])}")

    def _poll_node(self) -> None:
        try:
            dead = is_dead(self._client.request("GET", node_path(self._name), timeout=self._request_timeout()))
        except (Unreachable, ApiError) as error:
            dead = self.node_dead or (isinstance(error, ApiError) and error.status == 404)
        self._poll_node_at = time.monotonic() + NODE_POLL_SECONDS
        if dead != self.node_dead:
            self.node_dead = dead
            for each in self._present.values():
                self._see(each.pod)

    def _relist_soon(self) -> None:
        self._relist_at = min(self._relist_at, self._listed_at + RELIST_PAUSE)

    def _relist(self) -> bool:
        self._relist_at, self.trouble = math.inf, ""
        try:
            self._absorb(list_pods(self._client, self._name, self._request_timeout()))
        except (Unreachable, ApiError) as error:
            self.trouble = str(error)
        self._listed_at = time.monotonic()
        if self.trouble:
            self._relist_soon()
        return not self.trouble

    def _absorb(self, listing: PodListing) -> None:
        for uid in self._present.keys() - {pod.uid for pod in listing.pods}:
            self._forget(uid)
        for pod in listing.pods:
            self._see(pod)
        if not self._watching and not self._nothing_to_wait_for():
            self._watching = True
            threading.Thread(target=self._watch, args=(listing.version,), daemon=True).start()

    def _see(self, pod: Pod) -> None:
        # An event can be older than the last listing.
        if pod.uid in self._gone:
            return
        fate, reason = judge(pod, self._options, node_dead=self.node_dead)
        each = self._present.setdefault(pod.uid, _Tracked(pod, fate, reason))
        each.pod, each.fate, each.reason = pod, fate, reason

    def _forget(self, uid: str) -> None:
        if uid in self._present:
            self._gone[uid] = self._present.pop(uid)
            if self._options.grace_period != 0 and not self.node_dead:  # While pods end, nobody need ask if it lives.
                self._poll_node_at = time.monotonic() + NODE_POLL_SECONDS

    def _watch(self, version: str) -> None:
        """Runs in a thread of its own. However a watch ends, a listing follows, and that starts the next."""
        fields = {"spec.nodeName": self._name}
        try:
            with contextlib.suppress(MachinistError):
                for event in self._client.watch(PODS, resource_version=version, fields=fields, timeout=WATCH_SECONDS):
                    if self._finished.is_set():
                        return
                    if event["type"] == "DELETED":
                        self._inbox.put(partial(self._forget, event["object"]["metadata"]["uid"]))
                    elif event["type"] in ("ADDED", "MODIFIED"):
                        self._inbox.put(partial(self._see, read_pod(event["object"])))
        finally:
            self._inbox.put(self._on_watch_end)

    def _on_watch_end(self) -> None:
        self._watching = False
        self._relist_soon()
