"""Finds the subjects: each subjects/NAME.py has a fixture subject_NAME. Options name one from elsewhere instead."""

import importlib
import pkgutil

import pytest

from tests.conformance import subjects

NAMES = sorted(module.name for module in pkgutil.iter_modules(subjects.__path__))

for _name in NAMES:
    _module = importlib.import_module(f"{subjects.__name__}.{_name}")
    globals().update(
        {key: value for key, value in vars(_module).items() if type(value).__name__.startswith("FixtureF")}
    )


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption("--declaration", metavar="FILE", help="run on the real installation that this declaration names")
    group.addoption("--subject", metavar="FIXTURE", help="run on the Subject that this fixture of a plugin (-p) gives")


def pytest_generate_tests(metafunc):
    if "subject" not in metafunc.fixturenames:
        return
    if metafunc.config.getoption("--declaration"):
        fixtures = ["subject_installation"]
    elif foreign := metafunc.config.getoption("--subject"):
        fixtures = [foreign]
    else:
        fixtures = [f"subject_{name}" for name in NAMES]
    metafunc.parametrize("subject", fixtures, indirect=True, ids=[name.removeprefix("subject_") for name in fixtures])


@pytest.fixture
def subject(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def subject_installation(pytestconfig):
    from tests.conformance.installation import Installation

    return Installation(pytestconfig.getoption("--declaration"))
