"""Imports run one way, as docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / "plugins/module_utils"
LAYERS = [
    "_task",
    "_commands",
    "_operations",
    "_run",
    "_observe",
    "_backends",
    "_backup",
    "_addons",
    "_host",
    "_kube",
    "_image",
    "_plan",
    "_model",
    "_base",
]
MEET_ANSIBLE = {"module.py", "kube_auth.py"}


def imports_of(file):
    """Dotted names; those of our own files start below module_utils."""
    package = file.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join(filter(None, [*above, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    imported = {name.partition(".")[0] for file in (ROOT / layer).rglob("*.py") for name in imports_of(file)}
    assert imported & {*LAYERS}
    assert not imported & {*LAYERS[: LAYERS.index(layer)]}


@pytest.mark.parametrize("layer", ["_run", "_operations"])
def test_what_runs_neither_plans_nor_reads_the_whole_world(layer):
    imported = {name for file in (ROOT / layer).rglob("*.py") for name in imports_of(file)}
    assert {name.split(".")[1] for name in imported if name.startswith("_plan.")} == {"operation"}
    assert not [name for name in imported if name.startswith("_observe.world")]


@pytest.mark.parametrize("layer", ["_plan", "_model"])
def test_plans_are_pure(layer):
    imported = {name for file in (ROOT / layer).rglob("*.py") for name in imports_of(file)}
    assert not {name.partition(".")[0] for name in imported} & {"time", "random", "secrets", "subprocess", "threading"}
    assert {name.split(".")[1] for name in imported if name.startswith("_base.")} == {"errors"}


def test_ansible_is_met_in_two_files():
    users = {file.name for file in ROOT.rglob("*.py") if any(name.startswith("ansible") for name in imports_of(file))}
    assert users == MEET_ANSIBLE
