"""The QEMU process of one machine."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
from collections.abc import Collection
from ipaddress import IPv4Interface
from pathlib import Path

from ..._base.errors import MachinistError, TimedOut
from ..._base.progress import Progress
from ..._base.waiting import NotYet, wait_for
from ..._image.hypervisor import firmware_arguments, in_option, kernel_tuning, machine_arguments
from ..._model.values import API_PORT, MIB
from .store import Record

FORWARD_ADDRESS = "10.0.2.15"
# As the kubelet sets it, but from the start: with several processors, the emulator now and then runs a stale
# translation of code that a booting kernel has just patched, which ends in a panic.
RESTART_AFTER_PANIC = " oops=panic panic=10"


def mac_addresses(address: str) -> tuple[str, str]:
    """Of the controller's way in, and of the interface on the cluster's subnet."""
    tail = ":".join(f"{byte:02x}" for byte in IPv4Interface(address).packed[2:])
    return f"52:54:00:01:{tail}", f"52:54:00:02:{tail}"


def free_port(wanted: int, taken: Collection[int]) -> int:
    """`wanted` if it is still free, so that kubeconfigs outlive a restart."""
    for candidate in (wanted, *[0] * 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", candidate))
            if (port := int(probe.getsockname()[1])) not in taken:
                return port
    raise MachinistError("No port of 127.0.0.1 is free.")


def forwarded_ports(record: Record) -> dict[int, int]:
    return {own: its for own, its in ((record.ssh_port, 22), (record.api_port, API_PORT)) if own}


def command_line(
    folder: Path, record: Record, accelerator: str, switch: Path, monitor: Path, passt: Path | None = None
) -> list[str]:
    way_in, on_subnet = mac_addresses(record.address)
    network = f"user,id=in,ipv6=off,restrict={'off' if record.internet else 'on'}" + "".join(
        f",hostfwd=tcp:127.0.0.1:{own}-{FORWARD_ADDRESS}:{its}" for own, its in forwarded_ports(record).items()
    )
    if passt:
        network = f"stream,id=in,server=off,addr.type=unix,addr.path={in_option(passt)}"
    boot = firmware_arguments(record.architecture)
    if record.kernel_arguments:
        # The first release stored it for every accelerator.
        arguments = (
            record.kernel_arguments.removesuffix(" mitigations=off") + RESTART_AFTER_PANIC + kernel_tuning(accelerator)
        )
        boot = ["-kernel", str(folder / "kernel"), "-initrd", str(folder / "initrd"), "-append", arguments]
    disks = []
    # In slots after those that QEMU fills itself, so that the machine's own disk stays the first.
    for slot, name in enumerate(record.disks, 0x10):
        file = in_option(folder / f"disk-{name}.qcow2")
        disks += ["-drive", f"file={file},if=none,id=disk{slot},format=qcow2,discard=unmap"]
        disks += ["-device", f"virtio-blk-pci,drive=disk{slot},serial={name},addr={slot:#x}"]
    return [
        *machine_arguments(record.architecture, accelerator),
        *("-name", folder.name, "-uuid", record.uid, "-smp", str(record.cpus), "-m", str(record.memory // MIB)),
        *boot,
        *("-chardev", f"file,id=console,path={in_option(folder / 'console.log')}", "-serial", "chardev:console"),
        *("-drive", f"file={in_option(folder / 'disk.qcow2')},if=virtio,format=qcow2,discard=unmap"),
        *("-drive", f"file={in_option(folder / 'seed.iso')},if=virtio,format=raw,readonly=on"),
        *disks,
        *("-device", "virtio-rng-pci"),
        *("-netdev", network),
        *("-device", f"virtio-net-pci,netdev=in,mac={way_in},romfile="),
        *("-netdev", f"vde,id=subnet,sock={in_option(switch)}"),
        *("-device", f"virtio-net-pci,netdev=subnet,mac={on_subnet},romfile="),
        *("-qmp", f"unix:{in_option(monitor)},server=on,wait=off"),
        *("-pidfile", str(folder / "pid"), "-daemonize"),
    ]


def running_pid(folder: Path) -> int | None:
    """QEMU locks its pid file for as long as it lives, so a number that was reused is never taken for it."""
    try:
        with (folder / "pid").open(encoding="ascii") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return int(file.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def stop(folder: Path, monitor: Path, *, grace: float, progress: Progress) -> None:
    """Press the power button, and after `grace` seconds cut the power."""

    def wait(seconds: float) -> None:
        wait_for(
            lambda: running_pid(folder) is None or NotYet(),
            subject=folder.name,
            what="the shutdown",
            timeout=seconds,
            progress=progress,
            interval=0.5,
        )

    if grace and running_pid(folder):
        with contextlib.suppress(OSError, TimedOut):
            _press_power_button(monitor)
            wait(grace)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid := running_pid(folder):
            with contextlib.suppress(ProcessLookupError, TimedOut):
                os.kill(pid, number)
                wait(20)
    wait(60)
    monitor.unlink(missing_ok=True)


def _press_power_button(monitor: Path) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(str(monitor))
        with connection.makefile("rw", encoding="utf-8") as stream:
            for command in ("qmp_capabilities", "system_powerdown"):
                stream.write(json.dumps({"execute": command}) + "\n")
                stream.flush()
                next((line for line in stream if {"return", "error"} & json.loads(line).keys()), None)
