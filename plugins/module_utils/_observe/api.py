"""The way to a cluster's API: a kubeconfig for somebody else's, any control plane for ours."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml

from .._backends.base import Context
from .._base.errors import Denied, InvalidInput, MachinistError, Refused, Unreachable
from .._base.waiting import NotYet, side_by_side, wait_for
from .._host.certificates import read_certificates
from .._host.probe import Probe, probe
from .._host.shell import Shell
from .._kube.client import ApiError, KubeClient
from .._kube.lease import LEASES
from .._model.certificates import Use
from .._model.machine import State
from .._model.spec import Bootstrap
from .._model.values import API_PORT
from .._model.world import ApiState, FoundMachine
from .logins import Logins
from .machines import Fleet

T = TypeVar("T")
Connect = Callable[..., KubeClient]

GREETING_SECONDS = 15
_WITHOUT_QUORUM = " If etcd has lost its quorum for good, run restore with machinist_from_survivor."


@dataclass(frozen=True)
class ApiSearch:
    """What asking the machines told of the cluster; see World."""

    api: ApiState
    problem: str = ""
    may_wake: bool = False
    initialiser: str = ""
    certificates_ended: bool = False
    fenced: Collection[str] = ()


@dataclass(frozen=True, repr=False)
class ControlPlane:
    found: FoundMachine
    shell: Shell
    probe: Probe

    @property
    def admin(self) -> dict[str, Any]:
        document: dict[str, Any] = yaml.safe_load(base64.b64decode(self.probe.admin))
        return document

    @property
    def ca(self) -> str:
        return str(self.admin["clusters"][0]["cluster"]["certificate-authority-data"])

    def kubeconfig(self, address: str) -> dict[str, Any]:
        """Every API server's certificate has the name kubernetes, whatever address leads to it."""
        document = self.admin
        document["clusters"][0]["cluster"] |= {"server": f"https://{address}", "tls-server-name": "kubernetes"}
        return document


class ApiAccess:
    def __init__(
        self, context: Context, fleet: Fleet, logins: Logins, connect: Connect, before_write: Callable[[], None]
    ) -> None:
        self._cluster, self._credentials, self._progress = context.cluster, context.credentials, context.progress
        self._fleet, self._logins = fleet, logins
        self._connect, self._before_write = connect, before_write
        self._client: KubeClient | None = None
        self._control_plane: ControlPlane | None = None
        self._candidates: Sequence[FoundMachine] = ()
        self._shunned: set[tuple[str, str]] = set()
        self._switching = threading.RLock()
        self._open = contextlib.ExitStack()
        self._restores = self._adopts = False
        self._fenced: set[str] = set()
        self.ca = ""

    def close(self) -> None:
        self._open.close()

    @property
    def is_open(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> KubeClient:
        if self._client is None:
            raise Unreachable(f"The API of {self._cluster.name} does not answer.")
        return self._client

    @property
    def control_plane(self) -> ControlPlane:
        if self._control_plane is None:
            raise Unreachable(f"No control plane of {self._cluster.name} answers.")
        return self._control_plane

    @property
    def control_plane_names(self) -> list[str]:
        return [found.name for found in self._candidates]

    @property
    def patience(self) -> int:
        return self._cluster.timeouts.seconds("ready", self._fleet.slowness)

    def ask(
        self, what: str, call: Callable[[KubeClient], T | NotYet], *, subject: str = "", timeout: float | None = None
    ) -> T:
        """Repeat `call` through conflicts, restarts of the API and the loss of a control plane."""

        def attempt() -> T | NotYet:
            client = self._client
            try:
                return call(self.client)
            except ApiError as error:
                if error.status not in (409, 429, 500):
                    raise
                return NotYet(str(error))
            except Unreachable:
                self._switch(client)
                raise

        timeout = self.patience if timeout is None else timeout
        return wait_for(
            attempt,
            subject=subject or self._cluster.name,
            what=what,
            timeout=timeout,
            progress=self._progress,
            interval=1,
        )

    def offer(self, found: FoundMachine) -> None:
        """A control plane that has joined since, and may be needed when another goes."""
        with self._switching:
            self._candidates = [*(other for other in self._candidates if other.name != found.name), found]

    def shun(self, found: FoundMachine) -> None:
        """Use another control plane from now on, as this one is about to go. Without another, it stays in use."""

        def moved(client: KubeClient) -> bool | NotYet:
            if self.control_plane.found.name == found.name:
                self._switch(client)
            return self.control_plane.found.name != found.name or NotYet("none answers")

        self.ask("another control plane", moved)
        self._shunned.add((found.name, found.machine.uid))

    def expect_restore(self) -> None:
        """This run has stopped the old cluster, and may use the one that it restores before any other run does."""
        with self._switching:
            self._client = self._control_plane = None
            self._restores = True

    def expect_adoption(self) -> None:
        """This run may use a control plane that kubeadm has set up without us."""
        self._adopts = True

    def take_credentials_again(self, name: str) -> None:
        """After that control plane's certificates were renewed, if ours are from it."""

        def attempt() -> bool | NotYet:
            with self._switching:
                found = self.control_plane.found
                sighting = self._try(found) if found.name == name else ApiSearch(ApiState.UP)
            return sighting.api is ApiState.UP or NotYet(sighting.problem)

        wait_for(attempt, subject=name, what="the API server", timeout=self.patience, progress=self._progress)

    def locate(
        self, machines: Sequence[FoundMachine], run_id: str, settle: Callable[[FoundMachine], FoundMachine | None]
    ) -> ApiSearch:
        """`settle` tells whose a machine is, and gives None for one that is not ours."""
        if self._cluster.join:
            return self._locate_theirs()
        self._candidates = sorted(
            (found for found in machines if found.spec.pool.is_control_plane),
            key=lambda found: (found.machine.state is not State.RUNNING, found.name),
        )
        current = self._control_plane
        if current and any(found.name == current.found.name and not found.is_down for found in self._candidates):
            with contextlib.suppress(Unreachable, ApiError):
                self._greet(self.client)
                return ApiSearch(ApiState.UP)
        self._client = self._control_plane = None
        sightings, denials = [], []
        for candidate in self._candidates:
            try:
                if found := settle(candidate):
                    sightings.append(self._try(found))
            except (Denied, Refused) as error:
                denials.append(error)
            if self._client:
                return ApiSearch(ApiState.UP)
        if denials:
            raise denials[0]
        if all(sighting.api is ApiState.ABSENT for sighting in sightings):
            # A machine that this very run created has had no time to join anything.
            others = [f for f in machines if f.spec.pool.makes_nodes and not f.spec.pool.is_control_plane]
            others = [f for f in others if not (f.machine.marks and f.machine.marks.run == run_id)]
            sightings += side_by_side(
                lambda f: self._try_worker(f, run_id, settle), others, limit=self._cluster.limits.parallel
            )
        for api in (ApiState.LOST, ApiState.UNKNOWN):
            if found_so := [sighting for sighting in sightings if sighting.api is api]:
                problem = " ".join(sighting.problem for sighting in found_so[:3])
                if ended := [sighting for sighting in found_so if sighting.certificates_ended]:
                    return dataclasses.replace(ended[0], fenced=self._fenced)
                return ApiSearch(api, problem, any(sighting.may_wake for sighting in found_so), fenced=self._fenced)
        return ApiSearch(ApiState.ABSENT, initialiser=next((s.initialiser for s in sightings if s.initialiser), ""))

    def _locate_theirs(self) -> ApiSearch:
        join = self._cluster.join
        kubeconfig = self._credentials.join_kubeconfig or (join.kubeconfig if join else None)
        if not (join and kubeconfig):
            raise InvalidInput("join.kubeconfig", "is required.", hint="Or give credentials.join_kubeconfig.")
        if self._client is None:
            client = self.client_for(kubeconfig, "join.kubeconfig", join.context or None)
            try:
                client.request("GET", "/api")
            except Unreachable as error:
                return ApiSearch(ApiState.UNKNOWN, str(error))
            self._client = self._guarded(client)
        return ApiSearch(ApiState.UP)

    def _read(self, found: FoundMachine) -> ControlPlane | ApiSearch:
        machine = found.machine
        if machine.state is State.INCOMPLETE:
            return ApiSearch(ApiState.ABSENT)
        if found.refusal:
            raise found.refusal
        if found.is_down or not machine.confirmed:
            cause = machine.reason.rstrip(".") or f"it is {machine.state}"
            return ApiSearch(ApiState.UNKNOWN, self._silence(found, f"{cause}."))
        try:
            shell = self._logins.connect(found)
            with contextlib.ExitStack() as on_error:
                on_error.callback(shell.close)
                read = ControlPlane(found, shell, probe(shell, admin=found.spec.pool.is_control_plane))
                on_error.pop_all()
        except (Unreachable, Denied) as error:
            if isinstance(error, Denied) and not self._logins.may_be_booting(found):
                raise
            return ApiSearch(ApiState.UNKNOWN, self._silence(found, str(error)), may_wake=True)
        return read

    def _silence(self, found: FoundMachine, cause: str) -> str:
        what = "is booting" if self._logins.is_new(found) else "may hold the cluster and cannot be asked"
        return f"{found.name} {what}: {cause}"

    def _try(self, found: FoundMachine) -> ApiSearch:
        read = self._read(found)
        if isinstance(read, ApiSearch):
            return read
        seen, name = read.probe, found.name
        self._fenced.update(seen.fenced)
        with contextlib.ExitStack() as unless_used:
            unless_used.callback(read.shell.close)
            if seen.restoring and not self._restores:
                raise Refused(f"A restore has begun on {name}.", hint="Run restore again, which ends it.")
            if not seen.may_hold_cluster:
                if seen.busy and seen.intent:
                    return ApiSearch(ApiState.UNKNOWN, f"kubeadm init is running on {name}.", may_wake=True)
                return ApiSearch(ApiState.ABSENT, initialiser=name if seen.intent else "")
            if not ((seen.joined or self._adopts) and seen.admin) or (name, found.machine.uid) in self._shunned:
                return ApiSearch(
                    ApiState.UNKNOWN, f"{name} has part of a cluster but gives no credentials.", may_wake=seen.busy
                )
            try:
                client = self._api_on(read)
            except (Unreachable, ApiError, Denied) as error:
                if problem := self._ended_certificates(read):
                    return ApiSearch(ApiState.UNKNOWN, problem, certificates_ended=True)
                if isinstance(error, Denied):
                    raise
                way_out = _WITHOUT_QUORUM * (sum(pool.count for pool in self._cluster.control_plane_pools) > 1)
                return ApiSearch(ApiState.UNKNOWN, f"{name} holds the cluster, but: {error}{way_out}", may_wake=True)
            self._open.push(unless_used.pop_all())
        self._client, self._control_plane, self.ca = self._guarded(client), read, read.ca
        return ApiSearch(ApiState.UP)

    def _ended_certificates(self, read: ControlPlane) -> str:
        with contextlib.suppress(MachinistError):
            if (ends := read_certificates(read.shell)).have_ended:
                return f"A certificate of {read.found.name} {ends.in_words(*Use)}. Run renew_certificates."
            if ends.unfinished:
                return f"A renewal of certificates on {read.found.name} has not finished. Run renew_certificates."
        return ""

    def _try_worker(
        self, candidate: FoundMachine, run_id: str, settle: Callable[[FoundMachine], FoundMachine | None]
    ) -> ApiSearch:
        found = settle(candidate)
        if found is None or (found.machine.marks and found.machine.marks.run == run_id):
            return ApiSearch(ApiState.ABSENT)
        if found.spec.pool.bootstrap is not Bootstrap.CLOUD_INIT:
            read = self._read(found)
            if isinstance(read, ApiSearch):
                return read
            read.shell.close()
            if not read.probe.may_hold_cluster:
                return ApiSearch(ApiState.ABSENT)
        return ApiSearch(ApiState.LOST, f"{found.name} has joined a cluster, and no control plane holds it any more.")

    def _api_on(self, control_plane: ControlPlane) -> KubeClient:
        """Through SSH, which is known to work, unless the backend has the port on our own loopback or sshd refuses."""
        found = control_plane.found
        direct = self._fleet.backend(found.spec.pool).api_addresses(found.machine)
        if not (direct and direct[0].startswith("127.0.0.1:") and not found.spec.host):
            try:
                direct = [f"127.0.0.1:{control_plane.shell.forward('127.0.0.1', API_PORT)}"]
            except MachinistError as error:
                if not direct or isinstance(error, Unreachable):
                    raise
        client = self.client_for(control_plane.kubeconfig(direct[0]))
        self._greet(client)
        return client

    def client_for(
        self, kubeconfig: str | Mapping[str, Any] | None, field: str = "kubeconfig", context: str | None = None
    ) -> KubeClient:
        client = self._connect(kubeconfig, context=context, field=field)
        self._open.callback(client.close)
        return client

    def _guarded(self, client: KubeClient) -> KubeClient:
        client.before_write = lambda path: None if path.startswith(LEASES) else self._before_write()
        return client

    def _greet(self, client: KubeClient) -> None:
        """A read that needs etcd, so that an API server which has lost it is not taken for working."""
        client.request("GET", "/api/v1/namespaces/kube-system", timeout=GREETING_SECONDS * self._fleet.slowness)

    def _switch(self, failed: KubeClient | None) -> None:
        with self._switching:
            if self._cluster.join or self._client is not failed:
                return
            current = self._control_plane.found.name if self._control_plane else ""
            for found in self._candidates:
                if found.name != current and (found.name, found.machine.uid) not in self._shunned:
                    with contextlib.suppress(MachinistError):
                        fresh = self._fleet.confirm(found)
                        if fresh and self._try(fresh).api is ApiState.UP:
                            return
