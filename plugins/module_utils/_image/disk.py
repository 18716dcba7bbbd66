"""Making the node image's disk from the Debian root and a bundle, without mounting anything."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
from pathlib import Path

from .._base.errors import MachinistError
from .._base.progress import Progress
from . import hypervisor
from .architectures import Architecture
from .archives import write_tree
from .guest_files import FINISH_PATH, FINISHED, ROOT_LABEL, kernel_arguments, node_files
from .programs import last_lines, require_program, run_program

MIB = 2**20
SECTOR = 512
DISK_MIB = 4096
# The root is the first partition by number and the last on the disk, so that it can grow.
EFI_START_MIB, ROOT_START_MIB = 1, 64

MAKE_ROOT = """
set -eu
umask 022
mke2fs=$1 label=$2 offset=$3 size=$4 base=$5 files=$6 disk=$7
tree=$(mktemp -d "$disk.XXXXXX")
trap 'rm -rf "$tree"' EXIT
trap 'exit 1' TERM
tar -xpf "$base" -C "$tree" --numeric-owner --xattrs --xattrs-include='security.capability' --exclude='./dev/*'
tar -xpmf "$files" -C "$tree" --numeric-owner
"$mke2fs" -q -F -t ext4 -b 4096 -m 1 -L "$label" -E "offset=$offset,root_owner=0:0,nodiscard" -d "$tree" "$disk" "$size"
"""


def check_programs(architecture: Architecture) -> None:
    """Name what is missing before minutes are spent."""
    hypervisor.machine_arguments(architecture.name, hypervisor.accelerator("auto", architecture.name))
    _qemu_img()
    _mke2fs()


def fill_image(
    draft: Path, debian: Path, bundle: Path, architecture: Architecture, subject: str, progress: Progress
) -> None:
    def run(what: str, *command: str | Path) -> None:
        run_program(command, subject=subject, what=what, timeout=1800, progress=progress)

    for name in ("vmlinuz", "initrd"):
        shutil.copyfile(debian / name, draft / name)
    with tempfile.TemporaryDirectory(dir=draft, ignore_cleanup_errors=True) as scratch:
        disk, images, console = Path(scratch, "disk.raw"), Path(scratch, "images.raw"), Path(scratch, "console")
        progress.say(subject, "making the disk")
        files = write_tree(Path(scratch, "files.tar"), node_files(bundle, architecture))
        with disk.open("wb") as file:
            file.write(partition_table())
            file.truncate(DISK_MIB * MIB)
        place = (str(ROOT_START_MIB * MIB), f"{DISK_MIB - ROOT_START_MIB}M")
        make_root = ("sh", "-c", MAKE_ROOT, "sh", _mke2fs(), ROOT_LABEL, *place, debian / "root.tar", files, disk)
        run("the file system", *_as_owner_of_all_ids(), *make_root)
        run("the file system", _mke2fs(), "-q", "-t", "ext4", "-d", bundle / "images", images, "2G")

        progress.say(subject, "booting once, to import the container images and install the boot loader")
        run("the finishing boot", *_finishing_boot(draft, disk, images, console, architecture))
        output = console.read_text(errors="replace")
        if FINISHED not in output:
            raise MachinistError(f"The finishing boot of {subject} failed:\n{last_lines(output)}")
        run("the conversion", _qemu_img(), "convert", "-f", "raw", "-O", "qcow2", disk, draft / "disk.qcow2")
    for path in draft.iterdir():
        path.chmod(0o444)


def partition_table() -> bytes:
    """A master boot record, which both BIOS and UEFI firmware start from."""

    def entry(flags: int, kind: int, start_mib: int, end_mib: int) -> bytes:
        no_geometry = b"\xfe\xff\xff"
        start, length = start_mib * MIB // SECTOR, (end_mib - start_mib) * MIB // SECTOR
        return struct.pack("<B3sB3sII", flags, no_geometry, kind, no_geometry, start, length)

    entries = entry(0x80, 0x83, ROOT_START_MIB, DISK_MIB) + entry(0, 0xEF, EFI_START_MIB, ROOT_START_MIB)
    return bytes(440) + os.urandom(4) + bytes(2) + entries.ljust(64, b"\0") + b"\x55\xaa"


def _finishing_boot(draft: Path, disk: Path, images: Path, console: Path, architecture: Architecture) -> list[str]:
    script = f"machinist_init={FINISH_PATH} machinist_efi={architecture.grub_efi_target}"
    accelerator = hypervisor.accelerator("auto", architecture.name)
    arguments = kernel_arguments(architecture) + hypervisor.kernel_tuning(accelerator)
    return [
        *hypervisor.machine_arguments(architecture.name, accelerator),
        *("-smp", "2", "-m", "1536", "-no-reboot", "-nic", "none", "-device", "virtio-rng-pci"),
        *("-kernel", str(draft / "vmlinuz"), "-initrd", str(draft / "initrd")),
        *("-append", f"{arguments} panic=-1 {script}"),
        *("-chardev", f"file,id=console,path={hypervisor.in_option(console)}", "-serial", "chardev:console"),
        *("-drive", f"file={hypervisor.in_option(disk)},format=raw,if=virtio,cache=unsafe"),
        *("-drive", f"file={hypervisor.in_option(images)},format=raw,if=virtio,readonly=on"),
    ]


def _as_owner_of_all_ids() -> list[str]:
    """The files must keep their owners, which an ordinary user can give only inside a user namespace."""
    if os.geteuid() == 0:
        return []
    return [require_program("unshare", debian="util-linux"), "--map-auto", "--map-root-user"]


def _mke2fs() -> str:
    return require_program("mke2fs", debian="e2fsprogs")


def _qemu_img() -> str:
    return require_program("qemu-img", debian="qemu-utils", homebrew="qemu")
