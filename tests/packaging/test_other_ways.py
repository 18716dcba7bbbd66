"""Other ways to run: the demo on Multipass, a module that Ansible packs, and from kept bytecode."""

import os

from tests.lab import playbooks
from tests.lab.multipass import Multipass


def test_the_demo_plans_on_multipass(tmp_path):
    with Multipass(tmp_path) as multipass:
        path = os.pathsep.join([str(multipass.bin), str(playbooks.PROGRAMS), os.environ["PATH"]])
        demo = ("ansible-playbook", "machinist.k8s.demo", "-e", "machinist_demo_backend=multipass", "--check")
        assert "create  demo-cp-0" in playbooks.run(*demo, folder=tmp_path, PATH=path)
        multipass.add_stranger("demo-work-0")
        assert "exists on multipass and is not ours" in playbooks.run(*demo, folder=tmp_path, PATH=path, status=2)


def test_a_module_also_works_packed_as_for_another_host(tmp_path):
    cluster = {"name": "packed", "bootstrap": "none", "pools": [{"name": "box"}]}
    plan = {"machinist.k8s.cluster_plan": {"cluster": cluster}, "async": 300, "poll": 1, "register": "plan"}
    play = playbooks.local_play(plan, {"ansible.builtin.debug": {"var": "plan.table"}})
    assert "packed-box-0" in playbooks.run(
        "ansible-playbook", playbooks.write(tmp_path / "play.yml", [play]), folder=tmp_path
    )


def test_a_run_leaves_our_bytecode_for_the_next(tmp_path):
    cluster = {"name": "kept", "bootstrap": "none", "pools": [{"name": "box"}]}
    play = playbooks.write(
        tmp_path / "play.yml", [playbooks.local_play({"machinist.k8s.cluster_plan": {"cluster": cluster}})]
    )
    caching = {"PYTHONPYCACHEPREFIX": tmp_path / "bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    playbooks.run("ansible-playbook", play, folder=tmp_path, **caching)
    assert list(tmp_path.glob("bytecode/**/module_utils/_commands/flow.*.pyc"))
