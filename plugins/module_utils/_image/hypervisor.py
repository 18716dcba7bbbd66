"""The parts of a QEMU command line that depend on the controller, and the disk that cloud-init reads."""

from __future__ import annotations

import io
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .._base.errors import InvalidInput, MachinistError, require_library
from .architectures import architecture_named
from .programs import require_program

ACCELERATOR_VARIABLE = "MACHINIST_QEMU_ACCELERATOR"
ACCELERATORS = ("auto", "kvm", "hvf", "tcg")
KVM_DEVICE = Path("/dev/kvm")
PROCESSOR_INFO = Path("/proc/cpuinfo")

# Plain processors emulate fastest. The extras make x86-64-v2, without which the Red Hat family does not boot.
EMULATED_PROCESSORS = {"x86_64": "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt", "aarch64": "cortex-a72"}
ARM_FIRMWARE = (
    "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
    "/usr/share/edk2/aarch64/QEMU_EFI.fd",
    "/usr/share/qemu/edk2-aarch64-code.fd",
    "/opt/homebrew/share/qemu/edk2-aarch64-code.fd",
    "/usr/local/share/qemu/edk2-aarch64-code.fd",
)


def host_architecture() -> str:
    return architecture_named(platform.machine()).name


def accelerator(wanted: str, architecture: str) -> str:
    """kvm, hvf or tcg. One that is asked for by name and cannot work here is an error."""
    field = "accelerator"
    if wanted == "auto" and os.environ.get(ACCELERATOR_VARIABLE):
        field, wanted = ACCELERATOR_VARIABLE, os.environ[ACCELERATOR_VARIABLE]
    if wanted not in ACCELERATORS:
        raise InvalidInput(field, f"{wanted!r} is unknown.", hint=f"Use one of {', '.join(ACCELERATORS)}.")
    if wanted == "tcg":
        return wanted
    if wanted == "auto":
        return next((name for name in ("kvm", "hvf") if not _obstacle(name, architecture)), "tcg")
    if obstacle := _obstacle(wanted, architecture):
        raise InvalidInput(field, f"{wanted} cannot work here: {obstacle}.", hint="Use auto, or tcg for emulation.")
    return wanted


def _obstacle(name: str, architecture: str) -> str:
    if architecture != host_architecture():
        return f"this machine is not {architecture}"
    if name == "hvf":
        if sys.platform != "darwin":
            return "it is part of macOS"
        support = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.hv_support"], capture_output=True, check=False)
        return "" if support.stdout.strip() == b"1" else "this Mac offers no hypervisor"
    if not os.access(KVM_DEVICE, os.R_OK | os.W_OK):
        return f"{KVM_DEVICE} is missing, or you are not in its group"
    if architecture == "x86_64" and not re.search(r"\b(vmx|svm)\b", PROCESSOR_INFO.read_text()):
        return "the processor shows neither vmx nor svm"
    return ""


def machine_arguments(architecture: str, accelerator: str) -> list[str]:
    """The start of a command line, for a machine with no devices yet."""
    package = architecture_named(architecture).qemu_package
    binary = require_program(f"qemu-system-{architecture}", debian=f"{package} qemu-utils", homebrew="qemu")
    emulated = accelerator == "tcg"
    return [
        binary,
        *("-M", "q35" if architecture == "x86_64" else "virt,gic-version=max"),
        # A control plane's translated code fills 1 GiB, and a full cache is emptied whole.
        *("-accel", "tcg,thread=multi,tb-size=2048" if emulated else accelerator),
        *("-cpu", EMULATED_PROCESSORS[architecture] if emulated else "host"),
        "-nodefaults",
        *("-display", "none"),
    ]


def in_option(path: Path) -> str:
    """As a value in one of QEMU's lists, where a comma would end it."""
    return str(path).replace(",", ",,")


def kernel_tuning(accelerator: str) -> str:
    """What to append to a guest's kernel arguments.

    The emulator translates code anew for each address that it runs at. A wake-up there takes longer than Go's runtime
    sleeps between two, so with fine timers an idle control plane does little else.
    """
    return " mitigations=off norandmaps highres=off" if accelerator == "tcg" else ""


def firmware_arguments(architecture: str) -> list[str]:
    """What a disk needs to start its own boot loader."""
    if architecture == "x86_64":
        return []
    for path in ARM_FIRMWARE:
        if Path(path).is_file():
            return ["-bios", path]
    raise MachinistError(
        "No UEFI firmware for aarch64 is installed.", hint="Install it: sudo apt-get install qemu-efi-aarch64"
    )


def write_seed(path: Path, user_data: str, meta_data: str, network_config: str) -> None:
    """Replace `path` with a NoCloud disk that only its owner can read. An empty network_config is left out."""
    require_library("pycdlib", "pycdlib")
    from pycdlib.pycdlib import PyCdlib

    image = PyCdlib()
    image.new(interchange_level=3, vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for name, text in {"user-data": user_data, "meta-data": meta_data, "network-config": network_config}.items():
        if text or name != "network-config":
            data, short = text.encode(), name.replace("-", "_").upper()
            image.add_fp(io.BytesIO(data), len(data), f"/{short}.;1", rr_name=name, joliet_path=f"/{name}")
    with tempfile.NamedTemporaryFile(dir=path.absolute().parent, prefix=".seed-", delete=False) as file:
        image.write_fp(file.file)  # type: ignore[arg-type]
    Path(file.name).replace(path)
