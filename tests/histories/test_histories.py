"""After any history and one undisturbed rerun, the world equals the declaration and nothing was harmed."""

import os

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import CLUSTER_LABEL, Marks
from ansible_collections.machinist.k8s.plugins.module_utils._workflows import membership

from tests.histories.api import report_nodes
from tests.histories.history import FAULTS, VERSIONS

HISTORIES = int(os.environ.get("MACHINIST_HISTORIES", "100"))
ROUNDS = 4
ONCE_FAILING = (
    668,  # A control plane must leave its host while another is down.
    692,
    768,  # A pool's labels change between a join and its record.
    1331,  # A Node without a record outlives its machine and its pool.
)


@pytest.mark.parametrize("seed", sorted({*range(HISTORIES), *ONCE_FAILING}))
def test_history(new_history, seed):
    new_history(seed).live(ROUNDS)


def start_cluster(history):
    return [history.provision]


def grow_and_shrink(history):
    history.pool("work")["count"] = 2
    history.provision()
    history.pool("cp")["count"], history.pool("work")["count"] = 2, 1
    return [history.provision]


def upgrade_in_place(history):
    history.provision()
    history.declaration["kubernetes_version"] = VERSIONS[2]
    return [history.upgrade]


def replace_the_only_control_plane(history):
    history.provision()
    history.declaration["kubernetes_version"] = VERSIONS[2]
    history.pool("cp")["rollout"] = {"strategy": "replace"}
    return [history.upgrade]


def repair_the_first_control_plane(history):
    history.pool("cp")["count"] = 3
    history.provision()
    del history.world.vms["shop-cp-0"]
    report_nodes(history.world)
    return [history.remediate, history.provision]


@pytest.mark.parametrize(
    "scene",
    [start_cluster, grow_and_shrink, upgrade_in_place, replace_the_only_control_plane, repair_the_first_control_plane],
)
def test_a_kill_before_and_after_every_write(new_history, scene):
    undisturbed = new_history(0)
    writes = undisturbed.attempt(scene(undisturbed)[0])
    assert writes > 10
    for number in range(1, writes + 1):
        for fault in FAULTS:
            history = new_history(0)
            runs = scene(history)
            history.attempt(runs[0], (number, fault))
            history.rerun(*runs)


def test_histories_fail_without_the_quorum_check(new_history, monkeypatch):
    monkeypatch.setattr(membership, "check_removal", lambda *_: None)
    with pytest.raises(AssertionError, match="quorum was lost"):
        for seed in range(100):
            new_history(seed).live(ROUNDS)


def test_histories_fail_without_the_ownership_check(new_history, monkeypatch):
    read = Marks.read
    monkeypatch.setattr(Marks, "read", lambda labels, cluster: read({**labels, CLUSTER_LABEL: cluster}, cluster))
    with pytest.raises(AssertionError, match="a stranger's machine was touched"):
        for seed in range(100):
            new_history(seed).live(ROUNDS)
