"""A running cluster leaves the built-in network for one from manifests."""

import pytest

from tests.vm.cluster import PODS, SMALL_NETWORK, patiently

pytestmark = pytest.mark.slow

REMAINS = """
ls -d /etc/cni/net.d/*machinist* /etc/machinist-network /sys/class/net/cni0 2> /dev/null
ip route show proto 177; iptables-save | grep MACHINIST; systemctl is-active machinist-network; true
"""


def test_pods_reach_each_other_on_the_new_network_and_nothing_is_left_of_the_old(running):
    (before,) = running.deploy(1, min_available=0)
    running.declaration["network"] = {"cni": "manifests", "manifests": [str(SMALL_NETWORK)]}
    assert "no way back" in running.call("cluster_apply")["msg"]

    running.play("provision", "-e", "machinist_confirm=story")

    (web,) = patiently(lambda: running.ready_pods(app="web"), "the workload")
    assert before["status"]["podIP"].startswith("10.244.1.")
    assert web["status"]["podIP"].startswith(f"10.244.{web['status']['hostIP'].rpartition('.')[2]}.")
    ping = f"ping -c 1 -W 60 {web['status']['podIP']}"
    container = {"name": "ping", "image": "localhost/machinist/busybox:1", "command": ["sh", "-c", ping]}
    container["securityContext"] = {"capabilities": {"add": ["NET_RAW"]}}
    spec = {"containers": [container], "nodeName": "story-cp-0", "restartPolicy": "OnFailure"}
    running.api.create(PODS, {"metadata": {"name": "ping"}, "spec": spec})
    patiently(lambda: running.api.get(f"{PODS}/ping")["status"]["phase"] == "Succeeded", "an answer from the pod", 400)
    assert [running.ssh(name, REMAINS) for name in running.nodes()] == ["inactive"] * 2
    assert running.is_settled()
