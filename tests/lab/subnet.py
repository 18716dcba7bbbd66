"""A network namespace whose only way out is a cluster's virtual switch, and real guests for the stand-ins."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import threading
import time
import uuid
from ipaddress import IPv4Interface
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu import process
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.disk import BaseImage, fill_folder
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.store import Record
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture

CLONE_NEWNET = 0x40000000
CONTROLLER = "192.168.77.2/24"
GIB = 1024**3


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@contextlib.contextmanager
def inside_namespace(name, *, keep=False):
    """This thread, and the threads and processes that it starts, can then reach only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)

    def enter(file):
        if libc.setns(file.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")

    if not Path("/run/netns", name).exists():
        ip("netns", "add", name)
    with Path("/proc/thread-self/ns/net").open() as outside, Path("/run/netns", name).open() as inside:
        enter(inside)
        try:
            ip("link", "set", "lo", "up")
            yield
        finally:
            enter(outside)
            if not keep:
                ip("netns", "delete", name)


@contextlib.contextmanager
def plugged_into(switch):
    """Inside the namespace: an address on the guests' subnet."""
    assert not subprocess.check_output(["ip", "route", "show", "default"]), "This is not a test namespace."
    ip("tuntap", "add", "dev", "tap0", "mode", "tap")
    ip("address", "add", CONTROLLER, "dev", "tap0")
    ip("link", "set", "tap0", "up")
    plug = subprocess.Popen(["vde_plug2tap", "-s", switch, "tap0"])
    try:
        yield
    finally:
        plug.terminate()
        plug.wait()
        ip("link", "delete", "tap0")


class Guests:
    """What a stand-in calls to back a machine with a guest of the node image, on that switch."""

    def __init__(self, folder, switch, image):
        self._folder, self._switch = Path(folder), Path(switch)
        files = {"base": image.disk, "kernel": image.kernel, "initrd": image.initrd}
        self._base = BaseImage(files, "qcow2", 4 * GIB, image.kernel_arguments)
        self._records = {}
        self._made = 0
        self._lock = threading.Lock()

    @property
    def names(self):
        return set(self._records)

    def start(self, name, user_data, *, cpus, memory):
        """Every guest is small, whatever was asked: they all share two real cores."""
        folder = self._folder / name
        with self._lock:
            if name not in self._records:
                self._made += 1
                self._records[name] = Record(
                    labels={},
                    uid=str(uuid.uuid4()),
                    created=time.time(),
                    address=f"192.168.77.{200 + self._made}/24",
                    architecture=host_architecture(),
                    cpus=1,
                    memory=GIB,
                    disk=8 * GIB,
                    internet=False,
                    kernel_arguments=self._base.kernel_arguments,
                )
                fill_folder(folder, name, self._records[name], self._base, user_data)
            record = self._records[name]
            if not process.running_pid(folder):
                subprocess.run(
                    process.command_line(folder, record, "tcg", self._switch, self._monitor(name)), check=True
                )
        return str(IPv4Interface(record.address).ip)

    def stop(self, name):
        if name in self._records:
            process.stop(self._folder / name, self._monitor(name), grace=0, progress=Progress())

    def destroy(self, name):
        self.stop(name)
        if self._records.pop(name, None):
            shutil.rmtree(self._folder / name)

    def close(self):
        for name in self.names:
            self.destroy(name)

    def _monitor(self, name):
        return self._switch.parent / f"guest-{os.getpid()}-{self._records[name].uid[:8]}"
