"""The files that a new machine boots from."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface
from pathlib import Path

from ..._base.errors import InvalidInput, MachinistError
from ..._base.folders import cache_folder
from ..._base.progress import Progress
from ..._image.download import fetch
from ..._image.hypervisor import write_seed
from ..._image.node_image import ensure_node_image
from ..._image.programs import require_program, run_program
from ..._model.digest import digest
from ..._model.sections import Disk
from ..._model.spec import PoolSpec
from ..._model.values import format_size, is_url
from .process import mac_addresses
from .store import Record


@dataclass(frozen=True)
class BaseImage:
    """`files` maps the name that each has in a machine's folder to its source."""

    files: dict[str, Path]
    format: str
    size: int
    kernel_arguments: str = ""


def base_image(pool: PoolSpec, version: str, architecture: str, progress: Progress) -> BaseImage:
    """Downloads or builds it if it is not in the cache."""
    kernel_arguments = ""
    if not pool.image:
        image = ensure_node_image(version, architecture, progress)
        files = {"base": image.disk, "kernel": image.kernel, "initrd": image.initrd}
        kernel_arguments = image.kernel_arguments
    elif is_url(pool.image):
        files = {"base": fetch(pool.image, pool.image_checksum, progress)}
    else:
        files = {"base": Path(pool.image).expanduser().resolve()}
        if not files["base"].is_file():
            raise InvalidInput(f"{pool.path}.image", f"there is no file {files['base']}.")
    facts = json.loads(qemu_img("info", "--output=json", "-U", files["base"]))
    if "backing-filename" in facts:
        raise InvalidInput(f"{pool.path}.image", "needs a backing file.", hint="Flatten it with qemu-img convert.")
    if pool.disk and pool.disk < facts["virtual-size"]:
        raise InvalidInput(f"{pool.path}.disk", f"is below the image's {format_size(facts['virtual-size'])}.")
    return BaseImage(files, facts["format"], facts["virtual-size"], kernel_arguments)


def fill_folder(
    folder: Path, name: str, record: Record, base: BaseImage, user_data: str, disks: Sequence[Disk] = ()
) -> None:
    folder.mkdir(mode=0o700)
    for name_there, source in base.files.items():
        keep(source, folder / name_there)
    qemu_img("create", "-q", "-f", "qcow2", "-b", "base", "-F", base.format, folder / "disk.qcow2", str(record.disk))
    for disk in disks:
        qemu_img("create", "-q", "-f", "qcow2", folder / f"disk-{disk.name}.qcow2", str(disk.size))
    meta_data = json.dumps({"instance-id": record.uid, "local-hostname": name})
    write_seed(
        folder / "seed.iso", user_data, meta_data, json.dumps(_network_config(record.address, record.name_server))
    )


def keep(source: Path, target: Path) -> None:
    """Give a machine a file of its own, whatever becomes of `source`. Machines of a cluster share one copy."""
    if source.is_relative_to(cache_folder()):  # What is there never changes.
        with contextlib.suppress(OSError):
            os.link(source, target)
            return
    copies, facts = target.parent.parent / ".images", source.stat()
    copy = copies / digest((str(source), facts.st_size, facts.st_mtime_ns), 24)
    copies.mkdir(exist_ok=True)
    for unused in [file for file in copies.iterdir() if file != copy and file.stat().st_nlink == 1]:
        unused.unlink()
    try:
        if not copy.exists():
            shutil.copyfile(source, copies / "draft")
            (copies / "draft").rename(copy)
        os.link(copy, target)
    except OSError as error:
        raise MachinistError(f"Cannot copy {source} to {copies}: {error.strerror}.") from error


def take_in_links(folder: Path) -> None:
    """The first release made symbolic links where a hard one failed."""
    for link in [file for file in folder.iterdir() if file.is_symlink() and file.exists()]:
        draft = folder / f".{link.name}"
        draft.unlink(missing_ok=True)
        keep(link.resolve(), draft)
        draft.replace(link)


def qemu_img(*arguments: str | Path) -> str:
    program = require_program("qemu-img", debian="qemu-utils", homebrew="qemu")
    return run_program(
        [program, *arguments], subject="a disk", what=str(arguments[0]), timeout=300, progress=Progress()
    )


def _network_config(address: str, name_server: str) -> dict[str, object]:
    way_in, on_subnet = mac_addresses(address)
    # Services need some default route. Where the internet is on, that of DHCP wins by its lower metric.
    nowhere = {"to": "0.0.0.0/0", "via": str(IPv4Interface(address).network[1]), "metric": 2000}
    resolver = {"nameservers": {"addresses": [name_server]}} if name_server else {}
    return {
        "version": 2,
        "ethernets": {
            "wan0": {"match": {"macaddress": way_in}, "set-name": "wan0", "dhcp4": True, **resolver},
            "lan0": {
                "match": {"macaddress": on_subnet},
                "set-name": "lan0",
                "addresses": [address],
                "routes": [nowhere],
            },
        },
    }
