"""A worker that is lost, and one that restarts. The second test goes on from the first."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.vm.cluster import patiently

pytestmark = pytest.mark.slow


def test_remediate_replaces_a_worker_whose_vm_and_disk_are_gone(running):
    folder = Path(running.machine("story-work-0")["details"]["folder"])
    os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
    shutil.rmtree(folder)
    patiently(lambda: running.call("node_remediate", check=True).get("steps"), "the Node to be missed")
    running.play("remediate")
    assert set(running.nodes()) == {"story-cp-0", "story-work-1"}
    assert running.is_settled()


def test_the_check_is_still_right_after_a_reboot(running):
    boot = running.nodes()["story-work-1"]["status"]["nodeInfo"]["bootID"]
    assert running.call("machine_power", names=["story-work-1"], state="restarted")["changed"]
    patiently(lambda: running.nodes()["story-work-1"]["status"]["nodeInfo"]["bootID"] != boot, "the reboot")
    assert running.ssh("story-work-1", "test -e /run/cluster-api || echo no sentinel") == "no sentinel"
    running.play("bootstrap_check", "-e", "machinist_check_timeout=600")


def test_a_resize_drains_restarts_and_releases(running):
    boot = running.nodes()["story-work-1"]["status"]["nodeInfo"]["bootID"]
    running.pool("work")["memory"] = "1792MiB"
    assert "memory 1536MiB -> 1792MiB" in running.play("provision")
    node = running.nodes()["story-work-1"]
    assert node["status"]["nodeInfo"]["bootID"] != boot
    assert not node["spec"].get("unschedulable")
    assert running.is_settled()
