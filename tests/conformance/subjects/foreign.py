"""The backend acme.cloud.folder, which is loaded from another collection."""

import contextlib
import json
from pathlib import Path

import pytest

from tests.conformance.subject import Subject

COLLECTIONS = Path(__file__).parents[2] / "lab/collections"
TOKEN = "acme-token-4711"


class FolderCloud(Subject):
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "token").write_text(TOKEN)

    def declaration(self, cluster, count, *, drifted=False):
        return {
            "name": cluster,
            "backend": "acme.cloud.folder",
            "acme.cloud.folder": {"path": str(self.folder)},
            "bootstrap": "none",
            "pools": [{"name": "work", "count": count, "image": "new" if drifted else "old"}],
        }

    def credentials(self):
        return {"backend": {"acme_token": TOKEN}}

    def inventory(self):
        return {f"{file.stem} {json.loads(file.read_text())['uid']}" for file in self.folder.glob("*.json")}

    def current_boot(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())["boot"]

    def add_stranger(self, name):
        (self.folder / f"{name}.json").write_text(json.dumps({"labels": {}, "uid": "theirs", "boot": "first"}))

    @contextlib.contextmanager
    def outage(self):
        away = self.folder.rename(self.folder.with_name("away"))
        try:
            yield
        finally:
            away.rename(self.folder)

    def wrong_credentials(self, cluster):
        return self.declaration(cluster, 1), {"backend": {"acme_token": "not-the-token"}}


@pytest.fixture
def subject_foreign(tmp_path, monkeypatch):
    monkeypatch.setenv("MACHINIST_COLLECTION_PATHS", str(COLLECTIONS))
    return FolderCloud(tmp_path / "cloud")
