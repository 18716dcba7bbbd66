"""What a restore goes by. None of it needs the API."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import Refused
from .backup import Origin
from .quorum import MemberStatus
from .stored import dump_json, fields_of, load_json, read_fields
from .values import Version

RESTORE_FORMAT = 1
SURVIVOR = "survivor"
RESTORE = "restore"  # In the cluster's record: the source of a restore whose machines have yet to join.


def room_for(size: int) -> int:
    """On a disk, for a snapshot of that size, the database that is made of it, and etcd's log."""
    return 2 * size + (256 << 20)


@dataclass(frozen=True, kw_only=True)
class Begun:
    """On each control plane, from its stop until the restore has ended there.

    source: the archive, or SURVIVOR. snapshot: the archive's, as SHA-256. seed: the machine that gets the data.
    """

    source: str
    snapshot: str
    seed: str
    format: int = RESTORE_FORMAT
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def encode(self) -> str:
        return dump_json(fields_of(self))

    @classmethod
    def decode(cls, text: str) -> Begun:
        return read_fields(cls, load_json(text))


@dataclass(frozen=True, kw_only=True)
class Holding:
    """What one machine has of a cluster. In bytes: etcd's `database`, the `free` room, what setting aside copies."""

    origin: Origin | None = None
    authority: str = ""
    kubelet: Version | None = None
    joined: bool = False
    database: int = 0
    free: int = 0
    to_copy: int = 0
    status: MemberStatus | None = None
    begun: Begun | None = None

    @property
    def is_in_use(self) -> bool:
        return bool(self.joined or self.database or self.origin or self.begun)


@dataclass(frozen=True, kw_only=True)
class Contents:
    """Of an archive that has been verified. snapshot: its SHA-256."""

    location: str
    origin: Origin
    snapshot: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Restoration:
    """archive: None for a survivor's data. serves: the API does.

    holdings: of no machine that is to be forgotten. silent: why others were not read.
    """

    archive: Contents | None
    holdings: Mapping[str, Holding]
    silent: Mapping[str, str]
    serves: bool

    @property
    def begun(self) -> Begun | None:
        """The restore that this one goes on with."""
        snapshot = self.archive.snapshot if self.archive else ""
        on_seeds = [held.begun for name, held in self.holdings.items() if held.begun and held.begun.seed == name]
        return next((begun for begun in on_seeds if begun.snapshot == snapshot), None)

    @property
    def origin(self) -> Origin:
        """The archive's, or else that of the voter that has come furthest."""
        if self.archive:
            return self.archive.origin
        if self.begun and (origin := self.holdings[self.begun.seed].origin):
            return origin
        positions = [
            (held.status.progress if held.status else (-1, -1), held.origin)
            for _, held in sorted(self.holdings.items())
            if held.origin and held.joined and held.database and not (held.status and held.status.learner)
        ]
        if not positions:
            raise Refused("No control plane that we can reach has etcd's data.", hint="Restore from an archive.")
        return max(positions, key=lambda pair: pair[0])[1]

    @property
    def source(self) -> str:
        return self.archive.location if self.archive else f"the data of {self.origin.machine}"
