"""Kinds of values in a declaration. Each one both validates a value and describes it as JSON Schema."""

from __future__ import annotations

import dataclasses
import difflib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass
from typing import Any, Generic, TypeVar

from .._base.errors import InvalidInput, each

T = TypeVar("T")

MAX_TEXT = 1024 * 1024
MAX_ITEMS = 10_000
MAX_NESTING = 32
MAX_VALUES = 200_000


class Kind(ABC):
    @abstractmethod
    def parse(self, value: Any, path: str) -> Any:
        """The value in its one normal form, or InvalidInput naming `path`."""

    @abstractmethod
    def schema(self) -> dict[str, Any]: ...


def setting(kind: Kind, description: str, default: Any = MISSING) -> Any:
    """A dataclass field that users may write. Without a default it is required."""
    metadata = {"kind": kind, "description": description, "default": default}
    if default is MISSING:
        return dataclasses.field(metadata=metadata)
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str) and (len(value) > 80 or "\n" in value):
        return "a long text"
    if isinstance(value, str):
        return repr(re.sub(r"(?<=://).*@|[^/\s:]*:(?!//)\S*@", "********@", value))  # The login in a URL.
    return "nothing" if value is None else repr(value)[:80]


def check_size(value: Any, path: str, *, nesting: int = MAX_NESTING, values: int = MAX_VALUES) -> None:
    """Call it before walking or printing data: with aliases, a few lines of YAML can be endless."""
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        if isinstance(item, int) and item.bit_length() > 1024:
            raise InvalidInput(path, "holds a number of over 300 digits.", hint="Put it in quotes.")
        if isinstance(item, Mapping | list | tuple | set):
            values -= len(item)
            if depth > nesting or values < 0:
                problem = f"is nested over {nesting} deep" if depth > nesting else "has too many values"
                raise InvalidInput(path, f"{problem}.", hint=f"A document may have {MAX_VALUES} values.")
            children = [*item, *item.values()] if isinstance(item, Mapping) else item
            pending += [(child, depth + 1) for child in children if not isinstance(child, str)]


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint for a word that is not among the known ones."""
    known = sorted(set(known))
    lowered = {option.lower(): option for option in known}
    close = difflib.get_close_matches(word.strip()[:80].lower().replace("-", "_"), lowered, n=1)
    if close:
        return f"Did you mean {lowered[close[0]]!r}?"
    return f"Use one of: {', '.join(known[:40])}." if known else "Remove it."


def join_path(path: str, key: str) -> str:
    key = key if key.isprintable() and len(key) <= 320 else describe(key)
    return f"{path}.{key}" if path else key


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


@dataclass(frozen=True)
class Text(Kind):
    """Any text, or with `pattern` one that matches it, which `shape` puts in words."""

    pattern: str = ""
    shape: str = ""
    hint: str = ""

    def parse(self, value: Any, path: str) -> str:
        if isinstance(value, int) and not isinstance(value, bool):
            value = str(value)
        if not isinstance(value, str):
            raise InvalidInput(path, f"must be text, not {describe(value)}.", hint="Put it in quotes.")
        if len(value) > MAX_TEXT or "\0" in value:
            raise InvalidInput(path, f"must have at most {MAX_TEXT} characters and no NUL.")
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise InvalidInput(path, "is not valid Unicode.", hint="Save the file as UTF-8.")
        if not self.pattern:
            return str(value)
        if not re.fullmatch(self.pattern, value.strip(), re.ASCII):
            raise InvalidInput(path, f"{describe(value)} is not {self.shape}.", hint=self.hint)
        return str(value.strip())

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "integer"], **({"pattern": f"^(?:{self.pattern})$"} if self.pattern else {})}


class Choice(Kind):
    """One of some words, whatever the letter case and with `-` for `_`. Gives the option itself, so enums work."""

    def __init__(self, *options: str) -> None:
        self.options = options

    def parse(self, value: Any, path: str) -> str:
        for option in self.options:
            if isinstance(value, str) and _letters(value) == _letters(option):
                return option
        known = map(str, self.options)
        raise InvalidInput(path, f"{describe(value)} is not known.", hint=nearest(str(value), known))

    def schema(self) -> dict[str, Any]:
        return {"enum": sorted({spelling for o in self.options for spelling in (str(o), o.replace("_", "-"))})}


def _letters(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).lower()


class Boolean(Kind):
    def parse(self, value: Any, path: str) -> bool:
        word = str(value).strip().lower()
        if word in ("true", "yes", "on", "1"):
            return True
        if word in ("false", "no", "off", "0"):
            return False
        raise InvalidInput(path, f"must be true or false, not {describe(value)}.")

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "boolean"}, {"enum": ["true", "false", "yes", "no", "on", "off"]}]}


@dataclass(frozen=True)
class Integer(Kind):
    minimum: int = 0
    maximum: int = 1_000_000

    def parse(self, value: Any, path: str) -> int:
        match = re.fullmatch(r"([-+]?[0-9]{1,18})(\.0+)?", str(value).strip())
        if not match:
            raise InvalidInput(path, f"must be a whole number, not {describe(value)}.")
        number = int(match[1])
        if not self.minimum <= number <= self.maximum:
            raise InvalidInput(path, f"must be from {self.minimum} to {self.maximum}, not {number}.")
        return number

    def schema(self) -> dict[str, Any]:
        number = {"type": "integer", "minimum": self.minimum, "maximum": self.maximum}
        return {"anyOf": [number, {"type": "string", "pattern": "^[0-9]+$"}]}


@dataclass(frozen=True)
class ListOf(Kind):
    """Gives a tuple. A single text counts as a list of one."""

    item: Kind

    def parse(self, value: Any, path: str) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [value]
        if not isinstance(value, list | tuple):
            raise InvalidInput(path, f"must be a list, not {describe(value)}.")
        if len(value) > MAX_ITEMS:
            raise InvalidInput(path, f"has {len(value)} items; the limit is {MAX_ITEMS}.")
        return tuple(each(lambda index: self.item.parse(value[index], f"{path}[{index}]"), range(len(value))))

    def schema(self) -> dict[str, Any]:
        return {"type": ["array", "string"], "items": self.item.schema(), "maxItems": MAX_ITEMS}


@dataclass(frozen=True)
class MapOf(Kind):
    value: Kind
    key: Kind = dataclasses.field(default_factory=Text)

    def parse(self, value: Any, path: str) -> dict[str, Any]:
        parsed: dict[str, Any] = {}

        def add(written: Any) -> None:
            item, where = value[written], join_path(path, str(written))
            if (key := self.key.parse(written, where)) in parsed:
                raise InvalidInput(where, "is given twice, in two spellings.", hint="Keep one.")
            parsed[key] = self.value.parse({} if is_empty(item) and isinstance(self.value, Section) else item, where)

        each(add, require_mapping(value, path))
        return parsed

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "propertyNames": self.key.schema(), "additionalProperties": self.value.schema()}


def require_mapping(value: Any, path: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(path or "cluster", f"must be a mapping of keys to values, not {describe(value)}.")
    if len(value) > MAX_ITEMS:
        raise InvalidInput(path or "cluster", f"has {len(value)} keys; the limit is {MAX_ITEMS}.")
    return value


@dataclass(frozen=True)
class Document(Kind):
    """Data that another program defines, such as cloud-config. It is a mapping unless `any_shape` is set."""

    any_shape: bool = False

    def parse(self, value: Any, path: str) -> Any:
        def plain(item: Any) -> Any:
            if isinstance(item, Mapping):
                return {Text().parse(str(key), path): plain(child) for key, child in item.items()}
            if isinstance(item, list | tuple):
                return [plain(child) for child in item]
            if isinstance(item, bytes | set) or (isinstance(item, float) and not math.isfinite(item)):
                raise InvalidInput(path, "holds a value that JSON cannot carry.", hint="Write it as text, in quotes.")
            return item if item is None or type(item) in (bool, int, float) else Text().parse(str(item), path)

        check_size(value, path)
        return plain(value if self.any_shape else require_mapping(value, path))

    def schema(self) -> dict[str, Any]:
        return {} if self.any_shape else {"type": "object"}


class Section(Kind, Generic[T]):
    """A mapping whose keys are the `setting` fields of a dataclass. An empty value is like a missing key."""

    def __init__(self, target: type[T]) -> None:
        self.target = target
        self.settings = {f.name: f.metadata for f in dataclasses.fields(target) if f.metadata}  # type: ignore[arg-type]

    def parse(self, value: Any, path: str) -> T:
        return self.build(self.given(value, path), path)

    def given(self, value: Any, path: str, *, also: Iterable[str] = ()) -> dict[str, Any]:
        """Only the keys that were written, parsed, so that levels can be merged. Keys in `also` are passed over."""
        parsed = {}

        def add(key: Any) -> None:
            if key in self.settings:
                if not is_empty(value[key]):
                    parsed[key] = self.settings[key]["kind"].parse(value[key], join_path(path, key))
            elif key not in also:
                hint = nearest(str(key), [*self.settings, *also])
                raise InvalidInput(join_path(path, str(key)), "is not a known key.", hint=hint)

        each(add, require_mapping(value, path))
        return parsed

    def build(self, values: Mapping[str, Any], path: str) -> T:
        for name, facts in self.settings.items():
            if facts["default"] is MISSING and name not in values:
                raise InvalidInput(join_path(path, name), "is required.", hint=facts["description"])
        return self.target(**values)

    def schema(self, *, partial: bool = False) -> dict[str, Any]:
        properties = {}
        for name, facts in self.settings.items():
            described = {"description": facts["description"]}
            if isinstance(facts["default"], str | int) and facts["default"] != "":
                described["default"] = facts["default"]
            properties[name] = {**described, "anyOf": [facts["kind"].schema(), {"enum": [None, ""]}]}
        required = [name for name, facts in self.settings.items() if facts["default"] is MISSING and not partial]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
