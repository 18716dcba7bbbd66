"""bootstrap: ssh. We log in, install what a node needs, and run kubeadm."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from ..._host import kubeadm
from ..._host.encryption import new_key, new_secret, read_key_file
from ..._host.kubeadm_config import Invitation, patch_files
from ..._host.runtime import pause_image_script
from ..._host.script import Script
from ..._host.shell import output_of
from ..._model.encryption import Keys, wanted_resources
from ..._model.phases import Phase
from ..._model.spec import PoolSpec
from ..._model.values import Version, with_api_port
from ..._model.world import STABLE_NAME_SUFFIX, ClusterFacts
from ..visit import Visit
from .method import Method


class Kubeadm(Method):
    logs_in = True

    def install(self, host: Visit, facts: ClusterFacts) -> None:
        host.run(host.scripts.host(facts))
        if not host.probe.joined:
            host.install(kubeadm=host.scripts.kubeadm_version(facts), kubelet=host.pool.kubernetes_version)
        host.add_extras()
        host.run(host.scripts.runtime(facts))

    def init_script(self, host: Visit, facts: ClusterFacts) -> Script:
        facts = ClusterFacts(endpoint=_new_endpoint(host, host.pool))
        if Phase.ENDPOINT in host.session.declared.phases(host.pool, facts):
            host.run(host.scripts.endpoint(facts, [host.address]))
        version, interface = host.scripts.kubeadm_version(facts), host.probe.addresses[host.address]
        keys, key, secret = "", new_key(), new_secret()
        if resources := wanted_resources(host.session.cluster, None):
            host.session.progress.hide(secret)
            keys = Keys(dict.fromkeys(resources, key), {key: secret}).encode()
        return kubeadm.init_script(host.inputs(), version, facts.endpoint, interface, keys)

    def join_script(self, host: Visit, invitation: Invitation) -> Script:
        """kubeadm carries the CAs to a control plane, but not the keys of encryption."""
        api = host.session.api
        keys = (
            api.ask("the keys", lambda _: read_key_file(api.control_plane.shell)) if host.pool.is_control_plane else ""
        )
        return kubeadm.join_script(host.inputs(), invitation, host.probe.addresses[host.address], keys)

    def upload_configuration(self, host: Visit, facts: ClusterFacts, add_ons: Collection[str]) -> None:
        api, version = host.session.api, host.scripts.kubeadm_version(facts)
        script = kubeadm.upload_configuration_script(
            dataclasses.replace(host.inputs(), encrypts=facts.encrypts), version, facts.endpoint, add_ons
        )
        api.ask("the upload of kubeadm's settings", lambda _: output_of(host.shell, script, timeout=api.patience))

    def upgrade_components(self, host: Visit, version: Version, *, whole_cluster: bool) -> None:
        def job(whole: bool) -> Script:
            script = kubeadm.upgrade_script(host.inputs(), version, whole_cluster=whole)
            # An adoption writes no file, and only a patch keeps what a kubelet has beyond the cluster's settings.
            files = patch_files(host.inputs()) if host.probe.intent == "adopt" else {}
            return host.scripts.job(dataclasses.replace(script, files=files), (version, whole))

        if host.is_due(job(True)) and host.is_due(job(whole_cluster)):
            host.install(kubeadm=version, kubelet=None)
            host.run(job(whole_cluster))  # It is made again, as the new files may describe their images anew.

    def upgrade_kubelet(self, host: Visit, facts: ClusterFacts) -> None:
        version, of_cluster = host.pool.kubernetes_version, host.scripts.kubeadm_version(facts)
        host.install(kubeadm=of_cluster, kubelet=version)
        if Phase.RUNTIME not in host.pool.skip_phases:
            host.run(host.scripts.job(pause_image_script(of_cluster), of_cluster))
        host.run(host.scripts.job(kubeadm.restart_kubelet_script(), version))


def _new_endpoint(host: Visit, pool: PoolSpec) -> str:
    cluster = host.session.cluster
    return (
        next(iter(cluster.front_endpoints), "")
        or host.session.fleet.backend(pool).ensure_api_endpoint()
        or with_api_port(f"api.{cluster.name}{STABLE_NAME_SUFFIX}")
    )
