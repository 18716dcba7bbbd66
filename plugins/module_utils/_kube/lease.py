"""One run at a time: a Lease that its holder renews, and that anybody may take once it has expired."""

from __future__ import annotations

import contextlib
import getpass
import socket
import threading
import time
from collections.abc import Callable

from .._errors import MachinistError, Refused, TimedOut, Unreachable
from .._model.machine import CLUSTER_LABEL, PREFIX
from .._progress import Progress
from .._waiting import NotYet, wait_for
from .client import ApiError, Json, KubeClient
from .times import seconds_of, timestamp_of

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
HOLDER_ANNOTATION = PREFIX + "holder"
DURATION_SECONDS = 60
RENEWAL_SECONDS = 15


class Lease:
    """`client` is asked anew each time, since a run may move to another control plane."""

    def __init__(self, client: Callable[[], KubeClient], cluster: str, run_id: str) -> None:
        self._client, self._cluster, self._run_id = client, cluster, run_id
        self._name = f"machinist-{cluster}"
        self._path = f"{LEASES}/{self._name}"
        self._stop = threading.Event()
        self._writing = threading.Lock()
        self._seen = ("", 0.0)
        self._lost = ""
        self.held = False

    def acquire(
        self, timeout: float, progress: Progress, insist: Callable[[Callable[[], str | None]], str | None]
    ) -> bool:
        """True if another run held it until now, so that what was observed before is out of date.

        `timeout` is for another run to end. `insist` repeats a call while the API does not answer.
        """
        waited = False

        def attempt() -> bool | NotYet:
            nonlocal waited
            if (holder := insist(lambda: self._take(patient=False))) is None:
                return True
            if not waited:
                progress.say(self._cluster, f"waiting for {holder}")
            waited = True
            return NotYet(f"it is held by {holder}")

        try:
            wait_for(attempt, subject=self._cluster, what="the Lease", timeout=timeout, progress=progress)
        except TimedOut as error:
            if not waited:
                raise
            hint = f"Try again when that run has ended; a killed run's Lease expires in {DURATION_SECONDS} s."
            raise Refused(str(error), hint=hint) from error
        self.held = True
        threading.Thread(target=self._renew, daemon=True).start()
        return waited

    def check(self) -> None:
        """Call it before anything that must not happen beside another run."""
        if self._lost:
            raise Refused(f"This run lost the cluster's Lease to {self._lost}, and stops.", hint="Run it again later.")

    def stop_renewing(self) -> None:
        with self._writing:
            self._stop.set()

    def release(self) -> bool:
        self.stop_renewing()
        self.held = False
        return self.is_ours() and self._client().delete(self._path)

    def is_ours(self) -> bool:
        lease = self._client().get(self._path)
        return bool(lease and lease["spec"].get("holderIdentity") == self._run_id)

    def _renew(self) -> None:
        while not self._stop.wait(RENEWAL_SECONDS):
            with self._writing, contextlib.suppress(MachinistError):
                if not self._stop.is_set() and (holder := self._take(patient=True)):
                    self._lost = holder
                    return

    def _take(self, *, patient: bool) -> str | None:
        """None once it is ours; otherwise who has it. A `patient` caller never takes it from another."""
        client, now = self._client(), time.time()
        lease = client.get(self._path)
        spec = lease["spec"] if lease else {}
        ours = spec.get("holderIdentity") == self._run_id
        if lease and not ours and spec.get("holderIdentity") and (patient or not self._has_expired(lease, now)):
            who = (lease["metadata"].get("annotations") or {}).get(HOLDER_ANNOTATION, "somebody")
            return f"run {spec['holderIdentity']} of {who}, since {spec.get('acquireTime', '')[:19]}Z"
        metadata = {
            "name": self._name,
            "labels": {CLUSTER_LABEL: self._cluster},
            "annotations": {HOLDER_ANNOTATION: _whoami()},
        }
        wanted = {
            "holderIdentity": self._run_id,
            "leaseDurationSeconds": DURATION_SECONDS,
            "acquireTime": spec["acquireTime"] if ours else timestamp_of(now, micro=True),
            "renewTime": timestamp_of(now, micro=True),
        }
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": wanted}
        try:
            if lease is None:
                client.create(LEASES, body)
            else:
                client.replace(
                    self._path,
                    {**body, "metadata": {**metadata, "resourceVersion": lease["metadata"]["resourceVersion"]}},
                )
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            raise Unreachable("another run was quicker") from error
        return None

    def _has_expired(self, lease: Json, now: float) -> bool:
        """By its timestamp, or by having stood still before our eyes: the holder's clock may run ahead of ours."""
        version, duration = lease["metadata"]["resourceVersion"], lease["spec"].get("leaseDurationSeconds", 0)
        if self._seen[0] != version:
            self._seen = (version, now)
        return bool(now > min(seconds_of(lease["spec"].get("renewTime")), self._seen[1]) + duration)


def _whoami() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):
        return socket.gethostname()
