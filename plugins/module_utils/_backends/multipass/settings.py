"""What users write under `multipass`, and what Multipass cannot do."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from ..._base.errors import InvalidInput
from ..._model.fields import Boolean, ListOf, Section, Text, setting
from ..._model.rules import refuse_fields
from ..._model.spec import ClusterSpec, PoolSpec
from ..._model.values import LocalPath
from .record import MARK_ROOT
from .user_data import made_safe, parse_cloud_config

MAX_MOUNTS = 32
_FORBIDDEN_TARGETS = re.compile(rf"/|/home|/home/ubuntu|(/dev|/proc|/sys|{re.escape(MARK_ROOT)})(/.*)?")
_IMAGE = re.compile(r"(?:[A-Za-z0-9][\w.-]*:)?[A-Za-z0-9][\w.-]*|https?://\S+|(?:file://)?/[^\n]+", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Mount:
    source: str = setting(LocalPath(), "A folder on the controller.")
    target: str = setting(Text(r"/[^:\n]*", "an absolute path without ':'"), "Where it appears in the machine.")

    @property
    def guest_path(self) -> str:
        """The target as Multipass reports it."""
        return posixpath.normpath("/" + self.target.lstrip("/"))


@dataclass(frozen=True, kw_only=True)
class MultipassSettings:
    command: str = setting(Text(), "The Multipass client: a name on PATH, or a path.", "multipass")
    mounts: tuple[Mount, ...] = setting(ListOf(Section(Mount)), "Folders of the controller to mount.", ())
    networks: tuple[str, ...] = setting(
        ListOf(Text(r"[A-Za-z0-9][^\n]*", "a value for multipass launch --network")), "Further interfaces.", ()
    )
    mark: bool = setting(Boolean(), "Mark each machine with a mount, which can be read while it is off.", True)
    mark_folder: str = setting(LocalPath(), "Holds the empty folders of those mounts; ~/machinist-marks.", "")

    @property
    def mark_sources(self) -> Path:
        # Not in our data folder: the snap cannot see hidden folders of the home.
        return Path(self.mark_folder) if self.mark_folder else Path.home() / "machinist-marks"

    @property
    def sources_by_target(self) -> dict[str, str]:
        return {mount.guest_path: posixpath.normpath(mount.source) for mount in self.mounts}


def image_argument(pool: PoolSpec) -> str:
    return f"file://{pool.image}" if pool.image.startswith("/") else pool.image


def check_declared(pool: PoolSpec, cluster: ClusterSpec) -> None:
    if not cluster.name[0].isalpha():
        raise InvalidInput("name", "Multipass wants names that begin with a letter.", hint="Rename the cluster.")
    if not all(name[0].isalpha() for name in pool.names):
        raise InvalidInput(f"{pool.path}.names", "Multipass wants names that begin with a letter.")
    refuse_fields(pool, ["image_checksum"], "Check the image yourself and give its path.")
    if pool.image and not _IMAGE.fullmatch(pool.image):
        hint = 'Give an alias of `multipass find` such as "24.04", a URL or an absolute path.'
        raise InvalidInput(f"{pool.path}.image", f"{pool.image!r} is not a Multipass image.", hint=hint)
    if pool.user_data:
        made_safe(parse_cloud_config(pool.user_data, f"{pool.path}.user_data"), f"{pool.path}.user_data")
    made_safe(pool.cloud_init, f"{pool.path}.cloud_init")
    mounts: tuple[Mount, ...] = pool.settings.mounts
    field = f"{pool.path}.multipass.mounts"
    if len(mounts) > MAX_MOUNTS:
        raise InvalidInput(field, f"has {len(mounts)} items; the limit is {MAX_MOUNTS}.")
    for index, mount in enumerate(mounts):
        if _FORBIDDEN_TARGETS.fullmatch(mount.guest_path):
            raise InvalidInput(f"{field}[{index}].target", f"{mount.target} is reserved.", hint="Use another folder.")
        if any(mount.guest_path == earlier.guest_path for earlier in mounts[:index]):
            raise InvalidInput(f"{field}[{index}].target", f"{mount.target} is given twice.", hint="Remove one.")


def check_files(pool: PoolSpec) -> None:
    for index, mount in enumerate(pool.settings.mounts):
        if not Path(mount.source).is_dir():
            field = f"{pool.path}.multipass.mounts[{index}].source"
            raise InvalidInput(field, f"{mount.source} is not a folder.", hint="Create it, or remove the mount.")
    image = image_argument(pool)
    if image.startswith("file://") and not Path(image.removeprefix("file://")).is_file():
        raise InvalidInput(f"{pool.path}.image", f"{pool.image} is not a file.")
