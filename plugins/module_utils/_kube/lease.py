"""One run at a time: a Lease that its holder renews, and that another may take once it has stood still."""

from __future__ import annotations

import contextlib
import getpass
import socket
import threading
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from .._base.errors import LeaseLost, MachinistError, Refused, TimedOut
from .._base.playbook import has_ended, this_playbook
from .._base.progress import Progress
from .._base.waiting import NotYet, wait_for
from .._model.machine import CLUSTER_LABEL, PREFIX
from .client import Json, KubeClient
from .times import seconds_of, timestamp_of

T = TypeVar("T")

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
HOLDER_ANNOTATION = PREFIX + "holder"
DISPLACED_ANNOTATION = PREFIX + "displaced"
PLAYBOOK_ANNOTATION = PREFIX + "playbook"  # During a pause: the process whose end is the end of the run.
DISPLACED_KEPT = 20
DURATION_SECONDS = 60
RENEWAL_SECONDS = 15
# Others watch it for its whole duration, so a write that starts this soon after a renewal is ours alone.
TRUSTED_SECONDS = 40
# Its stamp is by one API server's clock, and we may be talking to another.
SKEW_SECONDS = 300
RELEASE_SECONDS = 10
CLOCK_GRAIN_SECONDS = 2


class Api(Protocol):
    """A run may move to another control plane, so the client is asked for each time."""

    @property
    def client(self) -> KubeClient: ...

    def ask(self, what: str, call: Callable[[KubeClient], T | NotYet], *, timeout: float | None = None) -> T: ...


class Lease:
    """It stays after a run, without a holder, to tell when that run ended and which runs were displaced."""

    def __init__(self, api: Api, cluster: str, run_id: str) -> None:
        self._api, self._cluster, self._run_id = api, cluster, run_id
        self._name = f"machinist-{cluster}"
        self._path = f"{LEASES}/{self._name}"
        self._stop = threading.Event()
        self._writing = threading.RLock()
        self._watched = ("", 0.0)
        self._renewed = (0.0, 0.0)
        self._quiet = float("inf")
        self._lost: LeaseLost | None = None
        self.held = False

    def acquire(self, timeout: float, progress: Progress, *, anew: bool = False) -> float:
        """Waits `timeout` for another run to end, and gives the seconds since the last other one was at work.

        Unless this begins the run `anew`, it fails for a run from which another has taken the Lease.
        """
        waited = False

        def attempt() -> float | NotYet:
            nonlocal waited
            quiet = self._api.ask("the Lease", lambda client: self._take(client, anew))
            if not isinstance(quiet, str):
                return 0 if waited else quiet
            if not waited:
                progress.say(self._cluster, f"waiting for {quiet}")
            waited = True
            return NotYet(f"it is held by {quiet}")

        try:
            quiet = wait_for(attempt, subject=self._cluster, what="the Lease", timeout=timeout, progress=progress)
        except TimedOut as error:
            if not waited:
                raise
            hint = "Try again when that run has ended. If it was killed, cluster_lease with its run_id frees it."
            raise Refused(str(error), hint=hint) from error
        self.held, self._stop = True, threading.Event()
        threading.Thread(target=self._keep_renewing, args=(self._stop,), daemon=True).start()
        return quiet

    def is_ours(self, *, anew: bool = False) -> bool:
        """Only reads. Unless the run begins `anew`, it fails if another has taken the Lease from it."""
        lease = self._api.ask("the Lease", lambda client: client.get(self._path))
        if not anew:
            self._refuse_displaced(lease)
        return _holder(lease) == self._run_id

    def confirm(self) -> None:
        """Call it before each write. A run that has slept asks before it goes on."""
        if self.held and not self._is_fresh():
            with self._writing:
                if not self._is_fresh():
                    self._api.ask("the Lease", self._renew)

    def leave(self, seconds: int = 0) -> None:
        """Stop renewing. With `seconds`, it stays ours that much longer."""
        with self._writing:
            self._stop.set()
            if seconds:
                self._api.ask("the Lease", lambda client: self._renew(client, DURATION_SECONDS + seconds))

    def release(self, *, delete: bool = False) -> None:
        def let_go(client: KubeClient) -> None:
            lease = client.get(self._path)
            if lease and _holder(lease) == self._run_id:
                if delete:
                    client.delete(self._path, uid=lease["metadata"]["uid"])
                else:
                    self._write(client, lease, "", _displaced(lease))

        self.leave()
        self.held = False
        self._api.ask("the Lease", let_go, timeout=RELEASE_SECONDS)

    def discard(self) -> None:
        """For one that has come back with a snapshot."""
        self._api.ask("the old Lease", lambda client: client.delete(self._path))

    def _is_fresh(self) -> bool:
        if self._lost:
            raise self._lost
        # The monotonic clock stands still while a laptop sleeps.
        return max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1]) < TRUSTED_SECONDS

    def _keep_renewing(self, stop: threading.Event) -> None:
        while not stop.wait(RENEWAL_SECONDS) and not self._lost:
            with self._writing, contextlib.suppress(MachinistError):
                if not stop.is_set():
                    self._renew(self._api.client)

    def _renew(self, client: KubeClient, seconds: int = DURATION_SECONDS) -> None:
        lease = client.get(self._path)
        if _holder(lease) != self._run_id:
            self._lost = LeaseLost("This run has lost the cluster's Lease, and stops.", hint="Run it again later.")
            raise self._lost
        self._write(client, lease, self._run_id, _displaced(lease), seconds)

    def _take(self, client: KubeClient, anew: bool) -> float | str:
        """As `acquire`, or else who has it."""
        lease = client.get(self._path)
        if not anew:
            self._refuse_displaced(lease)
        holder, displaced = _holder(lease), [run for run in _displaced(lease) if run != self._run_id]
        if lease and holder != self._run_id:
            self._quiet = client.now() - seconds_of(lease["spec"].get("renewTime"))
            if holder and not self._has_ended(lease):
                who = (lease["metadata"].get("annotations") or {}).get(HOLDER_ANNOTATION, "somebody")
                return f"run {holder} of {who}, since {lease['spec'].get('acquireTime', '')[:19]}Z"
            displaced += [holder] * bool(holder)
        self._write(client, lease, self._run_id, displaced)
        return self._quiet - CLOCK_GRAIN_SECONDS

    def _has_ended(self, lease: Json) -> bool:
        version, duration = lease["metadata"]["resourceVersion"], lease["spec"].get("leaseDurationSeconds", 0)
        if has_ended((lease["metadata"].get("annotations") or {}).get(PLAYBOOK_ANNOTATION, "")):
            return True
        if self._watched[0] != version:
            self._watched = (version, time.monotonic())
        return bool(time.monotonic() - self._watched[1] > duration or self._quiet > duration + SKEW_SECONDS)

    def _refuse_displaced(self, lease: Json | None) -> None:
        if self._run_id in _displaced(lease):
            hint = "Begin it again with cluster_plan or cluster_lease, or use another run_id."
            raise LeaseLost(f"Another run has taken the cluster's Lease from run {self._run_id}.", hint=hint)

    def _write(
        self, client: KubeClient, lease: Json | None, holder: str, displaced: list[str], seconds: int = DURATION_SECONDS
    ) -> None:
        """It conflicts if another run was quicker."""
        started, now = (time.monotonic(), time.time()), timestamp_of(client.now(), micro=True)
        annotations = {HOLDER_ANNOTATION: _whoami(), DISPLACED_ANNOTATION: " ".join(displaced[-DISPLACED_KEPT:])}
        if seconds > DURATION_SECONDS:
            annotations[PLAYBOOK_ANNOTATION] = this_playbook()
        metadata = {"name": self._name, "labels": {CLUSTER_LABEL: self._cluster}, "annotations": annotations}
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": seconds,
            "acquireTime": lease["spec"].get("acquireTime", now) if lease and _holder(lease) == holder else now,
            "renewTime": now,
        }
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        if lease is None:
            client.create(LEASES, body)
        else:
            version = lease["metadata"]["resourceVersion"]
            client.replace(self._path, {**body, "metadata": {**metadata, "resourceVersion": version}})
        self._renewed = started


def _holder(lease: Json | None) -> str:
    return str(lease["spec"].get("holderIdentity") or "") if lease else ""


def _displaced(lease: Json | None) -> list[str]:
    return str((lease["metadata"].get("annotations") or {}).get(DISPLACED_ANNOTATION, "")).split() if lease else []


def _whoami() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):
        return socket.gethostname()
