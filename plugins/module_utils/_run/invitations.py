"""The credentials with which machines join."""

from __future__ import annotations

import dataclasses
import secrets
import threading
import time

from .._base.errors import Refused
from .._host.kubeadm import upload_certificates_script
from .._host.kubeadm_config import Invitation, NodeInputs
from .._host.shell import output_of
from .._kube import tokens
from .._model.machine import CLUSTER_LABEL
from .._model.spec import PoolSpec
from .._model.values import Version
from .._model.world import ClusterFacts
from .._observe.session import ClusterSession

# A shared token is handed out for this long, and then outlives the longest join that may have begun with it.
HAND_OUT_SECONDS = 300


class Invitations:
    def __init__(self, session: ClusterSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._shared: tuple[float, Invitation] | None = None

    def for_worker(self, facts: ClusterFacts, pool: PoolSpec) -> Invitation:
        with self._lock:
            if self._shared is None or time.monotonic() - self._shared[0] > HAND_OUT_SECONDS:
                seconds = HAND_OUT_SECONDS + self._session.fleet.timeout("phase", pool)
                self._shared = time.monotonic(), self._issue(facts, tokens.FOR_WORKERS, seconds)
            return self._shared[1]

    def for_user_data(self, facts: ClusterFacts, pool: PoolSpec, name: str) -> Invitation:
        fleet = self._session.fleet
        return self._issue(facts, name, fleet.timeout("boot", pool) + fleet.timeout("phase", pool))

    def for_control_plane(self, facts: ClusterFacts, pool: PoolSpec, version: Version) -> Invitation:
        session = self._session
        # The token comes first: it is how a later run knows that the uploaded certificates are ours to delete.
        invitation = self._issue(facts, tokens.FOR_CONTROL_PLANE, session.fleet.timeout("phase", pool))
        key = secrets.token_hex(32)
        session.progress.hide(key)

        def upload(_: object) -> None:
            host = session.api.control_plane
            address = next(iter(host.probe.addresses), "")
            inputs = NodeInputs(cluster=session.cluster, spec=host.found.spec, address=address, image=host.probe.image)
            output_of(
                host.shell,
                upload_certificates_script(inputs, version, facts.endpoint, key),
                timeout=session.api.patience,
            )

        session.api.ask("the upload of certificates", upload)
        return dataclasses.replace(invitation, certificate_key=key)

    def on_request(self, facts: ClusterFacts, name: str, seconds: int) -> Invitation:
        return self._issue(facts, name, seconds, tokens.REQUESTED_LABEL)

    def _issue(self, facts: ClusterFacts, purpose: str, seconds: int, label: str = CLUSTER_LABEL) -> Invitation:
        if not (facts.endpoint and facts.ca):
            raise Refused("That cluster was not made by kubeadm: it has no ConfigMap kube-public/cluster-info.")
        session, token = self._session, tokens.new_token()
        session.progress.hide(token.partition(".")[2])
        session.api.ask(
            "a join token",
            lambda client: tokens.publish(
                client, token, cluster=session.cluster.name, purpose=purpose, seconds=seconds, label=label
            ),
        )
        return Invitation(facts.endpoint, token, tokens.ca_hash(facts.ca))
