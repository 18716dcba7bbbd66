"""A backend from another collection. Its cloud is a folder, and each machine a file in it."""

import contextlib
import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils.backend import (
    Address,
    Backend,
    Denied,
    LocalPath,
    Machine,
    Marks,
    Power,
    SshRoute,
    State,
    Unreachable,
    refuse_fields,
    setting,
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    path: str = setting(LocalPath(), "The folder that holds the machines.")


class FolderBackend(Backend[Settings]):
    name = "acme.cloud.folder"
    settings_type = Settings

    @classmethod
    def validate(cls, pool, cluster):
        refuse_fields(pool, ("cpus", "memory", "disk"))

    @classmethod
    def location(cls, settings):
        return settings.path

    def machines(self):
        found = []
        for file in self._cloud().glob("*.json"):
            with contextlib.suppress(FileNotFoundError):  # Machines are deleted side by side.
                found.append(self._machine(file.stem, json.loads(file.read_text())))
        return found

    def create(self, new):
        record = {"labels": new.marks.labels(), "uid": uuid.uuid4().hex, "boot": uuid.uuid4().hex}
        draft = self._cloud() / record["uid"]
        draft.write_text(json.dumps(record))
        with contextlib.suppress(FileExistsError):
            self._file(new.spec.name).hardlink_to(draft)
        draft.unlink()

    def delete(self, spec, machine):
        if (found := self.find(machine.name)) and found.uid == machine.uid:
            self._file(machine.name).unlink()

    def power(self, spec, machine, power):
        file, draft = self._file(machine.name), self._cloud() / machine.uid
        boot = "" if power is Power.OFF else uuid.uuid4().hex
        draft.write_text(json.dumps({**json.loads(file.read_text()), "boot": boot}))
        draft.replace(file)

    def ssh_route(self, spec, machine):
        return SshRoute(host=machine.internal_ip) if machine.ready else None

    def _cloud(self):
        folder = Path(self.settings.path)
        try:
            token = (folder / "token").read_text()
        except OSError as error:
            raise Unreachable(f"{folder} cannot be read: {error.strerror}.") from error
        if token != self.context.credentials.backend.get("acme_token"):
            raise Denied(f"{folder} rejects credentials.backend.acme_token.")
        return folder

    def _file(self, name):
        return self._cloud() / f"{name}.json"

    def _machine(self, name, record):
        return Machine(
            name=name,
            marks=Marks.read(record["labels"], self.context.cluster.name),
            state=State.RUNNING if record["boot"] else State.STOPPED,
            uid=record["uid"],
            addresses=(Address("InternalIP", "127.0.0.1"),),
            provider_id=f"acme://{record['uid']}",
            host_key=record.get("host_key", ""),
        )


BACKEND = FolderBackend
