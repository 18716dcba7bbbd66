"""The multipass command. Every call names its instance and has a deadline."""

from __future__ import annotations

import math
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import Denied, MachinistError, Unreachable
from ..._model.stored import json_object
from .record import GUEST_FILE
from .sizes import Sizes

QUERY_SECONDS = 60
_GRACE_SECONDS = 30
_CLIENT_TIMEOUT = 5
_BOOT_FINISHED = "/var/lib/cloud/instance/boot-finished"
_UNITS = {"B": 1, "KiB": 1024, "MiB": 1024**2, "GiB": 1024**3}


class Failed(MachinistError):
    """Multipass answered, and said no."""


class Missing(Failed):
    """There is no such instance."""


class NameTaken(Failed):
    """The instance exists, or its image is being prepared."""


class Overdue(Unreachable):
    """The client gave up waiting. The daemon goes on."""


@dataclass(frozen=True)
class Instance:
    name: str
    state: str
    ipv4: tuple[str, ...] = ()
    zone: str = ""

    @property
    def running(self) -> bool:
        return self.state in ("Running", "Delayed Shutdown")


@dataclass(frozen=True)
class Guest:
    record: str
    booted: bool


class Client:
    def __init__(self, command: str) -> None:
        self._command = command
        self._holders: set[object] = set()
        self._freed = -math.inf

    def daemon_version(self) -> str:
        version = self._json("version").get("multipassd")
        if version is None:
            self.instances()  # Unlike `version`, it says what is wrong.
            raise Unreachable("The Multipass daemon gave no version.", hint="Try again.")
        return str(version)

    def instances(self) -> dict[str, Instance]:
        try:
            return {
                item["name"]: Instance(
                    item["name"], item["state"], tuple(item["ipv4"]), item.get("zone", {}).get("name", "")
                )
                for item in self._json("list")["list"]
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise Unreachable(f"multipass list printed JSON of an unknown shape ({error!r}).") from error

    def info(self, names: Sequence[str], *, log_in: bool = False) -> Mapping[str, Mapping[str, Any]]:
        if not names:
            return {}
        found = self._json("info", *names, *([] if log_in else ["--no-runtime-information"])).get("info")
        if not isinstance(found, dict) or not found.keys() >= set(names):
            raise Unreachable("multipass info printed JSON of an unknown shape.")
        return found

    def sizes(self, name: str) -> Sizes:
        return Sizes(*(self._number(f"local.{name}.{key}") for key in ("cpus", "memory", "disk")))

    def disk(self, name: str) -> int:
        return self._number(f"local.{name}.disk")

    def holds_name(self, name: str) -> bool:
        """Also true while the image is being prepared, which no listing shows.

        Only `set` and `launch` tell. No instance can have 0 processors, so this changes nothing.
        """
        try:
            self.set(name, "cpus", "0")
        except Failed as error:
            return not isinstance(error, Missing)
        return True

    def read_guest(self, name: str) -> Guest:
        """Only for an instance that was just seen running: `exec` boots a stopped one."""
        arguments = ["exec", name, "--no-map-working-directory", "--", "grep", "-sH", "^", _BOOT_FINISHED, GUEST_FILE]
        done = self._spawn(arguments)
        # Both grep, for a missing file, and Multipass exit with 2, but grep is silent.
        if done.returncode and not done.stdout and (done.stderr.strip() or done.returncode > 2):
            raise _error(arguments, done)
        files = dict(line.partition(":")[::2] for line in done.stdout.splitlines())
        return Guest(files.get(GUEST_FILE, ""), _BOOT_FINISHED in files)

    def launch(self, name: str, options: Sequence[str], user_data: str, timeout: int) -> None:
        arguments = ["launch", *options, "--name", name, "--timeout", str(max(timeout, 1)), "--cloud-init", "-"]
        self._run(arguments, timeout + _GRACE_SECONDS, user_data)

    def start(self, name: str, timeout: int) -> None:
        self._run(["start", name, "--timeout", str(max(timeout, 1))], timeout + _GRACE_SECONDS)

    def stop(self, name: str, timeout: int, *, force: bool = False) -> None:
        self._hold(["stop", name, *(["--force"] if force else [])], timeout)

    def recover(self, name: str) -> None:
        self._run(["recover", name])

    def destroy(self, name: str, timeout: int) -> None:
        self._hold(["delete", "--purge", name], timeout)

    def set(self, name: str, key: str, value: str) -> None:
        self._run(["set", f"local.{name}.{key}={value}"])

    def mount(self, name: str, source: str, target: str, timeout: int) -> None:
        """The first one installs a snap in the guest, which takes a while."""
        self._hold(["mount", source, f"{name}:{target}"], timeout)

    def unmount(self, name: str, target: str) -> None:
        self._run(["umount", f"{name}:{target}"])

    def _number(self, key: str) -> int:
        text = self._run(["get", key]).strip()
        match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)(B|[KMG]iB)?", text)
        if not match:
            raise Unreachable(f"multipass get {key} printed {text[:80]!r}, which is not a number.")
        return round(float(match[1]) * _UNITS[match[2] or "B"])

    def _json(self, *arguments: str) -> dict[str, Any]:
        text = self._run([*arguments, "--format", "json"])
        if (answer := json_object(text)) is None:
            raise Unreachable(f"multipass {arguments[0]} printed {text[:80]!r}, which is not JSON.")
        return answer

    def _hold(self, arguments: Sequence[str], timeout: int) -> None:
        """The daemon answers nobody else meanwhile."""
        self._holders.add(holder := object())
        try:
            self._run(arguments, timeout + _GRACE_SECONDS)
        finally:
            self._freed = time.monotonic()
            self._holders.discard(holder)

    def _run(self, arguments: Sequence[str], timeout: int | None = None, stdin: str = "") -> str:
        done = self._spawn(arguments, timeout, stdin)
        if done.returncode:
            raise _error(arguments, done)
        return done.stdout

    def _spawn(
        self, arguments: Sequence[str], timeout: int | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Without a `timeout` it is a query, whose time does not run while a command of ours holds the daemon."""
        seconds, given = timeout or QUERY_SECONDS, stdin or None
        with self._start(arguments) as process:
            while True:
                try:
                    output, errors = process.communicate(given, seconds)
                    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)
                except subprocess.TimeoutExpired:
                    given = None
                    if timeout or not (self._holders or time.monotonic() - self._freed < seconds):
                        process.kill()
                        raise Overdue(f"multipass {arguments[0]} did not answer within {seconds} s.") from None

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[str]:
        program = Path(self._command).expanduser() if "/" in self._command else self._command
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                [program, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise MachinistError(
                f"{self._command} cannot be run: {error.strerror}.",
                hint="Install Multipass, or give its path as multipass.command.",
            ) from error


def _error(arguments: Sequence[str], done: subprocess.CompletedProcess[str]) -> MachinistError:
    """Nearly every failure exits with 2, so only the text tells a missing instance from a daemon that is down."""
    said = " ".join(done.stderr.replace("The following errors occurred:", "").split())[-1000:].rstrip(".")
    message = f"multipass {said}." if said.startswith(arguments[0]) else f"multipass {arguments[0]}: {said}."
    if not said:
        return Unreachable(f"multipass {arguments[0]} ended with status {done.returncode} and no message.")
    if "socket access denied" in said or "is not authenticated" in said:
        return Denied(message, hint="Join the group that owns Multipass's socket, or run multipass authenticate.")
    if re.search("cannot connect to|Socket closed|Connection reset|failed to connect to all", said):
        return Unreachable(message, hint="Check that the Multipass daemon runs.")
    if done.returncode == _CLIENT_TIMEOUT or "timed out waiting" in said:
        return Overdue(message)
    if re.search(r"""[Ii]nstance ["'][\w-]+["'] does not exist|No such instance""", said):
        return Missing(message)
    if re.search(r'instance "[\w-]+" (already exists|is being prepared)', said):
        return NameTaken(message)
    return Failed(message)
