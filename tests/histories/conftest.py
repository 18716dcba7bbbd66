import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.histories.history import History, virtual_time


@pytest.fixture(scope="module")
def new_history(tmp_path_factory):
    key = tmp_path_factory.mktemp("histories") / "key"
    ensure_key(key)
    with virtual_time() as clock:
        yield lambda seed: History(seed, clock, key)
