"""Which host keys we accept from a server."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import hmac
import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..._base.errors import InvalidInput, Refused
from ..shell import Login
from .host_certificates import flaw_of
from .target import CONFIG_SECONDS, SshTarget

_FIELD = "ssh.known_hosts_file"
_Entry = tuple[str, str, str]  # marker, names, key


@dataclass(frozen=True)
class Pinned:
    """Only `key`, or any key if there is none yet."""

    name: str
    key: str
    authorities = ()

    def expected(self) -> list[str]:
        return [self.key] if self.key else []

    def check(self, key: str, certificate: bytes = b"") -> None:
        if self.key and key != self.key:
            raise Refused(
                f"{self.name} shows the host key {fingerprint(key)}, not {fingerprint(self.key)} as at first contact.",
                hint="Another machine may have its address, or it was installed anew.",
            )


class KnownHosts:
    """The keys and authorities that the known_hosts files, and KnownHostsCommand, list for one server."""

    def __init__(self, endpoint: SshTarget) -> None:
        self._endpoint = endpoint
        self._file = Path(endpoint.known_hosts_files[0])
        self._name = _name_of(endpoint)
        self._read()

    def expected(self) -> list[str]:
        return list(self._listed or self._without_port)

    def lists_host(self) -> bool:
        return bool(self._listed or self._revoked)

    def check(self, key: str, certificate: bytes = b"") -> None:
        self._ask_command("HOSTNAME", key)
        if key in self._revoked:
            raise Refused(f"The host key {fingerprint(key)} of {self._name} is marked as revoked in known_hosts.")
        if key in self.expected():
            return
        flaw, endpoint = "", self._endpoint
        if certificate:
            trusted = [authority for authority in self.authorities if authority not in self._revoked]
            if not (flaw := flaw_of(certificate, endpoint.host_key_alias or endpoint.host.lower(), trusted)):
                return
        if self._listed:
            file = next(iter(self._listed.values()))
            raise Refused(
                f"{self._name} shows the host key {fingerprint(key)}, which is not the one in {file}.",
                hint=f"If it was installed anew: {shlex.join(['ssh-keygen', '-R', self._name, '-f', file])}",
            )
        if not self._endpoint.accept_new:
            notes = f" Its certificate {flaw}." * bool(flaw)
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
        self.authorities: list[str] = []
        for file in (*self._endpoint.known_hosts_files, *self._endpoint.global_known_hosts_files):
            self._take(_content_of(file), file)
        self._ask_command("ORDER", "NONE NONE")

    def _take(self, content: bytes, origin: str) -> None:
        host = self._endpoint.host.lower()
        for marker, names, key in _candidates(content, "", self._name.lower(), host):
            exact = matches(names, self._name)
            if not (exact or (self._name.startswith("[") and matches(names, host))):
                continue
            if marker == "@revoked":
                self._revoked.append(key)
            elif marker == "@cert-authority":
                self.authorities.append(key)
            elif not marker and exact:
                self._listed[key] = origin
            elif not marker:
                self._without_port.append(key)

    def _ask_command(self, reason: str, key: str) -> None:
        if self._endpoint.known_hosts_command in ("", "none"):
            return
        kind, _, encoded = key.partition(" ")
        digest = "NONE" if reason == "ORDER" else fingerprint(key).split()[-1]
        tokens = {"H": self._name, "I": reason, "t": kind, "K": encoded, "f": digest}
        try:
            words = [self._endpoint.expand(word, **tokens) for word in shlex.split(self._endpoint.known_hosts_command)]
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, timeout=CONFIG_SECONDS, check=True
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            problem = f"its KnownHostsCommand failed for {self._name} ({type(error).__name__})."
            raise InvalidInput("ssh.config_file", problem, hint="Try `ssh -v` with that host.") from None
        self._take(done.stdout, "what KnownHostsCommand prints")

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


def _name_of(endpoint: SshTarget) -> str:
    host = endpoint.host.lower()
    return endpoint.host_key_alias or (host if endpoint.port == 22 else f"[{host}]:{endpoint.port}")


def lists_pinned_key(login: Login, endpoint: SshTarget) -> bool:
    """A quick yes for the usual given host: a hashed file must otherwise be searched whole for each."""
    files = endpoint.known_hosts_files if login.given and login.host_key else ()
    entries = (entry for file in files for entry in _candidates(_content_of(file), login.host_key))
    return any(not marker and matches(names, _name_of(endpoint)) for marker, names, _ in entries)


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


def _content_of(file: str) -> bytes:
    try:
        facts = Path(file).stat()
        return _read_once(file, (facts.st_ino, facts.st_ctime_ns, facts.st_size))
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InvalidInput(_FIELD, f"{file} cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=4)
def _read_once(file: str, _identity: tuple[int, ...]) -> bytes:
    return Path(file).read_bytes()


def _candidates(content: bytes, *names: str) -> list[_Entry]:
    index = _index(content)
    return [entry for name in dict.fromkeys(names) for entry in index.get(name, ())]


@lru_cache(maxsize=8)
def _index(content: bytes) -> dict[str, list[_Entry]]:
    """By name and by key, so that a login takes no longer with each other host. Hashes and patterns are under ""."""
    index: dict[str, list[_Entry]] = {}
    for words in map(str.split, content.decode(errors="replace").splitlines()):
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            key, names = (
                f"{words[1]} {words[2]}",
                {""} if re.search(r"[|*?]", words[0]) else words[0].lower().split(","),
            )
            for name in {key, *names}:
                index.setdefault(name, []).append((marker, words[0], key))
    return index
