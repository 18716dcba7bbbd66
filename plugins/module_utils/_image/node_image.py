"""A bootable node that needs no network, and the bundle that it is made from. Both are built once and cached."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import InvalidInput
from .._base.progress import Progress
from .architectures import architecture_named
from .bundle import fill_bundle
from .cache import build_once, recipe_folder
from .debian_root import ensure_debian_root
from .disk import check_programs, fill_image
from .guest_files import kernel_arguments

OLDEST_MINOR = 31
NEWEST_MINOR = 35  # Later kubeadm passes flags that Debian's etcd 3.5 rejects.


@dataclass(frozen=True)
class NodeImage:
    """`disk` is a read-only qcow2 file. It boots by itself, and faster with the other three."""

    disk: Path
    kernel: Path
    initrd: Path
    kernel_arguments: str


def locate_node_image(version: str, architecture: str) -> NodeImage:
    """Where the image is, or will be once it is built."""
    target = architecture_named(architecture)
    folder = recipe_folder("images", checked_version(version), target.name)
    return NodeImage(folder / "disk.qcow2", folder / "vmlinuz", folder / "initrd", kernel_arguments(target))


def locate_bundle(version: str, architecture: str) -> Path:
    return recipe_folder("bundles", checked_version(version), architecture_named(architecture).name)


def ensure_node_image(version: str, architecture: str, progress: Progress) -> NodeImage:
    image, target = locate_node_image(version, architecture), architecture_named(architecture)

    def fill(draft: Path) -> None:
        check_programs(target)
        bundle = ensure_bundle(version, architecture, progress)
        fill_image(draft, ensure_debian_root(target, progress), bundle, target, f"node image {version}", progress)

    build_once(image.disk.parent, fill, progress)
    return image


def ensure_bundle(version: str, architecture: str, progress: Progress) -> Path:
    """A folder with bin/, images/*.tar and image.json."""
    version, target = checked_version(version), architecture_named(architecture)
    folder = locate_bundle(version, architecture)
    return build_once(folder, lambda draft: fill_bundle(draft, version, target, progress), progress)


def checked_version(version: object, field: str = "kubernetes_version") -> str:
    """The version without its leading v."""
    match = (
        re.fullmatch(r"v?(1\.([1-9][0-9]{0,2})\.(?:0|[1-9][0-9]{0,2}))", version) if isinstance(version, str) else None
    )
    if not match:
        raise InvalidInput(
            field, f"{version!r} is not a full version.", hint='Write all three numbers, as in "1.34.3".'
        )
    if int(match[2]) < OLDEST_MINOR:
        raise InvalidInput(field, f"{version} is too old.", hint=f"Use 1.{OLDEST_MINOR} or later.")
    if int(match[2]) > NEWEST_MINOR:
        hint = f"Use 1.{NEWEST_MINOR} or earlier, or an image of your own."
        raise InvalidInput(field, f"{version} needs etcd 3.6, and the node image has 3.5.", hint=hint)
    return match[1]
