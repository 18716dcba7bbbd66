"""Changing one node in place: its control plane, its kubelet, or its machine's size."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from .._errors import MachinistError
from .._host.kubeadm import restart_kubelet_script, upgrade_script
from .._host.setup_scripts import load_item, setup_script
from .._model.machine import State
from .._model.node import Activity
from .._model.phases import Reason
from .._model.spec import Bootstrap
from .._model.values import Version
from .._model.world import World
from .create import resize
from .draining import drain_node, mark, undo_cordon
from .node_records import await_node, await_ready
from .power import await_state
from .session import ClusterSession
from .visit import Visit, visit


def upgrade_components(
    session: ClusterSession, world: World, name: str, version: Version, *, whole_cluster: bool
) -> None:
    """kubeadm's part on a control plane. Its kubelet follows once every API server has the version."""
    with (
        _reporting(session, name),
        visit(session, world.machines[name], world.nodes.get(name), Reason.FAILED_UPDATE) as host,
    ):
        if host.pool.bootstrap is not Bootstrap.SCRIPTS:
            _run_kubeadm(host, version, whole_cluster=whole_cluster)


def _run_kubeadm(host: Visit, version: Version, *, whole_cluster: bool) -> None:
    applied = host.scripts.job(upgrade_script(host.inputs(), version, whole_cluster=True), (version, True))
    wanted = host.scripts.job(
        upgrade_script(host.inputs(), version, whole_cluster=whole_cluster), (version, whole_cluster)
    )
    if host.is_due(applied) and host.is_due(wanted):
        host.install(kubeadm=version, kubelet=None)
        # The new files may describe their images anew.
        host.run(
            dataclasses.replace(upgrade_script(host.inputs(), version, whole_cluster=whole_cluster), job=wanted.job)
        )


def upgrade_kubelet(session: ClusterSession, world: World, name: str, cluster_version: Version) -> None:
    found, node = world.machines[name], world.nodes[name]
    version = found.spec.pool.kubernetes_version
    with _out_of_service(session, world, name):
        if node.version == version:
            return
        with visit(session, found, node, Reason.FAILED_UPDATE) as host:
            if host.pool.bootstrap is Bootstrap.SCRIPTS:
                drain_node(session, name, Activity.UPGRADING)
                script = setup_script(
                    "upgrade",
                    load_item(host.pool),
                    cluster=session.cluster,
                    spec=found.spec,
                    address=host.address,
                    endpoint=world.facts.endpoint,
                )
                host.run(host.scripts.job(script, version))
            else:
                _run_kubeadm(host, cluster_version, whole_cluster=False)
                drain_node(session, name, Activity.UPGRADING)
                host.install(kubeadm=cluster_version, kubelet=version)
                host.run(host.scripts.job(restart_kubelet_script(), version))
        await_node(session, name, f"the kubelet {version}", lambda seen: seen.version == version)


def resize_machine(session: ClusterSession, world: World, name: str) -> None:
    found = world.machines[name]
    if name not in world.nodes:
        resize(session, found)
        return
    with _out_of_service(session, world, name):
        drain_node(session, name, Activity.UPGRADING)
        boot = world.nodes[name].boot_id
        resize(session, found)
        await_state(session, [name], State.RUNNING, known={name: found})
        timeout = session.fleet.timeout("boot", found.spec.pool) + session.access.patience
        await_node(session, name, "the restart", lambda seen: not boot or seen.boot_id != boot, timeout=timeout)


@contextlib.contextmanager
def _out_of_service(session: ClusterSession, world: World, name: str) -> Iterator[None]:
    """The mark stays after a failure, so that the next run takes the node up again; our cordon never does."""
    session.begin(name, "updating in place")
    mark(session, name, Activity.UPGRADING)
    with _reporting(session, name):
        try:
            yield
            await_ready(session, world.machines[name])
        except MachinistError:
            with contextlib.suppress(MachinistError):
                undo_cordon(session, name, Activity.UPGRADING)
            raise
    undo_cordon(session, name, Activity.UPGRADING)
    mark(session, name, None)
    session.report(name, "Updated", f"Machine {name} follows its pool again.")
    session.progress.say(name, "updated")


@contextlib.contextmanager
def _reporting(session: ClusterSession, name: str) -> Iterator[None]:
    try:
        yield
    except MachinistError as error:
        session.report(name, "FailedUpdate", str(error))
        raise
