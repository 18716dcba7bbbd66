"""Making machines nodes, side by side. Workers are prepared while the first control plane initialises."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Sequence

from .._errors import MachinistError, Refused
from .._host.kubeadm import in_place_of_kubeadm, init_script, join_script, met_a_busy_api, restart_kubelet_script
from .._host.kubeadm_config import Invitation
from .._host.script import Script
from .._host.setup_scripts import load_item, setup_script
from .._host.shell import output_of
from .._kube import nodes as kube_nodes
from .._model.node import NodeRecord
from .._model.phases import Condition, Phase, Reason
from .._model.spec import Bootstrap, PoolSpec
from .._model.unchangeable import too_new
from .._model.world import STABLE_NAME_SUFFIX, ApiState, ClusterFacts, FoundMachine, World
from .batch import Abandoned, PhaseFailed, for_each
from .cluster_setup import configure_cluster
from .invitations import Invitations, revoke_tokens
from .membership import remove_member, require_all_serve
from .node_records import await_node, await_ready, new_record, with_conditions, write_record
from .session import ClusterSession
from .visit import Visit, visit

Timings = dict[str, dict[str, float]]
JOIN_TRIES = 3


def join(
    session: ClusterSession, world: World, names: Sequence[str], *, initialiser: str = "", finish_only: bool = False
) -> Timings:
    """With `finish_only`, a machine on which kubeadm has not succeeded is only cleared of what the attempt left."""
    if world.api is not ApiState.UP and not initialiser:
        raise Refused(
            "There is no cluster to join yet.", hint="Bootstrap a control plane first, or with these machines."
        )
    joining = _Joining(session, world, initialiser, finish_only)
    order = sorted(names, key=lambda name: (name != initialiser, not world.machines[name].spec.pool.is_control_plane))
    try:
        for_each(session, order, "join", joining.bootstrap)
    finally:
        if session.access.is_open and (joining.invitations.issued or world.tokens):
            revoke_tokens(session, world)
    return joining.timings


class _Joining:
    def __init__(self, session: ClusterSession, world: World, initialiser: str, finish_only: bool) -> None:
        self.session, self.world = session, world
        self.invitations = Invitations(session)
        self.timings: Timings = {}
        self._machines = world.machines
        self._initialiser, self._finish_only = initialiser, finish_only
        self._init_ended = threading.Event()
        self._turn = threading.Lock()
        if not initialiser:
            self._init_ended.set()

    def bootstrap(self, name: str) -> None:
        found = self._machines[name]
        try:
            if found.spec.pool.bootstrap is Bootstrap.CLOUD_INIT:
                self._adopt(found)
                return
            with visit(self.session, found, self.world.nodes.get(name), Reason.FAILED_INIT) as host:
                self.timings[name] = host.seconds
                self._bootstrap(host)
        except PhaseFailed as error:
            self.session.report(name, "FailedCreate", f"Phase {error.phase}: {error}")
            raise
        finally:
            if name == self._initialiser:
                self._init_ended.set()

    def _bootstrap(self, host: Visit) -> None:
        session, address = self.session, host.address
        record = new_record(session, host.found, address=address, host_key=host.shell.host_key)
        if not host.probe.joined and self._finish_only:
            self._clear_attempt(host)
            return
        self._prepare(host)
        if host.name == self._initialiser:
            self._init(host, record)
        else:
            self._await_cluster(host)
            # etcd takes one learner at a time, and an emulated API server is too slow for two joins at once.
            alone = host.pool.is_control_plane or session.access.slowness > 1
            with self._turn if alone else contextlib.nullcontext():
                self._join_patiently(host)
        facts = self.world.facts
        # A control plane uses its own API server, so it never depends on another.
        endpoints = [address] if host.pool.is_control_plane else self.world.api_addresses
        try:
            self._run(host, Phase.ENDPOINT, facts, lambda: host.scripts.endpoint(facts, endpoints))
            self._run(host, Phase.NETWORK, facts, lambda: host.scripts.network(facts))
            with host.phase(Phase.READY):
                write_record(session, host.found, with_conditions(record, host.conditions, endpoints))
                self._finish(host.found, with_conditions(record, host.conditions, endpoints))
        except PhaseFailed:
            with contextlib.suppress(MachinistError):
                if session.node(host.name):
                    write_record(session, host.found, with_conditions(record, host.conditions, endpoints))
            raise

    def _run(self, host: Visit, phase: Phase, facts: ClusterFacts, script: Callable[[], Script]) -> None:
        if phase in self.session.declared.phases(host.pool, facts):
            host.run(script())

    def _prepare(self, host: Visit) -> None:
        facts, scripts = self.world.facts, host.scripts
        if not host.probe.joined and (problem := too_new(host.pool, self.world)):
            raise Refused(problem)
        host.run(scripts.cloud_init())
        host.run(scripts.trust(facts))
        if host.pool.bootstrap is Bootstrap.SCRIPTS:
            return
        host.run(scripts.host())
        if not host.probe.joined:
            host.install(kubeadm=scripts.kubeadm_version(facts), kubelet=host.pool.kubernetes_version)
        host.run(scripts.runtime(facts))

    def _init(self, host: Visit, record: NodeRecord) -> None:
        with host.phase(Phase.KUBEADM):
            if host.pool.bootstrap is Bootstrap.SCRIPTS:
                script = self._startup(host, "init")
            else:
                facts = ClusterFacts(endpoint=self._new_endpoint(host.pool))
                self._run(host, Phase.ENDPOINT, facts, lambda: host.scripts.endpoint(facts, [host.address]))
                version, interface = host.scripts.kubeadm_version(facts), host.probe.addresses[host.address]
                script = init_script(host.inputs(), version, facts.endpoint, interface)
        host.run(host.scripts.job(script))
        with host.phase("cluster"):
            self._meet_new_cluster(host, record)
        self._init_ended.set()

    def _meet_new_cluster(self, host: Visit, record: NodeRecord) -> None:
        session = self.session
        world = session.observe_awake()
        if world.api is not ApiState.UP:
            raise MachinistError(
                f"{host.name} ran its first phase without error, yet holds no cluster. {world.problem}"
            )
        write_record(session, host.found, with_conditions(record, host.conditions, [host.address]))
        node = await_node(session, host.name, "the Node", lambda node: True)
        world = dataclasses.replace(world, nodes={**world.nodes, node.name: node})
        configure_cluster(session, world, just_started=True)
        self.world = world

    def _new_endpoint(self, pool: PoolSpec) -> str:
        cluster = self.session.cluster
        return (
            cluster.api_endpoint
            or (f"{cluster.kube_vip.address}:6443" if cluster.kube_vip else "")
            or self.session.fleet.backend(pool).ensure_api_endpoint()
            or f"api.{cluster.name}{STABLE_NAME_SUFFIX}:6443"
        )

    def _await_cluster(self, host: Visit) -> None:
        """The initialiser's own deadlines bound this wait."""
        if not self._init_ended.is_set():
            self.session.progress.say(host.name, f"prepared; waiting for {self._initialiser}")
            with host.phase("waiting"):
                self._init_ended.wait()
        if self.world.api is not ApiState.UP:
            raise Abandoned("The cluster did not start.")

    def _join_patiently(self, host: Visit) -> None:
        for tries_left in reversed(range(JOIN_TRIES)):
            try:
                return self._join(host)
            except PhaseFailed as error:
                if not tries_left or not met_a_busy_api(str(error)):
                    raise
            self.session.progress.say(host.name, "the API answered kubeadm too late; joining again")
            with host.phase(Phase.KUBEADM):
                host.probe = host.look()
        return None

    def _join(self, host: Visit) -> None:
        session, facts, pool = self.session, self.world.facts, host.pool
        if host.probe.joined:
            with host.phase(Phase.KUBEADM):
                if (
                    host.probe.ca
                    and facts.ca
                    and base64.b64decode(host.probe.ca).split() != base64.b64decode(facts.ca).split()
                ):
                    raise Refused(f"{host.name} is in another cluster of the same name: its CA differs.")
                if session.node(host.name) is None:
                    # A kubelet registers only when it starts.
                    session.begin(host.name, "restarting its kubelet, as its Node is gone")
                    output_of(host.shell, restart_kubelet_script())
            # kubeadm is not run again, but a hook of its phase may not have ended well.
            if host.probe.condition(Phase.KUBEADM).reason is not Reason.DONE:
                host.run(host.scripts.job(Script(Phase.KUBEADM, "true")))
            return
        with host.phase(Phase.KUBEADM):
            self._clear_attempt(host)
            if pool.is_control_plane:
                require_all_serve(session, f"add {host.name}")
        self._run(host, Phase.ENDPOINT, facts, lambda: host.scripts.endpoint(facts, self.world.api_addresses))
        with host.phase(Phase.KUBEADM):
            if pool.is_control_plane:
                invitation = self.invitations.for_control_plane(facts, pool, host.scripts.kubeadm_version(facts))
            else:
                invitation = self.invitations.for_worker(facts, pool)
            if pool.bootstrap is Bootstrap.SCRIPTS:
                script = self._startup(host, "join", invitation)
            else:
                script = join_script(host.inputs(), invitation, host.probe.addresses[host.address])
        host.run(host.scripts.job(script))

    def _clear_attempt(self, host: Visit) -> None:
        """Of a join that failed, or of the machine's life before its disk was blank."""
        session = self.session
        if host.name in self.world.other_nodes:
            raise Refused(f"The cluster has a Node {host.name} that is not ours.")
        if host.pool.is_control_plane:
            remove_member(session, host.name, host.address)
        if host.name in self.world.nodes or host.probe.intent:
            session.begin(host.name, "deleting the Node of an earlier attempt")
            session.access.ask("the old Node's end", lambda client: kube_nodes.delete_node(client, host.name))

    def _startup(self, host: Visit, intent: str, invitation: Invitation | None = None) -> Script:
        given = (
            {"endpoint": invitation.endpoint, "token": invitation.token, "ca_cert_hash": invitation.ca_hash}
            if invitation
            else {}
        )
        item, cluster = load_item(host.pool), self.session.cluster
        return in_place_of_kubeadm(
            setup_script("startup", item, cluster=cluster, spec=host.found.spec, address=host.address, **given), intent
        )

    def _adopt(self, found: FoundMachine) -> None:
        """A machine that joins from its user data is only waited for."""
        session, pool, started = self.session, found.spec.pool, time.monotonic()
        try:
            timeout = session.fleet.timeout("boot", pool) + session.fleet.timeout("phase", pool)
            node = await_node(
                session,
                found.name,
                "the join from user data",
                lambda node: node.cluster == session.cluster.name,
                timeout=timeout,
                guard=lambda: session.fleet.require_viable(found),
            )
            found = session.fleet.refresh(found) or found
            done = {str(Phase.KUBEADM): Condition(digest=session.declared.digest_of(Phase.KUBEADM, pool))}
            record = with_conditions(
                new_record(session, found, address=node.address, host_key=""), done, self.world.api_addresses
            )
            session.begin(found.name, "has joined")
            write_record(session, found, record)
            self._finish(found, record)
        except MachinistError as error:
            raise PhaseFailed(Phase.KUBEADM, error) from error
        self.timings[found.name] = {Phase.KUBEADM: time.monotonic() - started}

    def _finish(self, found: FoundMachine, record: NodeRecord) -> None:
        session, pool = self.session, found.spec.pool
        skipped = Phase.READY in pool.skip_phases
        if not skipped:
            session.begin(found.name, "phase ready")
            node = await_ready(session, found)
            if (
                found.machine.provider_id
                and pool.bootstrap is not Bootstrap.SCRIPTS
                and "provider-id" not in pool.kubeadm.kubelet_args
            ):
                kube_nodes.check_provider_id(node, found.machine.provider_id)
        record = with_conditions(record, {Phase.READY: Condition(Reason.SKIP if skipped else Reason.DONE)})
        write_record(session, found, dataclasses.replace(record, complete=True))
        session.report(found.name, "Created", f"Machine {found.name} of pool {pool.name} became a node.")
        session.begin(found.name, "is a node")
