"""Each released option and result is still there, with its meaning."""

import importlib

import pytest
import yaml

from tests.released import stored

RELEASED = stored("modules")


@pytest.mark.parametrize("name", RELEASED)
def test_a_module_keeps_its_options_and_results(name):
    module = importlib.import_module(f"ansible_collections.machinist.k8s.plugins.modules.{name}")
    for option, facts in RELEASED[name]["options"].items():
        present = {key: getattr(value, "__name__", value) for key, value in module.OPTIONS[option].items()}
        widened = {"required", *["type"] * (present.get("type") == "raw")}
        assert {key: value for key, value in facts.items() if key not in widened}.items() <= present.items(), option
    required = {option for option, facts in module.OPTIONS.items() if facts.get("required")}
    assert required <= {option for option, facts in RELEASED[name]["options"].items() if facts.get("required")}
    assert set(RELEASED[name]["results"]) <= yaml.safe_load(module.RETURN).keys()
