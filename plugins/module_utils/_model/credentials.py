"""Secrets, which never stand in a declaration. Each comes from the `credentials` option or the environment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from .._base.errors import InvalidInput
from .fields import Document, Kind, MapOf, Section, Text, check_size, is_empty, nearest, setting
from .values import Kubeconfig, LocalPath

T = TypeVar("T")

_SPACE = "A colon needs a space after it."


class _Secret(Kind):
    def __init__(self, *, whole: bool = False) -> None:
        self._whole = whole

    def parse(self, value: Any, path: str) -> str:
        if not isinstance(value, str):
            raise InvalidInput(path, "must be text.", hint="Put it in quotes: YAML changes what looks like a number.")
        # A file or a vault ends in a newline, which only a private key has a use for.
        text = Text().parse(value, path)
        return text if self._whole or "PRIVATE KEY" in text else text.rstrip("\r\n")

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


# In {ssh_password:SECRET}, YAML takes it all for the key. So no message of these kinds quotes a key or a value.
class _QuietSection(Section[T]):
    def parse(self, value: Any, path: str) -> T:
        for key in _mapping(value, path).keys() - self.settings.keys():
            word, colon, _ = str(key).partition(":")
            hint = nearest(word, self.settings) + f" {_SPACE}" * bool(colon)
            raise InvalidInput(path, "has a key that is not known.", hint=hint)
        return super().parse(_mapping(value, path), path)


class _QuietMap(MapOf):
    def parse(self, value: Any, path: str) -> dict[str, Any]:
        parsed = {}
        for index, (key, item) in enumerate(_mapping(value, path).items()):
            if item is None and ":" in str(key):
                raise InvalidInput(f"{path}[{index}]", "is a key without a value.", hint=_SPACE)
            parsed[str(key)] = self.value.parse(item, f"{path}[{index}]")
        return parsed


class _QuietDocument(Document):
    def parse(self, value: Any, path: str) -> Any:
        return super().parse(_mapping(value, path), path)


def _mapping(value: Any, path: str) -> Mapping[Any, Any]:
    if is_empty(value):
        return {}
    if not isinstance(value, Mapping):
        raise InvalidInput(path, "must be a mapping.")
    return value


@dataclass(frozen=True, kw_only=True, repr=False)
class HostCredentials:
    ssh_password: str = setting(_Secret(), "The login password.", "")
    sudo_password: str = setting(_Secret(), "The password for sudo.", "")
    ssh_private_key: str = setting(_Secret(), "The text of a private key.", "")
    ssh_key_passphrase: str = setting(_Secret(), "The passphrase of the private key.", "")


@dataclass(frozen=True, kw_only=True, repr=False)
class Credentials(HostCredentials):
    """The environment variable of each is its name in capitals after MACHINIST_; mappings are JSON there."""

    ssh_known_hosts_file: str = setting(LocalPath(), "Host keys, where the declaration names no such file.", "")
    hosts: Mapping[str, HostCredentials] = setting(
        _QuietMap(_QuietSection(HostCredentials)), "Those of one host, by its name.", {}
    )
    join_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the cluster to join; path or content.", "")
    kubevirt_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the hosting cluster.", "")
    metal_hmac_key: str = setting(_Secret(), "An HMAC key of metal-api.", "")
    metal_token: str = setting(_Secret(), "A bearer token of metal-api.", "")
    registry_passwords: Mapping[str, str] = setting(_QuietMap(_Secret()), "Passwords by registry host.", {})
    secrets: Mapping[str, str] = setting(
        _QuietMap(_Secret(whole=True)), "The contents of files and charts' values, by name.", {}
    )
    proxy_login: str = setting(_Secret(), "user:password for the HTTP proxy.", "")
    backup_passphrase: str = setting(_Secret(), "For archives, unless backup.recipients are given.", "")
    backup_identity: str = setting(_Secret(), "The secret key of one of backup.recipients, to open an archive.", "")
    backend: Mapping[str, Any] = setting(_QuietDocument(), "For a backend from another collection.", {})

    def hidden(self) -> Iterator[str]:
        yield from (text.strip() for text in self.secrets.values())
        yield from (self.metal_hmac_key, self.metal_token, self.proxy_login, *self.registry_passwords.values())
        yield from (self.backup_passphrase, *re.findall(r"(?i)AGE-SECRET-KEY-\S+", self.backup_identity))
        proxy_password = self.proxy_login.partition(":")[2]
        yield from (proxy_password, quote(proxy_password, safe=""))
        yield from (value for value in self.backend.values() if isinstance(value, str))
        for host in (self, *self.hosts.values()):
            yield from (host.ssh_password, host.sudo_password, host.ssh_private_key, host.ssh_key_passphrase)


def parse_credentials(given: Any, environment: Mapping[str, str]) -> Credentials:
    section = _QuietSection(Credentials)
    values = dict(_mapping(given, "credentials"))
    for name, facts in section.settings.items():
        variable = f"MACHINIST_{name.upper()}"
        text = environment.get(variable)
        if text and text.strip() and is_empty(values.get(name)):
            try:
                values[name] = json.loads(text) if facts["default"] == {} else text
            except (ValueError, RecursionError):
                raise InvalidInput(variable, "is not JSON.") from None
    check_size(values, "credentials")
    return section.parse(values, "credentials")
