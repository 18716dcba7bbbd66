"""The list of mutants follows the code."""

from tests.mutants import RULES, SOURCE


def test_each_rule_stands_once_in_its_file():
    assert [name for name, file, text, *_ in RULES if (SOURCE / file).read_text().count(text) != 1] == []
