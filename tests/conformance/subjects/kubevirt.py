"""The kubevirt backend on its stand-in."""

import pytest

from tests.conformance.subject import Subject
from tests.lab.kubevirt import KubeVirt


class KubeVirtSubject(Subject):
    def __init__(self, lab):
        self._lab = lab

    def declaration(self, cluster, count, *, drifted=False):
        pool = {"name": "work", "count": count, "image": "registry.example/node:1", "disk": "10GiB"}
        return {
            "name": cluster,
            "backend": "kubevirt",
            "bootstrap": "none",
            "kubevirt": {"namespace": self._lab.namespace},
            "pools": [{**pool, "cpus": 4 if drifted else 2}],
        }

    def credentials(self):
        return {"kubevirt_kubeconfig": str(self._lab.kubeconfig)}

    def inventory(self):
        return self._lab.inventory()

    def current_boot(self, name):
        self._lab.settle()
        vmi = self._lab.vmi(name)
        return vmi["metadata"]["uid"] if vmi else ""

    def add_stranger(self, name):
        self._lab.add_stranger(name, strategy="Always")

    def outage(self):
        return self._lab.outage()

    def lose_next_reply(self):
        self._lab.lose_next_reply()

    def wrong_credentials(self, cluster):
        return self.declaration(cluster, 1), {"kubevirt_kubeconfig": str(self._lab.kubeconfig_with("expired-token"))}


@pytest.fixture
def subject_kubevirt(apiserver):
    with KubeVirt(apiserver) as lab:
        yield KubeVirtSubject(lab)
