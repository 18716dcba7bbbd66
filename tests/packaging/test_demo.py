"""The demo on its other backend."""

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
