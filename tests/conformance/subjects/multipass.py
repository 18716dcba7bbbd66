"""The multipass backend on the stand-in."""

import pytest

from tests.conformance.subject import Subject
from tests.lab.multipass import Multipass


class MultipassSubject(Subject):
    def __init__(self, multipass, folder):
        self.multipass = multipass
        self.folder = folder

    def declaration(self, cluster, count, *, drifted=False):
        return {
            "name": cluster,
            "backend": "multipass",
            "bootstrap": "none",
            "multipass": self.multipass.settings,
            "pools": [{"name": "work", "count": count, "cpus": 4 if drifted else 2}],
        }

    def inventory(self):
        instances = {f"{vm.name} #{vm.serial} {sorted(vm.mounts)}" for vm in self.multipass.instances.values()}
        files = [*self.folder.glob("marks/*"), *self.folder.glob("data/machinist/.multipass/*")]
        return instances | {str(path) for path in files}

    def current_boot(self, name):
        vm = self.multipass.instances[name]
        return f"{vm.serial}.{vm.boots}" if vm.running else ""

    def add_stranger(self, name):
        self.multipass.add_stranger(name)

    def outage(self):
        return self.multipass.failing(Multipass.DOWN)

    def lose_next_reply(self):
        self.multipass.next_launch = "lost"

    def wrong_credentials(self, cluster):
        """Multipass knows a client by its user, so this one is turned away for the rest of the test."""
        self.multipass.failure = Multipass.DENIED
        return self.declaration(cluster, 1), {}


@pytest.fixture
def subject_multipass(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Multipass(tmp_path) as multipass:
        yield MultipassSubject(multipass, tmp_path)
