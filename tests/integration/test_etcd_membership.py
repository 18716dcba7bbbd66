"""Membership against three real etcd processes on loopback, behind TLS with client certificates."""

import json
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Refused, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import wait_for
from ansible_collections.machinist.k8s.plugins.module_utils._model.quorum import check_all_serve, find_member
from ansible_collections.machinist.k8s.plugins.module_utils._operations.etcd import try_removal

from tests.lab.apiserver import eventually
from tests.lab.etcd import NAMES, Members


class Trio(Members):
    def remove(self, name, *, through, address=""):
        said, etcd = [], self.through(through)

        def attempt():
            return try_removal(etcd, lambda members: find_member(members, name, [address]), said.append)

        wait_for(attempt, subject=name, what="the removal", timeout=120, progress=Progress(), interval=0.5)
        return said


@pytest.fixture
def trio(tmp_path):
    with Trio(tmp_path, unsafe_no_fsync="true") as started:
        yield started


def test_a_nameless_learner_then_the_leader_and_never_the_last_member_are_removed(trio):
    trio.members("one", healthy=NAMES)

    def add_learner():
        tls = ["--cacert", "ca.crt", "--cert", "./healthcheck-client.crt", "--key", "healthcheck-client.key"]
        body = json.dumps({"peerURLs": ["http://127.0.0.9:9"], "isLearner": True})
        call = ["curl", "-s", "--noproxy", "*", *tls, "--data", body, f"{trio.clients['one']}/v3/cluster/member/add"]
        return "member" in json.loads(subprocess.check_output(call, cwd=trio.folder))

    eventually(add_learner, "etcd to accept a learner")
    members = eventually(lambda: (found := trio.members("one", healthy=NAMES))[3:] and found, "the learner")
    assert [(m.name, m.learner, m.address) for m in members if not m.serves] == [("", True, "127.0.0.9")]
    with pytest.raises(Refused, match=r"at 127\.0\.0\.9 are unhealthy or half joined"):
        check_all_serve(members, "add four")
    trio.remove("four", through="one", address="127.0.0.9")

    leader = next(member.name for member in trio.members("one", healthy=NAMES) if member.leader)
    survivor, other = (name for name in NAMES if name != leader)
    assert "leadership" in trio.remove(leader, through=survivor)[0]
    assert len(trio.members(survivor, healthy=[survivor, other])) == 2
    assert trio.remove(leader, through=survivor) == []
    leaving = find_member(trio.through(survivor).members(), other, [])
    trio.remove(other, through=survivor)
    trio.members(survivor, healthy=[survivor])
    trio.through(survivor).remove(leaving)  # As after a lost reply. Only etcd's words tell that it is gone.
    assert len(trio.members(survivor, healthy=[survivor])) == 1
    with pytest.raises(Refused, match="last member"):
        trio.remove(survivor, through=survivor)


def test_with_one_member_dead_only_that_one_may_go(trio):
    trio.members("one", healthy=NAMES)
    trio.stop("three")
    trio.members("one", healthy=["one", "two"])
    with pytest.raises(
        Refused, match=r"2 would stay, of which 2 // 2 \+ 1 = 2 must be healthy, and 1 are \(three not\)"
    ):
        trio.remove("two", through="one")
    trio.remove("three", through="one")
    assert [member.name for member in trio.members("one", healthy=["one", "two"])] == ["one", "two"]
    with pytest.raises(Unreachable):
        trio.through("three").members()
