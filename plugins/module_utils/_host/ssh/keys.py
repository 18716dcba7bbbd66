"""SSH keys as files and text: making ours, and finding the public halves of the user's."""

from __future__ import annotations

import base64
import codecs
import os
import socket
import struct
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._base.errors import InvalidInput, require_library
from ..._base.folders import read_file
from ..._model.credentials import Credentials
from ..._model.sections import Ssh

if TYPE_CHECKING:
    from paramiko import Agent

FILE_FIELD = "ssh.private_key_file"
TEXT_FIELD = "credentials.ssh_private_key"
DEFAULT_FILES = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
MAX_KEY_BYTES = 65536
AGENT_SECONDS = 60

_OPENSSH_HEADER = b"-----BEGIN OPENSSH PRIVATE KEY-----"


class Locked(InvalidInput):
    """A private key that the passphrase, or the lack of one, does not open."""


def ensure_key(path: Path) -> None:
    """Make an ed25519 key unless `path` exists. Of several callers at once, all end up with the same key."""
    if path.exists():
        return
    require_library("cryptography", "cryptography")
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as file:
        file.write(openssh_text(Ed25519PrivateKey.generate()))
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)


def public_keys(ssh: Ssh, credentials: Credentials) -> list[str]:
    """Of the keys that the user gave; if none, of the agent's; if it has none, of the default files."""
    passphrase = credentials.ssh_key_passphrase
    lines = [_named_line(ssh.private_key_file, passphrase)] if ssh.private_key_file else []
    if credentials.ssh_private_key:
        lines.append(_public_half(credentials.ssh_private_key.encode(), passphrase, TEXT_FIELD))
    return list(dict.fromkeys(lines or _agent_lines() or _default_lines(passphrase)))


def keys_in_use(ssh: Ssh, credentials: Credentials) -> list[str]:
    """As far as they can be read. A login may have needed none of them."""
    try:
        return public_keys(ssh, credentials)
    except InvalidInput:
        return []


def keys_to_admit(ssh: Ssh, credentials: Credentials) -> list[str]:
    """Those that get root on a new machine: the ones that the user named, or the only one at hand."""
    keys = public_keys(ssh, credentials)
    if keys[1:] and not (ssh.private_key_file or credentials.ssh_private_key):
        hint = "Name the one that gets root on new machines; for a key in ssh-agent, its .pub file will do."
        raise InvalidInput(FILE_FIELD, f"is not set, and there are {len(keys)} keys to choose from.", hint=hint)
    return keys


def public_key_of(path: Path | str, passphrase: str = "") -> str:
    """The "TYPE BASE64" of a private key file. One in OpenSSH's format, or beside a .pub file, needs no passphrase."""
    try:
        return _public_half(read_key_file(path), passphrase, FILE_FIELD)
    except Locked:
        if not Path(f"{path}.pub").exists():
            raise
        return parse_public_key(read_key_file(f"{path}.pub").decode(errors="replace"), FILE_FIELD)


def parse_public_key(line: str, field: str) -> str:
    """Check one line of an authorized_keys file and return "TYPE BASE64"."""
    require_library("cryptography", "cryptography")
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    hint = "Give the one line of a .pub file, as in 'ssh-ed25519 AAAA...', without options before it."
    if "PRIVATE KEY" in line:
        raise InvalidInput(field, "is a private key.", hint=hint)
    if len(line) > MAX_KEY_BYTES or len(line.strip().splitlines()) != 1:
        raise InvalidInput(field, "is not one public key.", hint=hint)
    try:
        kind, encoded = line.split()[:2]
        base64.b64decode(encoded, validate=True)
        load_ssh_public_key(f"{kind} {encoded}".encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise InvalidInput(field, "is not an SSH public key.", hint=hint) from None
    return f"{kind} {encoded}"


def read_key_file(path: Path | str) -> bytes:
    return read_file(path, FILE_FIELD, MAX_KEY_BYTES).removeprefix(codecs.BOM_UTF8)


def load_private_key(data: bytes, passphrase: str, field: str) -> Any:
    """A key of the cryptography library, from OpenSSH's format or PEM. A passphrase that is not needed is ignored."""
    require_library("cryptography", "cryptography")
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key

    openssh = _OPENSSH_HEADER in data
    load = load_ssh_private_key if openssh else load_pem_private_key
    try:
        locked = _openssh_header(data)[0] != b"none" if openssh else b"ENCRYPTED" in data
        if not locked:
            return load(data, None)
        with suppress(ValueError):
            if passphrase:
                return load(data, passphrase.encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise _no_private_key(field) from None
    problem = "is not opened by the passphrase." if passphrase else "has a passphrase."
    raise Locked(field, problem, hint="Set credentials.ssh_key_passphrase, or add the key to the SSH agent.")


def openssh_text(private_key: Any) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return str(private_key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode())


def open_agent(path: str | None = None) -> Agent | None:
    """By default that of the environment."""
    path = os.environ.get("SSH_AUTH_SOCK") if path is None else path
    if not path:
        return None
    require_library("paramiko", "paramiko")
    import paramiko

    class AgentAt(paramiko.Agent):
        def __init__(self, connection: socket.socket) -> None:
            paramiko.agent.AgentSSH.__init__(self)
            self._connect(connection)  # type: ignore[attr-defined]

    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(AGENT_SECONDS)
        connection.connect(path)
        return AgentAt(connection)
    except (paramiko.SSHException, OSError):
        connection.close()
        return None


def line_of(blob: bytes) -> str:
    """A public key in wire format as "TYPE BASE64"."""
    return f"{_first_string(blob)[0].decode(errors='replace')} {base64.b64encode(blob).decode()}"


def _public_half(data: bytes, passphrase: str, field: str) -> str:
    if _OPENSSH_HEADER in data:
        try:
            return line_of(_openssh_header(data)[1])
        except ValueError:
            raise _no_private_key(field) from None
    public = load_private_key(data, passphrase, field).public_key()
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return str(public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode())


def _openssh_header(data: bytes) -> tuple[bytes, bytes]:
    """The cipher and the public key, which the format keeps in the clear."""
    body = base64.b64decode(data.partition(_OPENSSH_HEADER)[2].partition(b"-----")[0])
    cipher, rest = _first_string(body.removeprefix(b"openssh-key-v1\0"))
    for _derivation_setting in range(2):
        rest = _first_string(rest)[1]
    return cipher, _first_string(rest[4:])[0]


def _first_string(data: bytes) -> tuple[bytes, bytes]:
    end = 4 + struct.unpack(">I", data[:4].ljust(4))[0]
    if end > len(data):
        raise ValueError("cut off")
    return data[4:end], data[end:]


def _no_private_key(field: str) -> InvalidInput:
    return InvalidInput(field, "is not an ed25519, ECDSA or RSA private key.", hint="Give the key, not its .pub file.")


def _named_line(path: str, passphrase: str) -> str:
    """As in OpenSSH, the file may be the public half of a key in the agent."""
    text = read_key_file(path).decode(errors="replace")
    held = [] if "PRIVATE KEY" in text else [line for line in _agent_lines() if text.startswith(line)]
    return held[0] if held else public_key_of(path, passphrase)


def _agent_lines() -> list[str]:
    agent = open_agent()
    if agent is None:
        return []
    with closing(agent):
        lines = [line_of(key.blob) for key in agent.get_keys()]
    return [line for line in lines if "-cert-" not in line.split()[0]]


def _default_lines(passphrase: str) -> list[str]:
    """Only of keys that we can log in with."""
    lines = []
    for path in (Path(name).expanduser() for name in DEFAULT_FILES):
        with suppress(InvalidInput):
            load_private_key(read_key_file(path), passphrase, FILE_FIELD)
            lines.append(public_key_of(path, passphrase))
    return lines
