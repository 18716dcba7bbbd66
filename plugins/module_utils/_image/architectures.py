"""What each of our sources calls a processor architecture."""

from __future__ import annotations

from dataclasses import dataclass

from .._base.errors import InvalidInput


@dataclass(frozen=True)
class Architecture:
    name: str
    debian: str  # Go, container images and Kubernetes releases use the same word.
    conda: str
    qemu_package: str
    console: str
    grub_packages: tuple[str, ...]
    grub_efi_target: str


ARCHITECTURES = {
    "x86_64": Architecture(
        "x86_64", "amd64", "linux-64", "qemu-system-x86", "ttyS0", ("grub-pc-bin", "grub-efi-amd64-bin"), "x86_64-efi"
    ),
    "aarch64": Architecture(
        "aarch64", "arm64", "linux-aarch64", "qemu-system-arm", "ttyAMA0", ("grub-efi-arm64-bin",), "arm64-efi"
    ),
}


def architecture_named(name: str) -> Architecture:
    for architecture in ARCHITECTURES.values():
        if name.lower() in (architecture.name, architecture.debian):
            return architecture
    raise InvalidInput("architecture", f"{name!r} is not supported.", hint=f"Use {' or '.join(ARCHITECTURES)}.")
