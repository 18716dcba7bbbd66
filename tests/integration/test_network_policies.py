"""A NetworkPolicy on a real API server. No pod runs here, so the enforcing agent is only applied."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.cluster import allow_builtin_network
from ansible_collections.machinist.k8s.plugins.module_utils._kube.network_policies import DAEMON_SET, apply_mode

from tests.lab.apiserver import ApiServer, eventually
from tests.lab.joinable import Joinable
from tests.lab.modules import fail, succeed

POLICIES = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
DENY_ALL = {"metadata": {"name": "deny-all"}, "spec": {"podSelector": {}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("policies"), arguments=["--allow-privileged"]) as server:
        yield server


def refusal(client):
    try:
        client.request("POST", POLICIES, query={"dryRun": "All"}, body=DENY_ALL)
    except ApiError as error:
        return str(error)
    return ""


def test_a_policy_is_refused_with_the_way_out_until_it_is_enforced_or_ignored(server):
    for mode in ("enforce", "ignore"):
        apply_mode(server.client, "refuse")
        assert "set network.policies to enforce, or set it to ignore" in eventually(
            lambda: refusal(server.client), "it"
        )
        assert server.client.get(DAEMON_SET) is None
        apply_mode(server.client, mode)
        eventually(lambda: not refusal(server.client), "the policy to be accepted")
        assert bool(server.client.get(DAEMON_SET)) == (mode == "enforce")


def test_the_check_fails_on_a_policy_that_nothing_enforces(server, tmp_path):
    allow_builtin_network(server.client)
    with Joinable(server, tmp_path) as world:
        cluster = world.declaration()
        succeed("bootstrap_check", cluster=cluster)
        server.client.create(POLICIES, DENY_ALL)
        assert "default/deny-all have no effect: nothing enforces them" in fail("bootstrap_check", cluster=cluster)
        apply_mode(server.client, "enforce")
        status = {"desiredNumberScheduled": 2, "numberReady": 1}
        server.client.patch(f"{DAEMON_SET}/status", {"status": status})
        assert "1 of 2 pods" in fail("bootstrap_check", cluster=cluster)
        server.client.patch(f"{DAEMON_SET}/status", {"status": {"numberReady": 2}})
        succeed("bootstrap_check", cluster=cluster)
