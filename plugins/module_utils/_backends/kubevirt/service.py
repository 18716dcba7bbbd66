"""The Service in front of a cluster's control planes."""

from __future__ import annotations

import ipaddress

from ..._base.errors import InvalidInput, Refused
from ..._base.progress import Progress
from ..._base.waiting import NotYet, wait_for
from ..._kube.client import Json
from ..._model.machine import CLUSTER_LABEL, MARKS_FORMAT, PREFIX
from ..._model.spec import ClusterSpec
from ..._model.values import API_PORT, with_api_port
from .api import SERVICES, Namespace
from .layout import dig
from .manifest import control_plane_labels
from .settings import KubeVirtSettings


class ApiService:
    def __init__(self, namespace: Namespace, cluster: ClusterSpec) -> None:
        self._namespace = namespace
        self._cluster = cluster
        # A Service's name must start with a letter, and a cluster's need not.
        self.name = f"api-{cluster.name}"

    def preflight(self, settings: KubeVirtSettings) -> None:
        if service := self._namespace.get(SERVICES, self.name):
            self._check(service, settings)
        elif trial := self._namespace.try_out(SERVICES, self._manifest(settings)):
            self._require_apart(trial)

    def ensure(self, settings: KubeVirtSettings, progress: Progress) -> str:
        service = self._namespace.get(SERVICES, self.name) or self._namespace.ensure(SERVICES, self._manifest(settings))
        self._check(service, settings)
        if settings.api_service == "ClusterIP":
            return with_api_port(service["spec"]["clusterIP"])
        return wait_for(
            lambda: self.load_balancer() or NotYet("the hosting cluster has given it none"),
            subject=f"Service {self.name}",
            what="a load balancer address",
            timeout=self._cluster.timeouts.seconds("ready"),
            progress=progress,
        )

    def load_balancer(self) -> str:
        for entry in dig(self.find(), "status", "loadBalancer", "ingress") or ():
            # Where there is a name, it is the one that lasts.
            if host := entry.get("hostname") or entry.get("ip"):
                return with_api_port(host)
        return ""

    def find(self) -> Json | None:
        service = self._namespace.get(SERVICES, self.name)
        return service if self._is_ours(service) else None

    def _is_ours(self, service: Json | None) -> bool:
        return bool(dig(service, "metadata", "labels", CLUSTER_LABEL) == self._cluster.name)

    def _manifest(self, settings: KubeVirtSettings) -> Json:
        labels = {CLUSTER_LABEL: self._cluster.name, PREFIX + "format": str(MARKS_FORMAT)}
        return {
            "metadata": {"name": self.name, "labels": labels, "annotations": dict(settings.api_service_annotations)},
            "spec": {
                "type": settings.api_service,
                "selector": control_plane_labels(self._cluster.name),
                "ports": [{"name": "api", "port": API_PORT, "targetPort": API_PORT}],
            },
        }

    def _check(self, service: Json, settings: KubeVirtSettings) -> None:
        where = f"The Service {self.name} in namespace {self._namespace.name}"
        if not self._is_ours(service):
            raise Refused(f"{where} is not ours.", hint="Use another cluster name or namespace, or give api_endpoint.")
        kind = service["spec"]["type"]
        if kind != settings.api_service:
            raise Refused(f"{where} is a {kind}, and an API endpoint cannot change.", hint=f"Set api_service: {kind}.")
        # Behind a load balancer an overlap does less harm, and a cluster that has one cannot change its ranges.
        if kind == "ClusterIP":
            self._require_apart(service)

    def _require_apart(self, service: Json) -> None:
        address = ipaddress.ip_address(service["spec"]["clusterIP"])
        for field in ("service_cidr", "pod_cidr"):
            if address in (inside := getattr(self._cluster.network, field)):
                raise InvalidInput(
                    f"network.{field}",
                    f"{inside} overlaps the hosting cluster's Services ({address}), so nodes could lose their API.",
                    hint="Use a range that the hosting cluster does not.",
                )
