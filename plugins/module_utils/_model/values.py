"""Kinds of values with a meaning of their own: names, sizes, durations, versions, addresses, taints."""

from __future__ import annotations

import ipaddress
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import InvalidInput
from .fields import Choice, Document, Integer, Kind, Section, Text, describe, setting
from .yaml_text import Plain, read_document

MIB = 1024**2
GIB = 1024**3
API_PORT = 6443

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_HOST = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}"

DNS_LABEL = Text(
    _LABEL, "a DNS label: at most 63 lower-case letters, digits and '-', with a letter or digit at each end"
)
DNS_NAME = Text(rf"{_LABEL}(?:\.{_LABEL}){{0,20}}", "a lower-case DNS name")
HOST = Text(rf"{_HOST}|[0-9A-Fa-f:]{{2,39}}", "a host name or an IP address")
USER_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._@\\-]{0,127}"
USER = Text(USER_PATTERN, "a user name")
URL = Text(r"https?://[^\s\"'\\@]+", "an http or https URL without a user name or password")
LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
CHECKSUM = Text(r"sha256:[0-9a-fA-F]{64}|sha512:[0-9a-fA-F]{128}", "sha256:HEX or sha512:HEX")
LABEL_KEY = Text(rf"(?:{_LABEL}(?:\.{_LABEL}){{0,20}}/)?{LABEL_VALUE}", "a Kubernetes label key, such as a.example/b")


class LabelValue(Kind):
    _text = Text(f"(?:{LABEL_VALUE})?", "a Kubernetes label value: at most 63 letters, digits, '-', '_' and '.'")

    def parse(self, value: Any, path: str) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return "" if value is None else self._text.parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {**self._text.schema(), "type": ["string", "integer", "boolean", "null"]}


class AnyText(Kind):
    """What YAML has read as a number, a boolean or nothing is text again."""

    def parse(self, value: Any, path: str) -> str:
        return "" if value is None else Text().parse(str(value).lower() if isinstance(value, bool) else value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "integer", "boolean", "null"]}


class FlagValue(Kind):
    _text = Text(r"[^\s\"'\\]*", "free of spaces and quotes, which kubeadm cannot pass on")

    def parse(self, value: Any, path: str) -> str:
        return self._text.parse(str(value).lower() if isinstance(value, bool | float) else value, path)

    def schema(self) -> dict[str, Any]:
        return {**self._text.schema(), "type": ["string", "number", "boolean"]}


class FlagName(Kind):
    def parse(self, value: Any, path: str) -> str:
        return DNS_NAME.parse(value.removeprefix("--") if isinstance(value, str) else value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class CloudConfig(Kind):
    """A mapping, or its text as the file lookup gives it."""

    def parse(self, value: Any, path: str) -> Any:
        if isinstance(value, str):
            is_other = re.match(r"\ufeff?\s*(#!|## *template:|#include|Content-Type:)", value)
            value = value if is_other else read_document(value, path, Plain) or {}
            if not isinstance(value, Mapping):
                hint = "Other user data goes in user_data, with bootstrap: none."
                raise InvalidInput(path, "must be a plain cloud-config.", hint=hint)
        return Document().parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": ["object", "string"]}


class ScriptText(Kind):
    """Text that a program on Linux reads, where a byte-order mark or a carriage return would break it."""

    def parse(self, value: Any, path: str) -> str:
        return Text().parse(value, path).removeprefix("\ufeff").replace("\r\n", "\n")

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class LocalPath(Kind):
    """A path on the controller, made absolute. Gives text."""

    def parse(self, value: Any, path: str) -> str:
        text = Text().parse(value, path).strip()
        if "\n" in text or not 0 < len(text) <= 4096:
            raise InvalidInput(path, "must be the path of a file, on one line.", hint="Do not give its content.")
        try:
            return str(Path(text).expanduser().absolute())
        except RuntimeError as error:
            raise InvalidInput(path, f"{describe(value)} names a home folder that does not exist.") from error

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class PathOrUrl(LocalPath):
    def parse(self, value: Any, path: str) -> str:
        text = Text().parse(value, path).strip()
        return URL.parse(text, path) if is_url(text) else super().parse(text, path)


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


class Kubeconfig(Kind):
    """A path, YAML text or a mapping."""

    def parse(self, value: Any, path: str) -> str | Mapping[str, Any]:
        return value if isinstance(value, Mapping) else Text().parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "object"]}


def without_files(section: Any) -> dict[str, Any]:
    """The settings that were written, but for those that differ from one controller to the next."""
    return {
        name: getattr(section, name)
        for name, facts in Section(type(section)).settings.items()
        if getattr(section, name) != facts["default"] and not isinstance(facts["kind"], LocalPath | Kubeconfig)
    }


@dataclass(frozen=True)
class Size(Kind):
    """Gives bytes. Every unit is a power of 1024, as for QEMU and Multipass."""

    minimum: int = MIB
    _pattern = r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([KMGTkmgt])[Ii]?[Bb]?"

    def parse(self, value: Any, path: str) -> int:
        match = re.fullmatch(self._pattern, " ".join(str(value).split()))
        if not match:
            raise InvalidInput(path, f"{describe(value)} is not a size.", hint="Give a number and a unit, as in 4GiB.")
        size = int(Decimal(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1))
        if not self.minimum <= size <= 1024**5:
            raise InvalidInput(path, f"must be from {format_size(self.minimum)} to 1024TiB, not {value}.")
        return -(-size // MIB) * MIB

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{self._pattern}$"}


def format_size(size: int) -> str:
    return f"{size // GIB}GiB" if size % GIB == 0 else f"{size // MIB}MiB"


class Duration(Kind):
    """Gives seconds, from a number of them or a text such as 90s, 2h or 5m0s."""

    _part = r"([0-9]{1,7}(?:\.[0-9]{1,9})?) ?(ms|[smhd]) ?"
    _pattern = rf"(?:[0-9]{{1,7}}|(?:{_part}){{1,4}})"

    def parse(self, value: Any, path: str) -> int:
        text = " ".join(str(value).lower().split())
        if not re.fullmatch(self._pattern, text):
            raise InvalidInput(path, f"{describe(value)} is not a duration.", hint="Write it as 90s, 1h30m or 60d.")
        units = {"ms": Decimal("0.001"), "s": Decimal(1), "m": Decimal(60), "h": Decimal(3600), "d": Decimal(86400)}
        parts = re.findall(self._part, text) or [(text, "s")]
        return math.ceil(sum(Decimal(number) * units[unit] for number, unit in parts))

    def schema(self) -> dict[str, Any]:
        return {"type": ["integer", "string"], "minimum": 0, "pattern": f"^{self._pattern}$"}


class Share(NamedTuple):
    """A number of machines, or a percentage of them rounded down."""

    amount: int
    percent: bool = False

    def of(self, total: int) -> int:
        return total * self.amount // 100 if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class CountOrPercent(Kind):
    def parse(self, value: Any, path: str) -> Share:
        if isinstance(value, str) and value.strip().endswith("%"):
            return Share(Integer(0, 100).parse(value.strip()[:-1], path), percent=True)
        return Share(Integer().parse(value, path))

    def schema(self) -> dict[str, Any]:
        return {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%?$"}


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def find(cls, text: str) -> Version | None:
        """From what a program reports, such as v1.34.3+build."""
        match = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", text.strip())
        return cls(int(match[1]), int(match[2]), int(match[3])) if match else None

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


class KubernetesVersion(Kind):
    _pattern = r"[vV]?1\.[0-9]{1,3}\.[0-9]{1,3}"

    def parse(self, value: Any, path: str) -> Version:
        hint = 'Give all three parts in quotes, as in "1.34.3".'
        if isinstance(value, int | float):
            raise InvalidInput(path, f"YAML read it as the number {value}.", hint=hint)
        text = str(value).strip().lower()
        version = Version.find(text) if re.fullmatch(self._pattern, text) else None
        if version is None:
            raise InvalidInput(path, f"{describe(value)} is not a Kubernetes version.", hint=hint)
        return version

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{self._pattern}$"}


class Cidr(Kind):
    def parse(self, value: Any, path: str) -> ipaddress.IPv4Network:
        try:
            return ipaddress.IPv4Network(Text(r"[0-9.]+/[0-9]+", "an IPv4 range, as in 10.0.0.0/16").parse(value, path))
        except ValueError as error:
            raise InvalidInput(path, f"is not an IPv4 range: {error}.") from error

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": "^[0-9.]+/[0-9]+$"}


class IpAddress(Kind):
    def parse(self, value: Any, path: str) -> str:
        try:
            return str(ipaddress.IPv4Address(str(value).strip()))
        except ValueError as error:
            raise InvalidInput(path, f"{describe(value)} is not an IPv4 address.") from error

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": "^[0-9.]+$"}


def with_api_port(host: str) -> str:
    return f"[{host}]:{API_PORT}" if ":" in host else f"{host}:{API_PORT}"


class Endpoint(Kind):
    """Gives host:port; the port defaults to 6443."""

    _text = Text(rf"(?:https://)?{_HOST}(?::[0-9]{{1,5}})?/?", "a host with an optional port, as in api.example:6443")

    def parse(self, value: Any, path: str) -> str:
        host, _, port = self._text.parse(value, path).removeprefix("https://").rstrip("/").partition(":")
        return f"{host.lower()}:{Integer(1, 65535).parse(port or API_PORT, path)}"

    def schema(self) -> dict[str, Any]:
        return self._text.schema()


@dataclass(frozen=True, order=True, kw_only=True)
class Taint:
    key: str = setting(LABEL_KEY, "The taint's key.")
    value: str = setting(LabelValue(), "The taint's value.", "")
    effect: str = setting(Choice("NoSchedule", "PreferNoSchedule", "NoExecute"), "Its effect.", "NoSchedule")

    def manifest(self) -> dict[str, str]:
        return {"key": self.key, "effect": self.effect, **({"value": self.value} if self.value else {})}

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


class TaintKind(Kind):
    """A mapping, or kubectl's key=value:Effect."""

    def parse(self, value: Any, path: str) -> Taint:
        written = value.get("effect") if isinstance(value, Mapping) else value
        if isinstance(written, str) and written.strip().endswith("-"):
            hint = "List the taints that Nodes shall have; taints: [] gives them none."
            raise InvalidInput(path, "ends in a minus, with which kubectl removes a taint.", hint=hint)
        if isinstance(value, str):
            pair, _, effect = value.partition(":")
            key, _, text = pair.partition("=")
            value = {"key": key, "value": text, "effect": effect}
        return Section(Taint).parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "string"}, Section(Taint).schema()]}
