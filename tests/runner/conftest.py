import pytest

from tests.lab.joinable import Joinable


@pytest.fixture
def world(apiserver, tmp_path):
    with Joinable(apiserver, tmp_path) as joinable:
        yield joinable
