"""bootstrap: scripts. We log in, and the user's setup file does the rest."""

from __future__ import annotations

from typing import Literal

from ..._host.kubeadm import in_place_of_kubeadm
from ..._host.kubeadm_config import Invitation
from ..._host.script import Script
from ..._host.setup_scripts import load_item, setup_script
from ..._model.values import Version
from ..._model.world import ClusterFacts
from ..visit import Visit
from .method import Method


class SetupScripts(Method):
    logs_in = True
    has_shutdown = True
    sets_provider_id = False

    def install(self, host: Visit, facts: ClusterFacts) -> None:
        """Its startup script does the rest."""
        host.add_extras()

    def init_script(self, host: Visit, facts: ClusterFacts) -> Script:
        return in_place_of_kubeadm(_script(host, "startup"), "init")

    def join_script(self, host: Visit, invitation: Invitation) -> Script:
        given = {"endpoint": invitation.endpoint, "token": invitation.token, "ca_cert_hash": invitation.ca_hash}
        return in_place_of_kubeadm(_script(host, "startup", None, **given), "join")

    def upgrade_kubelet(self, host: Visit, facts: ClusterFacts) -> None:
        host.run(host.scripts.job(_script(host, "upgrade", endpoint=facts.endpoint), host.pool.kubernetes_version))

    def shut_down(self, host: Visit, version: Version | None) -> None:
        if host.probe.intent:
            host.run(host.scripts.job(_script(host, "shutdown", version), host.found.machine.uid))


def _script(
    host: Visit, kind: Literal["startup", "upgrade", "shutdown"], version: Version | None = None, **given: str
) -> Script:
    item = load_item(host.pool, version) if version else host.session.declared.setup_items[host.pool.name]
    return setup_script(kind, item, cluster=host.context.cluster, spec=host.found.spec, address=host.address, **given)
