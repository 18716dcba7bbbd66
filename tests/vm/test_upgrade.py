"""An upgrade in place."""

import pytest

from tests.vm.cluster import DEPLOYMENT, NEW, patiently

pytestmark = pytest.mark.slow


def test_an_upgrade_by_one_minor_with_a_workload_running(running):
    running.deploy(1, min_available=0)
    uid = running.api.get(DEPLOYMENT)["metadata"]["uid"]
    running.declaration["kubernetes_version"] = NEW
    running.play("upgrade")
    for node in running.nodes().values():
        assert node["status"]["nodeInfo"]["kubeletVersion"].startswith(f"v{NEW}")
        assert not node["spec"].get("unschedulable")
    assert running.api.request("GET", "/version")["gitVersion"].startswith(f"v{NEW}")
    assert running.api.get(DEPLOYMENT)["metadata"]["uid"] == uid
    patiently(lambda: running.ready_pods(app="web"), "the workload")
    assert running.is_settled()
