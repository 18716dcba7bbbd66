"""Reading the YAML that users give us. No error quotes the text, which may hold secrets."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar

import yaml

from .._base.errors import InvalidInput

MAX_BYTES = 32 << 20
MAX_NESTING = 100
MAX_VALUES = 2_000_000
MAX_EXPANDED_TEXT = 64 << 20

_TAG = "tag:yaml.org,2002:"
# Their keys and values are texts, so one that YAML reads as something else has lost what was typed.
TEXT_MAPPINGS = ("labels", "annotations", "variables", "kubelet_args", "tags", "api_service_annotations")


class Plain(yaml.CSafeLoader):
    """As cloud-init reads it."""


class Strict(Plain):
    """Refuses a repeated key, where YAML would keep only the last."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        seen = set()
        # It is called again for a mapping that another merges, when it already holds what it merged itself.
        if not hasattr(node, "checked"):
            vars(node)["checked"] = True
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                    if key.value in seen:
                        raise _Problem(f"the key {key.value[:80]} is repeated", key)
                    seen.add(key.value)
                    self.check_entry(key.value, value)
        super().flatten_mapping(node)

    def check_entry(self, key: str, value: yaml.Node) -> None:
        pass


class AsTyped(Strict):
    """Every scalar but null is text, or the version 1.30 would become 1.3."""


class AsAnsible(Strict):
    def check_entry(self, key: str, value: yaml.Node) -> None:
        if key in TEXT_MAPPINGS and isinstance(value, yaml.MappingNode):
            for node in (node for pair in value.value for node in pair):
                if node.tag in (f"{_TAG}int", f"{_TAG}bool"):
                    read = str(self.construct_object(node)).lower()
                    if read != node.value.lower():
                        raise _Problem(f"under {key}, {node.value[:80]} would become {read}. Put it in quotes", node)

    def construct_unsafe(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


class AsKubectl(Plain):
    """Go's YAML has no dates, no base 60 and no `=`, has y and n, and makes every key a text for JSON."""

    bool_values: ClassVar[dict[str, bool]] = {**Plain.bool_values, "y": True, "n": False}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        numeric = kind is yaml.ScalarNode and re.match(r"[-+0-9]|(\.[0-9]+)(_[0-9]+)*$", value)
        return super().resolve(kind, value.replace("_", "") if numeric else value, implicit)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        return {self._key(key): self.construct_object(value, deep) for key, value in node.value}

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        text = node.value.replace("_", "")
        return int(text, 8 if re.fullmatch("[-+]?0[0-7]+", text) else 10 if text.lstrip("+-").isdecimal() else 0)

    def construct_number(self, node: yaml.ScalarNode) -> float:
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() else number

    def _key(self, node: yaml.Node) -> str:
        key = self.construct_object(node)
        if not isinstance(key, str | int | float):
            raise _Problem("a key is not a text", node)
        return str(key).lower() if isinstance(key, bool) else str(key)


AsAnsible.add_constructor("!unsafe", AsAnsible.construct_unsafe)
for _name in ("int", "float", "bool", "timestamp", "value"):
    AsTyped.add_constructor(_TAG + _name, lambda _, node: node.value)
AsKubectl.add_constructor(f"{_TAG}int", AsKubectl.construct_integer)
AsKubectl.add_constructor(f"{_TAG}float", AsKubectl.construct_number)
AsKubectl.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
AsKubectl.yaml_implicit_resolvers = {}
for _name, _pattern, _first in (
    ("null", "~|null|Null|NULL|", [*"~nN", ""]),
    ("merge", "<<", "<"),
    ("bool", "[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF", "yYnNtTfFoO"),
    ("int", "[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[0-9]+)", "-+0123456789"),
    ("float", r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?", "-+.0123456789"),
):
    AsKubectl.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), list(_first))


class _Problem(yaml.MarkedYAMLError):
    def __init__(self, problem: str, node: yaml.Node) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)


def read_documents(content: str | bytes, field: str, dialect: type[Plain], *, limit: int = MAX_BYTES) -> list[Any]:
    """Those that are not empty."""
    if len(content) > limit:
        raise InvalidInput(field, f"is larger than {limit >> 20} MiB.")
    content = "".join(content) if isinstance(content, str) else content  # libyaml takes none of Ansible's subclasses.
    try:
        _check_size(yaml.parse(content, Plain), field)
        return [document for document in yaml.load_all(content, dialect) if document is not None]
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # Another tag's name may be a password that begins with an exclamation mark.
        problem = "it has a tag that is not known" if "for the tag" in str(error.problem) else error.problem
        raise InvalidInput(field, f"is not valid YAML{place}: {problem}.") from None
    except (yaml.YAMLError, UnicodeError):
        raise InvalidInput(field, "holds control characters or is not Unicode.", hint="Save it as UTF-8.") from None
    except (ValueError, LookupError, AttributeError):
        raise InvalidInput(field, "is not valid YAML: a value does not fit its tag.") from None


def read_document(content: str | bytes, field: str, dialect: type[Plain], *, limit: int = MAX_BYTES) -> Any:
    """None if it is empty."""
    document, *others = read_documents(content, field, dialect, limit=limit) or [None]
    if others:
        raise InvalidInput(field, "has several YAML documents.", hint="Give one, without a second ---.")
    return document


def _check_size(events: Iterator[yaml.Event], field: str) -> None:
    """Before anything is built: with aliases a few lines can be endless, and libyaml builds by recursion."""
    values = characters = 0
    anchored: dict[str, tuple[int, int, int]] = {}  # Values, characters and levels.
    opened: list[list[Any]] = []  # The anchor, the two counts before it, and the deepest level inside.
    for event in events:
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, values, characters, 0])
            values += 1
            if event.anchor:
                anchored[event.anchor] = 0, 0, MAX_NESTING  # Inside itself it has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, levels = opened.pop()
            levels += 1
            anchored[anchor] = values - values_before, characters - characters_before, levels
        elif isinstance(event, yaml.AliasEvent):
            more_values, more_characters, levels = anchored.get(str(event.anchor), (0, 0, 0))
            values, characters = values + more_values, characters + more_characters
        if levels and opened:
            opened[-1][3] = max(opened[-1][3], levels)
        if len(opened) + levels > MAX_NESTING:
            raise InvalidInput(field, f"is nested over {MAX_NESTING} deep, or an alias contains itself.")
        if values > MAX_VALUES or characters > MAX_EXPANDED_TEXT:
            limits = f"{MAX_VALUES} values or {MAX_EXPANDED_TEXT >> 20} MiB"
            raise InvalidInput(field, f"has more than {limits} once its aliases are expanded.")
