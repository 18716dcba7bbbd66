"""After any history and one undisturbed rerun, the world equals the declaration and nothing was harmed."""

import os

import pytest

from tests.histories.history import FAULTS
from tests.histories.shop import VERSIONS

HISTORIES = int(os.environ.get("MACHINIST_HISTORIES", "100"))
ROUNDS = 4
ONCE_FAILING = (115, 139, 154, 303, 471, 2215, 2251, 2255, 3539, 5804, 5850, 6838, 8059)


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
    return [history.remediate, history.provision]


def change_settings(history):
    history.provision()
    history.declaration["kubeadm"] = {"cluster_configuration": {"apiServer": {"extraArgs": {"v": 2}}}}
    history.pool("work")["kubeadm"] = {"kubelet_args": {"cpu-manager-policy": "static"}}
    return [history.provision]


def rotate_the_key(history):
    history.pool("cp")["count"] = 2
    history.provision()
    return [history.rotate_key, history.provision]


SCENES = [start_cluster, grow_and_shrink, upgrade_in_place, replace_the_only_control_plane]
SCENES += [repair_the_first_control_plane, change_settings, rotate_the_key]


@pytest.mark.parametrize("scene", SCENES)
def test_a_kill_before_and_after_every_write(new_history, scene):
    undisturbed = new_history(0)
    writes = undisturbed.attempt(scene(undisturbed)[0])
    assert writes >= 10
    for number in range(1, writes + 1):
        for fault in FAULTS:
            history = new_history(0)
            runs = scene(history)
            history.attempt(runs[0], (number, fault))
            history.rerun(*runs)
