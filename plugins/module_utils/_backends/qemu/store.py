"""The folders of local machines. A machine exists once its folder, with its record, has its name."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import MachinistError, Refused
from ..._base.folders import cluster_folder, write_private
from ..._model.digest import digest
from ..._model.stored import Damaged, fields_of, load_json, read_fields, require_known_format

RECORD_FORMAT = 1
RECORD = "machine.json"


@dataclass(frozen=True, kw_only=True)
class Record:
    labels: Mapping[str, str]
    uid: str
    created: float
    address: str
    architecture: str
    cpus: int
    memory: int
    disk: int
    internet: bool
    name_server: str = ""  # The one that its seed names, beside those of DHCP.
    kernel_arguments: str = ""
    disks: Sequence[str] = ()  # The names of further ones.
    ssh_port: int = 0
    api_port: int = 0
    host_key: str = ""
    unknown: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Store:
    def __init__(self, cluster: str) -> None:
        self.root = cluster_folder(cluster) / "qemu"
        # A socket's path holds about 100 bytes, which a data folder may exceed.
        self.sockets = Path(f"/tmp/machinist-{os.getuid()}-{digest(str(self.root))}")

    def prepare(self) -> None:
        for folder in (self.root.parent, self.root, self.sockets):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = self.sockets.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise Refused(f"{self.sockets} is not a private folder of yours.", hint="Remove it.")

    def names(self) -> list[str]:
        return [path.name for path in self._entries() if not path.name.startswith(".")]

    def scraps(self) -> list[Path]:
        """What a killed creation or deletion left."""
        return [path for path in self._entries() if path.name.startswith(".scrap-")]

    def _entries(self) -> list[Path]:
        try:
            return sorted(path for path in self.root.iterdir() if path.is_dir())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise MachinistError(f"Cannot read {self.root}: {error.strerror}.") from error

    def read(self, name: str) -> Record | None:
        path = self.root / name / RECORD
        try:
            fields = load_json(path.read_text(encoding="utf-8"))
            require_known_format(fields.pop("format"), RECORD_FORMAT, str(path))
            return read_fields(Record, fields)
        except FileNotFoundError:
            return None
        except (OSError, Damaged, ValueError, KeyError, TypeError, AttributeError) as error:
            raise MachinistError(f"Cannot read {path}: {error}.", hint="Mend it, or remove its folder.") from error

    def write(self, folder: Path, record: Record) -> None:
        write_private(folder / RECORD, json.dumps({"format": RECORD_FORMAT, **fields_of(record)}, indent=2))

    def scrap_folder(self, name: str) -> Path:
        """A free name under which a machine's folder is no machine."""
        scrap = self.root / f".scrap-{name}"
        shutil.rmtree(scrap, ignore_errors=True)
        return scrap

    def monitor(self, record: Record) -> Path:
        return self.sockets / f"{record.uid[:8]}.qmp"
