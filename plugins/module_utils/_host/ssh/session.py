"""A root bash in one exec channel, which runs one program after another."""

from __future__ import annotations

import re
import secrets
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from itertools import chain

from paramiko import Channel

from ..._base.errors import Denied, MachinistError, TimedOut, Unreachable
from ..shell import Result
from .connection import LOST, Connection

MAX_OUTPUT_BYTES = 32 * 2**20
KEPT_ERROR_BYTES = 2**20
PACKET_BYTES = 32768 - 64  # The most that paramiko puts in one packet for OpenSSH.

_PROMPT = "machinist-wants-the-sudo-password"
_READY = b"machinist-is-root\n"
# Says that it is root, then runs each program of announced length only if all of it has come. After one that is
# announced with a mark, both streams get that mark. One without is the last, and has what follows on standard input.
# sudo may quote this text in an error, so it does not hold _READY in one piece.
# Both texts pass through any login shell: one line, with no single quote, backslash or exclamation mark.
_LOADER = (
    'cd /; LC_ALL=C; _m=machinist; echo "$_m-is-root"; echo "$_m-is-root" >&2; '
    'while read -r _m _mark && _program=$(head -c "$_m") && [ "${#_program}" = "$_m" ]; do '
    'if [ -z "$_mark" ]; then (eval "$_program"); exit $?; fi; '
    '(eval "$_program") </dev/null; echo "$_mark $?"; echo "$_mark" >&2; done; exit 125'
)
_AS_ROOT = '[ "$(id -u)" = 0 ] && exec bash --norc -c "$0"; exec sudo -H "$@" -- bash --norc -c "$0"'


class Deadline:
    def __init__(self, seconds: float, what: str) -> None:
        self._end = time.monotonic() + seconds
        self._message = f"Waited {seconds:g} s for {what}."

    def remaining(self) -> float:
        """Raises TimedOut once nothing remains."""
        seconds = self._end - time.monotonic()
        if seconds <= 0:
            raise TimedOut(self._message)
        return seconds


class RootSession:
    """Is root once made. The password is sent only if sudo asks for it, and the program only after that."""

    def __init__(self, connection: Connection, sudo_password: str, deadline: Deadline) -> None:
        self._connection = connection
        self._output, self._errors = bytearray(), bytearray()
        self._news = threading.Event()
        sudo_options = f"-S -p {_PROMPT}" if sudo_password else "-n"
        self._channel = self._start(f"exec sh -c '{_AS_ROOT}' '{_LOADER}' {sudo_options}", deadline)
        self._channel.in_buffer.set_event(self._news)
        self._channel.in_stderr_buffer.set_event(self._news)
        try:
            self._become_root(sudo_password, deadline)
        except BaseException:
            self.close()
            raise

    @property
    def usable(self) -> bool:
        return self._connection.alive and not self._channel.closed and not self._channel.eof_received

    def run(self, program: str, deadline: Deadline) -> Result:
        """In one round trip. The session stays usable if the program's end was seen."""
        mark = secrets.token_hex(16).encode()
        try:
            self._send([_announced(program, mark)], deadline)
            while not (mark + b"\n" in self._errors and (end := self._status_after(mark))):
                if not self._receive(deadline):
                    return Result(self._status(deadline), _text(self._output), _text(self._errors))
        except BaseException:
            self.close()
            raise
        output, errors = self._output.rpartition(mark)[0], self._errors.rpartition(mark)[0]
        self._output, self._errors = bytearray(), bytearray()
        return Result(int(end[1]), _text(output), _text(errors))

    def feed(self, program: str, data: Iterable[bytes], deadline: Deadline) -> Result:
        """`data` is the program's standard input. That ends the session."""
        try:
            self._send(chain([_announced(program, b"")], data), deadline)
            with suppress(*LOST):
                self._channel.shutdown_write()
            while self._receive(deadline):
                pass
            return Result(self._status(deadline), _text(self._output), _text(self._errors))
        finally:
            self.close()

    def stream(self, program: str, deadline: Deadline) -> Generator[bytes, None, Result]:
        """Its output in pieces, and then the rest of its result. That ends the session."""
        try:
            self._send([_announced(program, b"")], deadline)
            while self._receive(deadline):
                output, self._output = self._output, bytearray()
                yield bytes(output)
            return Result(self._status(deadline), "", _text(self._errors))
        finally:
            self.close()

    def close(self) -> None:
        with suppress(*LOST):
            self._channel.close()

    def _status_after(self, mark: bytes) -> re.Match[bytes] | None:
        start = self._output.rfind(mark)
        return re.match(rb"\w+ (\d+)\n", bytes(self._output[start:])) if start >= 0 else None

    def _start(self, command: str, deadline: Deadline) -> Channel:
        """sshd refuses a session while it has MaxSessions open, and is late to see that one has closed."""
        while True:
            try:
                return self._connection.start(command, deadline.remaining())
            except Unreachable:
                if not self._connection.alive:
                    raise
                time.sleep(min(0.2, deadline.remaining()))

    def _become_root(self, password: str, deadline: Deadline) -> None:
        answered = False
        while _READY not in self._output or _READY not in self._errors:
            if _PROMPT.encode() in self._errors:
                if answered:
                    raise Denied(
                        f"sudo on {self._connection.label} rejects the password.",
                        hint="Check credentials.sudo_password.",
                    )
                answered = True
                self._errors.clear()
                self._send([f"{password}\n".encode()], deadline)
            if not self._receive(deadline):
                self._status(deadline)
                said = _text(self._errors.strip() or self._output.strip())[-500:]
                raise Denied(
                    f"Cannot become root on {self._connection.label}: {said.rstrip('.') or 'no shell started'}.",
                    hint="The user needs bash and must be root or may use sudo, with credentials.sudo_password if "
                    "sudo asks for one.",
                )
        for stream in (self._output, self._errors):
            del stream[: stream.index(_READY) + len(_READY)]

    def _send(self, blocks: Iterable[bytes], deadline: Deadline) -> None:
        """Stops early if the channel closes; the status then tells why."""
        for block in blocks:
            position = 0
            while position < len(block):
                self._channel.settimeout(deadline.remaining())
                try:
                    sent = self._channel.send(block[position : position + PACKET_BYTES])
                except TimeoutError:
                    continue
                except LOST:
                    return
                if not sent:
                    return
                position += sent

    def _receive(self, deadline: Deadline) -> bool:
        """Wait for more on either stream. False once both have ended."""
        channel = self._channel
        while True:
            remaining = deadline.remaining()
            self._news.clear()
            ended = channel.eof_received or channel.closed
            if channel.recv_ready() or channel.recv_stderr_ready():
                break
            if ended:
                return False
            self._news.wait(remaining)
        try:
            if channel.recv_ready():
                self._output += channel.recv(2**20)
            if channel.recv_stderr_ready():
                self._errors += channel.recv_stderr(2**20)
        except LOST as error:
            raise self._connection.lost() from error
        del self._errors[:-KEPT_ERROR_BYTES]
        if len(self._output) > MAX_OUTPUT_BYTES:
            raise MachinistError(
                f"A script on {self._connection.label} printed more than {MAX_OUTPUT_BYTES >> 20} MiB."
            )
        return True

    def _status(self, deadline: Deadline) -> int:
        while not self._channel.status_event.wait(deadline.remaining()):
            pass
        if self._channel.exit_status < 0 or not self._channel.eof_received:
            raise self._connection.lost()
        return self._channel.exit_status


def _announced(program: str, mark: bytes) -> bytes:
    text = f"{program}\n#".encode(errors="surrogateescape")  # The loader would lose a final newline.
    return b"%d %b\n%b" % (len(text), mark, text)


def _text(data: bytearray) -> str:
    return data.decode(errors="replace")
