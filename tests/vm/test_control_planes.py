"""A second control plane takes over from the first."""

import pytest

from tests.vm.cluster import DEPLOYMENT

pytestmark = pytest.mark.slow


def test_a_second_control_plane_takes_over_from_the_first(running):
    running.deploy(1, min_available=0)
    uid = running.api.get(DEPLOYMENT)["metadata"]["uid"]
    running.pool("cp")["count"] = 2
    running.play("provision")
    removed = running.call("node_remove", names=["story-cp-0"], confirm="story")
    assert removed.get("removed") == ["story-cp-0"], removed
    running.pool("cp")["count"] = 1
    running.play("provision")
    assert set(running.nodes()) == {"story-cp-1", "story-work-0"}
    assert running.api.get(DEPLOYMENT)["metadata"]["uid"] == uid
    running.deploy(2, min_available=0)
    assert running.is_settled()
