"""Add-ons as they are declared, and as the cluster records them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import InvalidInput
from .fields import Boolean, Document, Kind, ListOf, MapOf, Section, Text, setting
from .values import CHECKSUM, DNS_LABEL, URL, LocalPath, is_url
from .yaml_text import AsKubectl, read_document

ADDON_FORMAT = 1
ADDON_LABEL = "machinist.k8s/addon"
MAX_ADDONS = 200
OCI = "oci://"

CHART_VERSION = Text(r"v?[0-9]+\.[0-9]+\.[0-9]+(?:[-+][0-9A-Za-z.+-]+)?", 'one version, as in "3.12.2"')
_REMOTE = r"(?:https?|oci)://[^\s\"'\\@]+"
_ARCHIVES = (".tgz", ".tar.gz")


@dataclass(frozen=True, kw_only=True)
class Download:
    url: str = setting(URL, "Where the file is.")
    checksum: str = setting(CHECKSUM, "sha256:HEX or sha512:HEX of that file.")


class _Source(Kind):
    """A file, a folder or a Download."""

    def parse(self, value: Any, path: str) -> str | Download:
        if isinstance(value, Mapping):
            return Section(Download).parse(value, path)
        if isinstance(value, str) and is_url(value.strip()):
            raise InvalidInput(path, "is a URL without a checksum.", hint="Write {url: ..., checksum: sha256:HEX}.")
        return LocalPath().parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "string"}, Section(Download).schema()]}


class _Chart(Kind):
    _remote = Text(rf"{OCI}[^\s\"'\\@]+|[A-Za-z0-9][\w.-]*", "a chart's name, an oci:// address or a .tgz file")

    def parse(self, value: Any, path: str) -> str:
        text = Text().parse(value, path).strip()
        if text.endswith(_ARCHIVES) and not is_url(text):
            return LocalPath().parse(text, path)
        return self._remote.parse(text, path)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class Repository(Kind):
    """Of charts: an address, or a folder of archives."""

    def parse(self, value: Any, path: str) -> str:
        if "://" in str(value):
            return Text(_REMOTE, "an https:// or oci:// address without a login").parse(value, path).rstrip("/")
        return LocalPath().parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class Values(Kind):
    """A mapping, or the text of a values.yaml."""

    def parse(self, value: Any, path: str) -> Any:
        return Document().parse(read_document(value, path, AsKubectl) or {} if isinstance(value, str) else value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": ["object", "string"]}


@dataclass(frozen=True, kw_only=True)
class Addon:
    """pod_network: it is part of `network.cni`. rendered: helm only renders its chart, and we apply the objects."""

    name: str = setting(
        Text(rf"(?=.{{1,53}}$){DNS_LABEL.pattern}", "at most 53 lower-case letters, digits and '-'"),
        "Its name, and that of its Helm release.",
    )
    manifests: tuple[str | Download, ...] = setting(ListOf(_Source()), "Files, folders and {url, checksum}.", ())
    chart: str = setting(_Chart(), "A name in `repository`, an oci:// address, or a .tgz file.", "")
    repository: str = setting(Repository(), "An https:// or oci:// address, or a folder of NAME-VERSION.tgz.", "")
    version: str = setting(CHART_VERSION, "The chart's.", "")
    username: str = setting(Text(), "For the repository; the password is in credentials.registry_passwords.", "")
    namespace: str = setting(DNS_LABEL, "Of the release, or of objects that name none. It is made.", "default")
    values: Mapping[str, Any] = setting(Values(), "The chart's values.", {})
    secret_values: Mapping[str, str] = setting(
        MapOf(Text()), "Further values, such as auth.password, each with its name in credentials.secrets.", {}
    )
    before_nodes: bool = setting(Boolean(), "Applied before any Node is waited for, as a cloud controller.", False)
    wait: bool = setting(Boolean(), "Whether the next one waits until it runs; never with before_nodes.", True)
    pod_network: bool = False
    rendered: bool = False

    @property
    def is_release(self) -> bool:
        return bool(self.chart) and not self.rendered

    @property
    def waits(self) -> bool:
        return self.wait and not self.before_nodes

    @property
    def archive(self) -> str:
        """Its chart's file, if that is on the controller."""
        if self.repository.startswith("/"):
            return f"{self.repository}/{self.chart}-{self.version}.tgz"
        return self.chart if self.chart.startswith("/") else ""

    @property
    def host(self) -> str:
        return (self.repository or self.chart).partition("://")[2].partition("/")[0]

    @property
    def field(self) -> str:
        return "network" if self.pod_network else f"addons[{self.name}]"


def addon_problems(addons: Sequence[Addon]) -> Iterator[InvalidInput]:
    if len(addons) > MAX_ADDONS:
        yield InvalidInput("addons", f"has {len(addons)} items; the limit is {MAX_ADDONS}.")
    for index, addon in enumerate(addons[:MAX_ADDONS]):
        path, whole = f"addons[{index}]", addon.chart.startswith(("/", OCI))
        if any(other.name == addon.name for other in addons[:index]):
            yield InvalidInput(f"{path}.name", f"two add-ons are named {addon.name}.", hint="Give each its own.")
        if bool(addon.chart) == bool(addon.manifests):
            yield InvalidInput(path, "needs either manifests or chart.")
            continue
        needed = {"repository": bool(addon.chart) and not whole, "version": addon.chart[:1] not in ("", "/")}
        for key in (key for key, needs in needed.items() if needs and not getattr(addon, key)):
            yield InvalidInput(f"{path}.{key}", f"is required for the chart {addon.chart}.")
        allowed = {**needed, "username": bool(addon.host), "values": addon.chart, "secret_values": addon.chart}
        for key in (key for key, may in allowed.items() if getattr(addon, key) and not may):
            yield InvalidInput(f"{path}.{key}", "would have no effect here.", hint="Remove it.")


def nested(key: str, value: Any) -> Any:
    """From a.b to {a: {b: value}}. As for helm's --set, a backslash keeps a dot."""
    for part in reversed(re.split(r"(?<!\\)\.", key)):
        value = {part.replace("\\.", "."): value}
    return value


@dataclass(frozen=True, kw_only=True)
class AddonRecord:
    """stamp: of what was applied, and empty until that has ended well. sources: of the files that it came from.

    objects: all that we may have applied, each as an encoded Reference. revision: of its release.
    settings: a chart's, for a plan to show. early: Nodes may need it. leaving: its removal was approved and begun.
    """

    format: int = ADDON_FORMAT
    namespace: str = ""
    position: int = 0
    is_release: bool = False
    pod_network: bool = False
    early: bool = False
    leaving: bool = False
    stamp: str = ""
    sources: str = ""
    revision: int = 0
    objects: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AddonWork:
    """What is due for one add-on. Without `addon` it has left the declaration.

    target: a digest of what it is to be, which may be shown. settings: a chart's old and new ones.
    prunes: the objects to delete, by UID. loses: those that go, and may hold data.
    """

    name: str
    addon: Addon | None = None
    target: str = ""
    reason: str = ""
    details: Sequence[str] = ()
    settings: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {})
    prunes: Mapping[str, str] = field(default_factory=dict)
    loses: Sequence[str] = ()
    refusal: str = ""
