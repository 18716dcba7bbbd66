"""The private keys to offer a server, in order."""

from __future__ import annotations

import copy
import io
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from ..._base.errors import InvalidInput
from ..shell import Login
from . import keys
from .target import SshTarget

Offer = tuple[str, paramiko.PKey]


class Keyring:
    """Opens each key once, as a passphrase is slow by design."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._opened: dict[tuple[bytes, str, str], paramiko.PKey | InvalidInput] = {}

    def offers(self, login: Login, endpoint: SshTarget, *, is_jump: bool) -> Generator[Offer]:
        """Each key with its origin. The agent stays connected until the generator is closed."""
        with ExitStack() as stack:
            seen = set()
            for origin, key in self._candidates(login, endpoint, is_jump, stack):
                identity = key.public_blob.key_blob if key.public_blob else key.asbytes()
                if identity not in seen:
                    seen.add(identity)
                    yield origin, key

    def _candidates(self, login: Login, endpoint: SshTarget, is_jump: bool, stack: ExitStack) -> Iterator[Offer]:
        own = login.credentials.hosts.get(login.name) or login.credentials
        passphrase = own.ssh_key_passphrase or login.credentials.ssh_key_passphrase
        agent = cache(lambda: _agent_keys(endpoint, stack))

        def usable(*paths: str) -> Iterator[Offer]:
            for path in filter(None, paths):
                with suppress(InvalidInput):
                    yield from self._file(str(Path(path).expanduser()), passphrase, endpoint, agent)

        named = login.ssh.private_key_file
        given = self._file(named, passphrase, endpoint, agent) if named else []
        if text := own.ssh_private_key or login.credentials.ssh_private_key:
            key = self._open(text.encode(), passphrase, keys.TEXT_FIELD)
            given += _with_certificates(keys.TEXT_FIELD, key, endpoint.certificate_files)
        yield from usable(login.ssh.proxy_key_file, *endpoint.identity_files) if is_jump else usable(login.own_key_file)
        yield from given
        if given and not is_jump:
            return
        yield from usable(*endpoint.identity_files)
        if not endpoint.identities_only:
            yield from (("the agent", key) for key in agent())
        if not endpoint.identity_files:
            yield from usable(*keys.DEFAULT_FILES)

    def _file(
        self, path: str, passphrase: str, endpoint: SshTarget, agent: Callable[[], Sequence[paramiko.AgentKey]]
    ) -> list[Offer]:
        data = keys.read_key_file(path)
        try:
            key = self._open(data, passphrase, keys.FILE_FIELD)
        except InvalidInput as problem:
            # The agent may hold a key that we cannot open, or that the file names by its public half.
            with suppress(InvalidInput):
                line = data.decode(errors="replace") if b"PRIVATE KEY" not in data else keys.public_key_of(path)
                if held := [each for each in agent() if line.startswith(keys.line_of(each.blob))]:
                    return [(path, held[0])]
            raise problem from None
        return _with_certificates(path, key, (*endpoint.certificate_files, f"{path}-cert.pub"))

    def _open(self, data: bytes, passphrase: str, field: str) -> paramiko.PKey:
        with self._lock:
            if (data, passphrase, field) not in self._opened:
                try:
                    self._opened[data, passphrase, field] = _convert(
                        keys.load_private_key(data, passphrase, field), field
                    )
                except InvalidInput as problem:
                    self._opened[data, passphrase, field] = problem
            opened = self._opened[data, passphrase, field]
        if isinstance(opened, InvalidInput):
            raise opened
        return opened


def _convert(key: Any, field: str) -> paramiko.PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return paramiko.Ed25519Key(file_obj=io.StringIO(keys.openssh_text(key)))
    raise InvalidInput(field, "is not an ed25519, ECDSA or RSA key.")


def _with_certificates(origin: str, key: paramiko.PKey, files: Sequence[str]) -> list[Offer]:
    offers = []
    for file in files:
        with suppress(OSError, ValueError):
            certified = copy.copy(key)
            certified.load_certificate(Path(file).read_text(encoding="utf-8-sig"))
            offers.append((file, certified))
    return [*offers, (origin, key)]


def _agent_keys(endpoint: SshTarget, stack: ExitStack) -> list[paramiko.AgentKey]:
    """A connection of its own for each login, as paramiko's agent client is not thread-safe."""
    agent = keys.open_agent(endpoint.agent)
    if agent is None:
        return []
    stack.callback(agent.close)
    for key in agent.get_keys():
        # paramiko would offer the bare key inside an RSA certificate.
        key.public_blob = getattr(key.inner_key, "public_blob", None)  # type: ignore[attr-defined]
    # A security key asks for a touch even where the server does not want it.
    return sorted(agent.get_keys(), key=lambda key: key.name.startswith("sk-"))
