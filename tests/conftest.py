"""Fixtures that all tests share."""

import pytest


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    """A real kube-apiserver, started on first use. Tests share it, so each makes objects with names of its own."""
    from tests.lab.apiserver import ApiServer

    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        yield server
