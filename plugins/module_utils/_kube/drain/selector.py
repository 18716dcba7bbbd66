"""Label selectors evaluated on our side: the user's `pod_selector`, and those of disruption budgets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._base.errors import InvalidInput
from ..selectors import LABEL_KEY, LABEL_VALUE

MAX_SELECTOR_LENGTH = 8192

_WORD = r"[^\s,()=!]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)(?:
            \s*+(?P<sign>==|=|!=)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<set>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?:,(?=.)|\Z)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Requirement:
    """The label exists, with one of `values` if those are given. `negated` turns that round."""

    key: str
    values: frozenset[str] | None = None
    negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True)
class Selector:
    """Without requirements it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.requirements)


def selector_from_object(selector: Mapping[str, Any]) -> Selector:
    """From the API's form, with matchLabels and matchExpressions."""
    requirements = [Requirement(key, frozenset([value])) for key, value in (selector.get("matchLabels") or {}).items()]
    for expression in selector.get("matchExpressions") or ():
        values = frozenset(expression["values"]) if expression["operator"] in ("In", "NotIn") else None
        requirements.append(Requirement(expression["key"], values, expression["operator"] in ("NotIn", "DoesNotExist")))
    return Selector(tuple(requirements))


def parse_selector(selector: object, field: str) -> Selector:
    """From kubectl's syntax, or a mapping of labels."""
    if selector is None:
        return Selector()
    if isinstance(selector, str):
        requirements = _terms(selector.strip(), field)
    elif isinstance(selector, Mapping) and all(isinstance(part, str) for pair in selector.items() for part in pair):
        requirements = [Requirement(key, frozenset([value])) for key, value in selector.items()]
    else:
        raise InvalidInput(field, "must be text such as 'app=web', or a mapping of labels with quoted values.")
    for requirement in requirements:
        if not LABEL_KEY.fullmatch(requirement.key):
            raise InvalidInput(field, f"{requirement.key!r} is not a valid label key.")
        for value in requirement.values or ():
            if not LABEL_VALUE.fullmatch(value):
                raise InvalidInput(field, f"{value!r} is not a valid label value.")
    return Selector(tuple(requirements))


def _terms(text: str, field: str) -> list[Requirement]:
    if len(text) > MAX_SELECTOR_LENGTH:
        raise InvalidInput(field, f"is longer than {MAX_SELECTOR_LENGTH} characters.")
    requirements = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise InvalidInput(
                field,
                f"cannot understand {text[position : position + 60]!r}.",
                hint="Write terms like app=web, tier!=db, zone in (a,b), canary or !canary, with commas between them.",
            )
        position = term.end()
        if term["absent"]:
            requirements.append(Requirement(term["absent"], negated=True))
        elif term["sign"]:
            requirements.append(Requirement(term["key"], frozenset([term["value"]]), term["sign"] == "!="))
        elif term["set"]:
            values = frozenset(value.strip() for value in term["values"].split(","))
            requirements.append(Requirement(term["key"], values, term["set"] == "notin"))
        else:
            requirements.append(Requirement(term["key"]))
    return requirements
