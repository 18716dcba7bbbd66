"""Real, emulated QEMU processes. Their disk is blank, so no guest boots."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.store import Store
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture

from tests.conformance.subject import Subject


class Qemu(Subject):
    def __init__(self, folder):
        self.programs = folder / "bin"
        self._emulator = f"qemu-system-{host_architecture()}"
        self._image = folder / "blank.qcow2"
        self._stores = {}
        for program in (self._emulator, "qemu-img", "vde_switch"):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        self.programs.mkdir()
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", self._image, "1M"], check=True)

    def declaration(self, cluster, count, *, drifted=False):
        self._stores[cluster] = Store(cluster)
        size = {"cpus": 1, "memory": "256MiB" if drifted else "128MiB", "disk": "1GiB"}
        return {
            "name": cluster,
            "backend": "qemu",
            "bootstrap": "none",
            "qemu": {"accelerator": "tcg", "stop_timeout": 0},
            "pools": [{"name": "work", "count": count, "image": str(self._image), **size}],
        }

    def inventory(self):
        folders = {f"folder {path}" for store in self._stores.values() for path in store.root.glob("*")}
        return folders | {f"process {pid} {Path(command[0]).name}" for pid, command in self._processes()}

    def current_boot(self, name):
        return " ".join(str(pid) for pid, command in self._processes() if name in command)

    def add_stranger(self, name):
        folder = self._stores[name.removesuffix("-work-0")].root / name
        folder.mkdir(parents=True)
        shutil.copy(self._image, folder / "disk.qcow2")

    @contextlib.contextmanager
    def outage(self):
        """The folder of machines cannot be read. Permissions would not stop root, so it becomes a file."""
        (store,) = self._stores.values()
        aside = store.root.rename(store.root.with_name("aside"))
        store.root.touch()
        try:
            yield
        finally:
            store.root.unlink()
            aside.rename(store.root)

    def lose_next_reply(self):
        wrapper = self.programs / self._emulator
        wrapper.write_text(f'#!/bin/sh\nrm "$0"\n{shlex.quote(shutil.which(self._emulator))} "$@"\nexit 1\n')
        wrapper.chmod(0o755)

    def wrong_credentials(self, cluster):
        pytest.skip("local machines need no credentials")

    def end_leftovers(self):
        for pid, _ in self._processes():
            with contextlib.suppress(ProcessLookupError):  # A switch that was told to stop may still be leaving.
                os.kill(pid, signal.SIGKILL)
        for store in self._stores.values():
            shutil.rmtree(store.sockets, ignore_errors=True)

    def _processes(self):
        """The machines and switches of this test, which are known by their cluster's private socket folder."""
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                command = path.read_text(errors="replace")
                if any(f"{store.sockets}/" in command for store in self._stores.values()):
                    yield int(path.parent.name), command.split("\0")


@pytest.fixture
def subject_qemu(tmp_path, monkeypatch):
    if not Path("/proc/self/cmdline").exists():
        pytest.skip("processes are read from /proc")
    subject = Qemu(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", str(subject.programs), prepend=os.pathsep)
    yield subject
    subject.end_leftovers()
