import copy
import functools
import gc
import importlib

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.histories.history import History
from tests.histories.scheduler import scheduled


@pytest.fixture(scope="module")
def new_history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    ensure_key(folder / "key")
    # The product loads them late, and the scheduler takes over only what is loaded.
    importlib.import_module("ansible_collections.machinist.k8s.plugins.module_utils._operations.handlers")
    with scheduled(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        # For speed alone: the same few documents are parsed in every run, and pytest's own objects are many.
        parse = functools.lru_cache(1000)(yaml.safe_load)
        patch.setattr(yaml, "safe_load", lambda text: copy.deepcopy(parse(text)))
        gc.freeze()
        yield lambda seed: History(seed, folder / "key")


@pytest.fixture
def shop(new_history):
    """One control plane and five workers."""
    history = new_history(0)
    history.pool("work")["count"] = 5
    history.provision()
    history.world.log.clear()
    return history
