"""The script of each phase, as a job with the digest that says when it is done."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Sequence

from .._base.errors import Refused
from .._host.cloud_init import cloud_init_script
from .._host.endpoint import endpoint_script
from .._host.extras import extras_script
from .._host.network import network_script
from .._host.runtime import runtime_script
from .._host.script import Job, Script
from .._host.system import host_script
from .._host.trust import no_proxy, trust_script
from .._model.digest import digest
from .._model.phases import Phase, Reason
from .._model.ranges import ranges_of
from .._model.sections import Hook
from .._model.spec import MachineSpec
from .._model.values import Version
from .._model.world import ClusterFacts
from .._observe.session import ClusterSession


def once(script: Script) -> Script:
    """For one that the plan says is due. As a job it outlives its connection, and runs once if that is lost."""
    return dataclasses.replace(script, job=Job(secrets.token_hex(6), failure=Reason.FAILED_UPDATE))


class PhaseScripts:
    def __init__(self, session: ClusterSession, spec: MachineSpec, failure: Reason = Reason.FAILED_INIT) -> None:
        self._session, self._spec, self._failure = session, spec, failure

    def job(self, script: Script, inputs: object = None) -> Script:
        """`inputs` are for a phase that depends on more than the declaration."""
        pool = self._spec.pool
        phase = Phase(script.name) if script.name in set(Phase) else None
        stamp = self._session.declared.digest_of(phase, pool) if phase and inputs is None else digest(inputs)
        hook = pool.hooks.get(phase, Hook()) if phase else Hook()
        return dataclasses.replace(script, job=Job(stamp, hook, self._failure))

    def kubeadm_version(self, facts: ClusterFacts) -> Version:
        """A join must use the kubeadm that last made or upgraded the cluster."""
        version = facts.version or (None if self._session.cluster.join else self._session.cluster.kubernetes_version)
        if version is None:
            raise Refused("That cluster was not made by kubeadm: it has no ConfigMap kube-system/kubeadm-config.")
        return version

    def cloud_init(self) -> Script:
        return self.job(cloud_init_script(self._session.fleet.timeout("boot", self._spec.pool)))

    def trust(self, facts: ClusterFacts) -> Script:
        cluster = self._session.cluster
        subnet = self._session.fleet.backend(self._spec.pool).node_subnet(self._spec)
        extra = (facts.endpoint.rpartition(":")[0], subnet, *map(str, ranges_of(cluster, facts).values()))
        direct = no_proxy(cluster, list(filter(None, extra)))
        return self.job(trust_script(cluster, self._session.credentials, cluster.trusted_cas, direct))

    def host(self, facts: ClusterFacts) -> Script:
        cluster = self._session.cluster
        return self.job(host_script(cluster, self._spec.pool, ranges_of(cluster, facts).get("pod")))

    def runtime(self, facts: ClusterFacts) -> Script:
        session, version = self._session, self.kubeadm_version(facts)
        return self.job(runtime_script(session.cluster, session.credentials, version, self._spec.pool.containerd))

    def extras(self) -> Script:
        return self.job(extras_script(self._spec.pool, self.keys_in_use()))

    def keys_in_use(self) -> list[str]:
        return self._session.logins.keys_in_use(self._spec) if self._spec.pool.logs_in else []

    def endpoint(self, facts: ClusterFacts, addresses: Sequence[str]) -> Script:
        return self.job(endpoint_script(facts.stable_name, addresses), list(addresses))

    def network(self, facts: ClusterFacts) -> Script:
        pod_cidr = facts.pod_cidr or str(self._session.cluster.network.pod_cidr)
        return self.job(network_script(self._spec.name, pod_cidr, tunnel=self._session.cluster.network.tunnel))
