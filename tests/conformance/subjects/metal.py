"""The stand-in of metal-api."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.conformance.subject import Subject
from tests.lab.metal import SIZES, MetalApi


class Metal(Subject):
    def __init__(self, api, key_file):
        self._api = api
        self._key_file = key_file

    def declaration(self, cluster, count, *, drifted=False):
        return {
            "name": cluster,
            "backend": "metal",
            "bootstrap": "none",
            "metal": self._api.settings(size=SIZES[drifted]),
            "ssh": {"private_key_file": str(self._key_file)},
            "pools": [{"name": "work", "count": count, "image": "ubuntu-24.04"}],
        }

    def credentials(self):
        return self._api.credentials()

    def inventory(self):
        return {f"{one.id} {one.allocation['allocationuuid']}" for one in self._api.allocated()}

    def current_boot(self, name):
        (hardware,) = self._api.allocated(name)
        return f"boot {hardware.boots}" if hardware.is_on else ""

    def add_stranger(self, name):
        self._api.add_tenant(name)

    def outage(self):
        return self._api.outage()

    def lose_next_reply(self):
        self._api.lose_next_reply()

    def wrong_credentials(self, cluster):
        return self.declaration(cluster, 1), {"metal_hmac_key": "not-the-edit-key"}


@pytest.fixture
def subject_metal(tmp_path):
    ensure_key(tmp_path / "key")
    with MetalApi(machines=4) as api:
        yield Metal(api, tmp_path / "key")
