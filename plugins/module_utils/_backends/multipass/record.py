"""The record of whose a VM is. It is one line, kept in the guest, as the target of a mount, and in a local note."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..._model.machine import PREFIX, Marks

GUEST_FILE = "/etc/machinist-multipass"
MARK_ROOT = "/mnt/.machinist"

_LINE = re.compile(r"[\w.-]+=[\w.-]*(?:/[\w.-]+=[\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class Record:
    """The labels of Marks without their prefix, the VM's name, a random `uid` and when it was `created`."""

    values: Mapping[str, str]

    @classmethod
    def new(cls, name: str, marks: Marks) -> Record:
        labels = {key.removeprefix(PREFIX): value for key, value in marks.labels().items()}
        return cls({**labels, "name": name, "uid": secrets.token_hex(8), "created": str(int(time.time()))})

    @classmethod
    def parse(cls, text: str, name: str) -> Record | None:
        """None unless it is a record of the VM `name`: a clone carries that of its original."""
        if not _LINE.fullmatch(text):
            return None
        values = dict(pair.split("=") for pair in text.split("/"))
        whole = re.fullmatch("[0-9a-f]+", values.get("uid", "")) and values.get("created", "").isdigit()
        return cls(values) if whole and values.get("name") == name else None

    @classmethod
    def among(cls, mount_targets: Iterable[str], name: str) -> Record | None:
        found = (cls.parse(target.removeprefix(MARK_ROOT + "/"), name) for target in mount_targets if is_mark(target))
        return next(filter(None, found), None)

    def text(self) -> str:
        return "/".join(f"{key}={value}" for key, value in self.values.items())

    def marks(self, cluster: str) -> Marks | None:
        return Marks.read({PREFIX + key: value for key, value in self.values.items()}, cluster)

    @property
    def name(self) -> str:
        return self.values["name"]

    @property
    def cluster(self) -> str:
        return self.values.get("cluster", "")

    @property
    def uid(self) -> str:
        return self.values["uid"]

    @property
    def created(self) -> int:
        return int(self.values["created"])

    @property
    def mark_target(self) -> str:
        return f"{MARK_ROOT}/{self.text()}"

    @property
    def mark_source_name(self) -> str:
        return f"{self.name}.{self.uid}"


def is_mark(mount_target: str) -> bool:
    return mount_target.startswith(MARK_ROOT + "/")
