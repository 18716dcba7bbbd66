"""What differs between the values of `bootstrap`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._host.kubeadm_config import Invitation
from ..._host.script import Script
from ..._model.spec import MachineSpec
from ..._model.values import Version
from ..._model.world import ClusterFacts
from ..._run.context import RunContext
from ..visit import Visit


class Method:
    """How a machine becomes a node and stays one. This one makes no node."""

    logs_in = False
    has_shutdown = False
    sets_provider_id = True

    def first_boot(self, context: RunContext, spec: MachineSpec) -> Sequence[Script]:
        """The phases that the machine runs by itself, from its user data."""
        return ()

    def install(self, host: Visit, facts: ClusterFacts) -> None:
        """All that must be on a machine before it can start or join a cluster."""
        raise NotImplementedError

    def init_script(self, host: Visit, facts: ClusterFacts) -> Script:
        raise NotImplementedError

    def join_script(self, host: Visit, invitation: Invitation) -> Script:
        raise NotImplementedError

    def upload_configuration(self, host: Visit, facts: ClusterFacts, add_ons: Collection[str]) -> None:
        """Make the cluster's shared settings, and those of these add-ons, the declared ones."""

    def upgrade_components(self, host: Visit, version: Version, *, whole_cluster: bool) -> None:
        """The part of an upgrade that needs no drain."""

    def upgrade_kubelet(self, host: Visit, facts: ClusterFacts) -> None:
        raise NotImplementedError

    def shut_down(self, host: Visit, version: Version | None) -> None:
        """With `has_shutdown`: what runs on a machine of that version before it is destroyed."""
