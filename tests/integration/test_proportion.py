"""What a run costs in requests, logins and connections. How long it takes is for tests/benchmarks."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._kube import client

from tests.lab.apiserver import ApiServer
from tests.lab.crowd import Crowd
from tests.lab.far_hosts import FarHosts
from tests.lab.modules import succeed

WORKERS = 25
HOSTS = 6


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowd")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        with ApiServer(folder) as server, Crowd(server, WORKERS) as crowd:
            yield crowd


@pytest.fixture(scope="module")
def far_hosts(apiserver, tmp_path_factory):
    with FarHosts(apiserver, tmp_path_factory.mktemp("far"), HOSTS, round_trip_seconds=0.01) as hosts:
        yield hosts


@pytest.fixture
def hosts(far_hosts):
    far_hosts.start_over()
    return far_hosts


def test_a_settled_pool_costs_its_pages_and_no_login(crowd, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 10)
    before, logins = len(crowd.requests()), crowd.logins()
    plan = succeed("cluster_plan", cluster=crowd.declaration(), begin=True)
    made = crowd.requests()[before:]
    assert (plan["steps"], len(plan["inventory"]["hosts"])) == ([], WORKERS)
    assert crowd.logins() == logins
    assert all(verb == "get" or (verb == "list" and "limit=10" in uri) for verb, uri in made)
    assert len(made) == 3 * 3 + 6


def test_adding_a_worker_lists_the_others_once_and_asks_about_none(crowd):
    before, logins = len(crowd.requests()), crowd.logins()
    with crowd.one_more() as cluster:
        new = crowd.name(WORKERS)
        steps = succeed("cluster_apply", cluster=cluster, inventory=False)["steps"]
    made = [uri.partition("?")[0] for _, uri in crowd.requests()[before:]]
    assert [(step["action"], step["machine"]) for step in steps] == [("create", new), ("join", new)]
    assert {uri.rpartition("/")[2] for uri in made if "-work-" in uri and "secrets" not in uri} == {new}
    assert (
        made.count("/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances")
        == made.count("/api/v1/nodes")
        == 1
    )
    assert crowd.logins() == logins + 1


def test_a_task_logs_in_once_to_each_host_and_once_to_their_jump_host(hosts):
    logins = hosts.jump.logins()
    hosts.world.provision(hosts.declaration(through_jump=True))
    assert len(hosts.nodes()) == HOSTS
    assert hosts.jump.logins() == logins + 1
    assert list(hosts.distance.connections.values()) == [1] * HOSTS
    assert max(hosts.distance.round_trips.values()) <= 40


def test_no_more_hosts_are_connected_than_limits_parallel_allows(hosts):
    hosts.world.provision(hosts.declaration(limits={"parallel": 2}))
    assert len(hosts.nodes()) == HOSTS
    # A connection that was closed may be counted until the next is open.
    assert hosts.distance.most_open <= 2 * 2
