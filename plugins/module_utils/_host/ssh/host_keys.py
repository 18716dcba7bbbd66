"""Which host keys we accept from a server."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import hmac
import re
import shlex
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..._errors import InvalidInput, Refused
from ..shell import Login
from .target import SshTarget

_FIELD = "ssh.known_hosts_file"
_Entry = tuple[str, str, str]  # marker, names, key


@dataclass(frozen=True)
class Pinned:
    """Only `key`, or any key if there is none yet."""

    name: str
    key: str

    def expected(self) -> list[str]:
        return [self.key] if self.key else []

    def check(self, key: str) -> None:
        if self.key and key != self.key:
            raise Refused(
                f"{self.name} shows the host key {fingerprint(key)}, not {fingerprint(self.key)} as at first contact.",
                hint="Another machine may have its address, or it was installed anew.",
            )


class KnownHosts:
    """The keys that the known_hosts files list for one server."""

    def __init__(self, endpoint: SshTarget) -> None:
        self._endpoint = endpoint
        self._file = Path(endpoint.known_hosts_files[0])
        host = endpoint.host.lower()
        self._name = endpoint.host_key_alias or (host if endpoint.port == 22 else f"[{host}]:{endpoint.port}")
        self._read()

    def expected(self) -> list[str]:
        return list(self._listed or self._without_port)

    def lists_host(self) -> bool:
        return bool(self._listed or self._revoked)

    def check(self, key: str) -> None:
        if key in self._revoked:
            raise Refused(f"The host key {fingerprint(key)} of {self._name} is marked as revoked in known_hosts.")
        if key in self.expected():
            return
        if self._listed:
            file = next(iter(self._listed.values()))
            raise Refused(
                f"{self._name} shows the host key {fingerprint(key)}, which is not the one in {file}.",
                hint=f"If it was installed anew: {shlex.join(['ssh-keygen', '-R', self._name, '-f', file])}",
            )
        if not self._endpoint.accept_new:
            unread = {"@cert-authority": self._has_authority, "KnownHostsCommand": self._endpoint.known_hosts_command}
            notes = "".join(f" We do not use your {name}." for name, used in unread.items() if used)
            raise Refused(
                f"{self._name} is not in {self._file}. It shows the host key {fingerprint(key)}.{notes}",
                hint="Set ssh.host_key_checking to accept_new, or, if that key is right, add it: "
                f"echo {shlex.quote(f'{self._name} {key}')} >> {shlex.quote(str(self._file))}",
            )
        self._add(key)

    def _read(self) -> None:
        self._listed: dict[str, str] = {}
        self._without_port: list[str] = []  # OpenSSH accepts these too, on a port that has no entry.
        self._revoked: list[str] = []
        self._has_authority = False
        for file in (*self._endpoint.known_hosts_files, *self._endpoint.global_known_hosts_files):
            for marker, names, key in _candidates(file, self._name, self._endpoint.host):
                if marker == "@revoked" and matches(names, self._name):
                    self._revoked.append(key)
                elif marker == "@cert-authority" and matches(names, self._name):
                    self._has_authority = True
                elif not marker and matches(names, self._name):
                    self._listed[key] = file
                elif not marker and self._name.startswith("[") and matches(names, self._endpoint.host.lower()):
                    self._without_port.append(key)

    def _add(self, key: str) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self._read()
                if self._listed:
                    self.check(key)
                    return
                file.seek(0)
                separator = "" if file.read()[-1:] in (b"", b"\n") else "\n"
                file.write(f"{separator}{self._name} {key}\n".encode())
        except OSError as error:
            raise InvalidInput(_FIELD, f"{self._file} cannot be written: {error.strerror}.") from None


def rule_for(login: Login, endpoint: SshTarget) -> Pinned | KnownHosts:
    if login.given:
        known = KnownHosts(endpoint)
        if known.lists_host() or not login.host_key:
            return known
    return Pinned(login.name, login.host_key)


def matches(names: str, name: str) -> bool:
    """Whether the first field of a known_hosts line, hashed or a list of patterns, covers `name`."""
    if names.startswith("|1|"):
        try:
            salt, digest = (base64.b64decode(part) for part in names[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    fitting = [pattern for pattern in names.lower().split(",") if _fits(pattern.removeprefix("!"), name.lower())]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def fingerprint(key: str) -> str:
    kind, _, encoded = key.partition(" ")
    try:
        digest = hashlib.sha256(base64.b64decode(encoded)).digest()
    except ValueError:
        return kind
    return f"{kind} SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _fits(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None


def _candidates(file: str, *names: str) -> list[_Entry]:
    """The entries that may cover one of `names`."""
    try:
        index = _index(Path(file).read_bytes())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InvalidInput(_FIELD, f"{file} cannot be read: {error.strerror}.") from None
    return [entry for name in dict.fromkeys(("", *map(str.lower, names))) for entry in index.get(name, ())]


@lru_cache(maxsize=4)
def _index(content: bytes) -> dict[str, list[_Entry]]:
    """By name, so that a login does not take longer with each other host. Hashes and patterns are under ""."""
    index: dict[str, list[_Entry]] = {}
    for words in map(str.split, content.decode(errors="replace").splitlines()):
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            for name in [""] if re.search(r"[|*?]", words[0]) else set(words[0].lower().split(",")):
                index.setdefault(name, []).append((marker, words[0], f"{words[1]} {words[2]}"))
    return index
