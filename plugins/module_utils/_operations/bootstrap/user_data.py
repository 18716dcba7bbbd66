"""bootstrap: cloud_init. The machine joins from its user data, and is never logged in to."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.errors import Refused
from ..._host.kubeadm import unattended_join_script
from ..._host.kubeadm_config import NodeInputs
from ..._host.packages import packages_script
from ..._host.script import Script
from ..._model.phases import Phase
from ..._model.spec import MachineSpec
from ..._model.unchangeable import too_new
from ..._run.context import RunContext
from ..phase_scripts import PhaseScripts
from ..records import note_applied
from .method import Method


class UserData(Method):
    def first_boot(self, context: RunContext, spec: MachineSpec) -> Sequence[Script]:
        session, pool, view = context.session, spec.pool, context.control_planes()
        scripts, backend, facts = PhaseScripts(session, spec), session.fleet.backend(pool), view.facts
        kubeadm = scripts.kubeadm_version(facts)
        if problem := too_new(pool, view):
            raise Refused(problem)
        note_applied(context, pool)
        inputs = NodeInputs(cluster=session.cluster, spec=spec, slow=backend.slowness() > 1)
        subnet = str(session.cluster.network.node_cidr or backend.node_subnet(spec))
        packages = packages_script(
            pool.packages, kubeadm=kubeadm, kubelet=pool.kubernetes_version, source=pool.packages.source
        )
        invitation = context.invitations.for_user_data(facts, pool, spec.name)
        every = {
            Phase.TRUST: scripts.trust(facts),
            Phase.HOST: scripts.host(facts),
            Phase.PACKAGES: scripts.job(packages),
            Phase.EXTRAS: scripts.extras(),
            Phase.RUNTIME: scripts.runtime(facts),
            Phase.ENDPOINT: scripts.endpoint(facts, view.api_addresses),
            Phase.KUBEADM: scripts.job(unattended_join_script(inputs, invitation, subnet)),
            Phase.NETWORK: scripts.network(facts),
        }
        phases = session.declared.phases(pool, facts)
        return [every[phase] for phase in phases if phase in every and phase not in pool.skip_phases]
