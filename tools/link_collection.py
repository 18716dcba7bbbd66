"""A build hook. An editable install links this checkout into .collections, where Ansible and Python find it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = ("galaxy.yml", "meta", "playbooks", "plugins", "roles")


class LinkCollection(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            return
        # One link to the root would be a loop.
        folder = Path(self.root, ".collections/ansible_collections/machinist/k8s")
        folder.mkdir(parents=True, exist_ok=True)
        for part in PARTS:
            if not (folder / part).is_symlink():
                (folder / part).symlink_to(f"../../../../{part}")
