"""What the controller remembers of each VM. Any note may be lost, or outlive its VM."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ..._base.folders import data_folder, write_private
from ..._model.stored import require_known_format
from .record import Record

NOTE_FORMAT = 1


class Stage(StrEnum):
    LAUNCHING = "launching"
    MARKED = "marked"
    UNMARKED = "unmarked"  # Finished, but the mark is turned off or could not be mounted.


@dataclass(frozen=True)
class Note:
    """`disks` are the sizes, in tenths of a GiB, that we have asked for. They tell the VM from a namesake."""

    record: Record
    stage: Stage
    disks: tuple[int, ...] = ()
    mark_source: str = ""
    host_key: str = ""


class Notes:
    """One file per VM name for all clusters, as they share Multipass's names."""

    def __init__(self) -> None:
        self._folder = data_folder() / ".multipass"

    def folder(self) -> Path:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folder

    def read(self, name: str) -> Note | None:
        path = self._folder / f"{name}.json"
        try:
            data = json.loads(path.read_text(encoding="utf-8"))
            require_known_format(data["format"], NOTE_FORMAT, str(path))
            record = Record.parse(data["record"], name)
            if record is None:
                return None
            return Note(record, Stage(data["stage"]), tuple(data["disks"]), data["mark_source"], data["host_key"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def about(self, record: Record) -> Note | None:
        """The note on this very VM, not on an earlier one of its name."""
        note = self.read(record.name)
        return note if note and note.record.uid == record.uid else None

    def of_cluster(self, cluster: str) -> list[Note]:
        notes = (self.read(path.stem) for path in sorted(self._folder.glob("*.json")))
        return [note for note in notes if note and note.record.cluster == cluster]

    def write(self, note: Note) -> None:
        data = {"format": NOTE_FORMAT, **vars(note), "record": note.record.text()}
        write_private(self.folder() / f"{note.record.name}.json", json.dumps(data))

    def forget(self, record: Record) -> None:
        """For a VM that is gone. The note goes last, as it says where the mark's folder is."""
        if note := self.about(record):
            remove_mark_source(record, note.mark_source)
            (self._folder / f"{record.name}.json").unlink(missing_ok=True)


def remove_mark_source(record: Record, source: str) -> None:
    if Path(source).name == record.mark_source_name:
        shutil.rmtree(source, ignore_errors=True)
