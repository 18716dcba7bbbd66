"""Pools with names, which a machine that stands alone is made of."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, Refused
from ansible_collections.machinist.k8s.plugins.module_utils._commands.one_machine import cluster_of

from tests.histories.scenes import destroyed, machines, steps


@pytest.fixture
def lab(new_history):
    lab = new_history(0)
    lab.declaration = {key: lab.declaration[key] for key in ("name", "backend", "ssh", "remediation")}
    lab.declaration |= {"bootstrap": "none", "pools": [{"name": "db", "names": ["pg2", "pg1"], "image": "one"}]}
    lab.provision()
    return lab


def test_the_list_decides_who_comes_and_goes(lab):
    assert machines(lab) == ["pg1", "pg2"]
    lab.pool("db")["names"] = ["pg2", "pg3"]
    lab.provision()
    assert (machines(lab), destroyed(lab), steps(lab)) == (["pg2", "pg3"], ["pg1"], [])
    lab.pool("db")["names"] = ["other"]
    with pytest.raises(Refused, match="removes every host of pool db"):
        lab.provision(confirm="")


def test_a_successor_has_the_same_name(lab):
    lab.pool("db")["image"] = "two"
    lab.provision()
    assert [lab.world.vms[name].image for name in machines(lab)] == ["two", "two"]
    lab.world.vms["pg1"].on, lab.world.vms["pg1"].terminal = False, True
    lab.remediate()
    assert (machines(lab), lab.world.vms["pg1"].works, steps(lab)) == (["pg1", "pg2"], True, [])


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"names": []}, "names: is empty"),
        ({"names": ["a", "a"]}, "two machines are named a"),
        ({"count": 3}, "differs from the number of names"),
        ({"bootstrap": "ssh"}, "Nodes are numbered"),
    ],
)
def test_what_cannot_be_meant_is_refused(lab, keys, problem):
    lab.pool("db").update(keys)
    with pytest.raises(InvalidInput, match=problem):
        lab.provision()


def test_the_cluster_of_a_machine_keeps_its_name():
    assert cluster_of("postgres1") == "machine-postgres1-967e58"
    assert len({cluster_of("a" * 62 + end) for end in "bc"} | {cluster_of("a.b"), cluster_of("a-b")}) == 4
