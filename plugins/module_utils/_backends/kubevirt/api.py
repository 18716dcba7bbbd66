"""One namespace of the hosting cluster."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..._base.errors import Denied, InvalidInput, MachinistError, Unreachable
from ..._kube.client import FIELD_MANAGER, ApiError, Json, KubeClient, segment
from ..._kube.credentials import connect_explicitly
from ..._kube.selectors import Labels

VMS = "virtualmachines"
VMIS = "virtualmachineinstances"
DATA_VOLUMES = "datavolumes"
SECRETS = "secrets"
SERVICES = "services"
FIELD = "kubevirt.kubeconfig"
CREATE_ATTEMPTS = 3

_GROUPS = {**dict.fromkeys((VMS, VMIS), "/apis/kubevirt.io/v1"), DATA_VOLUMES: "/apis/cdi.kubevirt.io/v1beta1"}


class Namespace:
    """Connects at first use. A refusal by RBAC is Denied, and a fault of the server is Unreachable."""

    def __init__(self, kubeconfig: str | Mapping[str, Any], context: str, name: str) -> None:
        self.kubeconfig = kubeconfig
        self.context = context
        self.name = name
        self._client: KubeClient | None = None
        self._lock = threading.Lock()

    @property
    def client(self) -> KubeClient:
        with self._lock:
            if self._client is None:
                self._client = connect_explicitly(self.kubeconfig, context=self.context or None, field=FIELD)
            return self._client

    def path(self, kind: str, name: str = "") -> str:
        group = _GROUPS.get(kind, "/api/v1")
        return f"{group}/namespaces/{self.name}/{kind}" + (f"/{segment(name)}" if name else "")

    def get(self, kind: str, name: str) -> Json | None:
        with self._explained():
            return self.client.get(self.path(kind, name))

    def list(self, kind: str, labels: Labels | None = None) -> Iterator[Json]:
        with self._explained():
            yield from self.client.list(self.path(kind), labels=labels)

    def ensure(self, kind: str, body: Json) -> Json:
        """Create it, or give the object that has its name. That also makes it safe to repeat after a lost reply."""
        failures: list[MachinistError] = []
        while len(failures) < CREATE_ATTEMPTS:
            try:
                with self._explained():
                    return self.client.create(self.path(kind), body)
            except (Unreachable, ApiError) as error:
                # A conflict may also be one over a ResourceQuota, between creations side by side.
                if isinstance(error, ApiError) and error.status != 409:
                    raise
                failures.append(error)
            if found := self.get(kind, body["metadata"]["name"]):
                return found
        raise failures[-1]

    def try_out(self, kind: str, body: Json) -> Json | None:
        """What creating it would give, with nothing stored. None if its name is taken."""
        query = {"dryRun": "All", "fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}
        try:
            with self._explained():
                return self.client.request("POST", self.path(kind), query=query, body=body)
        except ApiError as error:
            if error.status != 409:
                raise
        return None

    def patch(self, kind: str, name: str, uid: str, patch: Json) -> bool:
        """False if that object is gone. A namesake is left alone, as a UID cannot be changed."""
        patch = {**patch, "metadata": {**patch.get("metadata", {}), "uid": uid}}
        try:
            with self._explained():
                self.client.patch(self.path(kind, name), patch)
        except ApiError as error:
            found = self.get(kind, name) if error.status != 404 else None
            if found and found["metadata"]["uid"] == uid:
                raise
            return False
        return True

    def delete(self, kind: str, name: str, uid: str, *, foreground: bool = False) -> None:
        """A namesake is left alone. With `foreground`, the object stays in sight until what it owns is gone."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Foreground" if foreground else "Background"}
        try:
            with self._explained():
                self.client.request("DELETE", self.path(kind, name), body=options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            about = (error.body.get("details") or {}).get("kind")
            if error.status == 403:
                raise Denied(str(error), hint="The kubevirt backend's page lists the rights it needs.") from None
            if error.status in (410, 429) or error.status >= 500:
                raise Unreachable(str(error)) from None
            if error.status == 404 and about == "namespaces":
                raise InvalidInput("kubevirt.namespace", f"{self.name} does not exist.", hint="Create it.") from None
            if error.status == 404 and not about:
                problem = f"the cluster at {self.client.endpoint.url} does not serve kubevirt.io/v1."
                raise InvalidInput(FIELD, problem, hint="Give that of the cluster where KubeVirt runs.") from None
            raise
