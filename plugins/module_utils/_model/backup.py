"""Backups: where they go, what they are called, and what an archive says of its cluster."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import InvalidInput
from .fields import Boolean, Integer, Kind, ListOf, Text, setting
from .values import URL, LocalPath

ARCHIVE_FORMAT = 1
LATEST, S3 = "latest", "s3://"

_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(.+)-([0-9]{8}T[0-9]{6}Z)-([0-9a-f]{8})(?:-before-([a-z]+))?\.tar(\.age)?")
_RECIPIENT = r"age1[02-9ac-hj-np-z]{58}"


class Location(LocalPath):
    """A path on the controller, or a place in S3."""

    _bucket = Text(rf"{S3}[a-z0-9][a-z0-9.-]{{1,62}}(?:/.{{0,900}})?", "s3://BUCKET/PREFIX")

    def parse(self, value: Any, path: str) -> str:
        scheme, remote, rest = Text().parse(value, path).strip().partition("://")
        return (
            self._bucket.parse(f"{scheme.lower()}://{rest}".rstrip("/"), path) if remote else super().parse(value, path)
        )


class _Recipient(Kind):
    """It is never quoted, as it may be the secret key by mistake."""

    def parse(self, value: Any, path: str) -> str:
        if not re.fullmatch(_RECIPIENT, text := str(value).strip().lower()):
            raise InvalidInput(path, "is not a public key of age.", hint="Give what `age-keygen -y` prints: age1...")
        return text

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{_RECIPIENT}$"}


@dataclass(frozen=True, kw_only=True)
class Backup:
    to: str = setting(Location(), "A folder on the controller, or s3://BUCKET/PREFIX.")
    endpoint: str = setting(URL, "The S3 server, unless the AWS_* variables name it.", "")
    keep: int = setting(Integer(1), "How many archives stay. Safety copies do not count.", 14)
    recipients: tuple[str, ...] = setting(
        ListOf(_Recipient()), "Public keys of age to encrypt to; without them, credentials.backup_passphrase.", ()
    )
    plain: bool = setting(Boolean(), "Do not encrypt, although an archive has the cluster's CA keys.", False)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a control plane's disk says of its cluster. authority: the CA's digest. members: etcd's, by name."""

    cluster: str
    machine: str
    authority: str
    version: str
    endpoint: str
    pod_cidr: str = ""
    service_cidr: str = ""
    dns_domain: str = ""
    members: Sequence[str] = ()
    revision: int = 0
    taken: float = 0
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class ArchiveName:
    """`authority` keeps a new cluster from pruning its namesake's. `before` is what a safety copy was taken for."""

    stamp: str
    cluster: str
    authority: str
    before: str = ""
    encrypted: bool = True

    @classmethod
    def of(cls, origin: Origin, before: str, *, encrypted: bool) -> ArchiveName:
        stamp = datetime.datetime.fromtimestamp(origin.taken, datetime.UTC).strftime(_STAMP)
        return cls(stamp, origin.cluster, origin.authority[:8], before, encrypted)

    @classmethod
    def among(cls, names: Iterable[str], cluster: str) -> list[ArchiveName]:
        """That cluster's, the oldest first."""
        matches = filter(None, map(_NAME.fullmatch, names))
        return sorted(cls(m[2], m[1], m[3], m[4] or "", bool(m[5])) for m in matches if m[1] == cluster)

    @property
    def time(self) -> str:
        return re.sub(r"(....)(..)(..T..)(..)(..Z)", r"\1-\2-\3:\4:\5", self.stamp)

    def outlives(self, others: Sequence[ArchiveName], keep: int) -> list[ArchiveName]:
        """Those to prune once this one is stored. It stays even if a clock has made it look old."""
        rivals = [other for other in others if other != self and other.authority == self.authority and not other.before]
        return [] if self.before else rivals[: max(0, len(rivals) + 1 - keep)]

    def __str__(self) -> str:
        before = f"-before-{self.before}" * bool(self.before)
        return f"{self.cluster}-{self.stamp}-{self.authority}{before}.tar{'.age' * self.encrypted}"
