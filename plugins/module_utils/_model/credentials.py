"""Secrets, which never stand in a declaration. Each comes from the `credentials` option or the environment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from .._errors import InvalidInput
from .fields import Document, Kind, MapOf, Section, Text, check_size, is_empty, nearest, setting
from .values import Kubeconfig, LocalPath

_SPACE = "A colon needs a space after it."


class _Secret(Kind):
    def parse(self, value: Any, path: str) -> str:
        if not isinstance(value, str):
            raise InvalidInput(path, "must be text.", hint="Put it in quotes: YAML changes what looks like a number.")
        # A file or a vault ends in a newline, which only a private key has a use for.
        text = Text().parse(value, path)
        return text if "PRIVATE KEY" in text else text.rstrip("\r\n")

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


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
        MapOf(Section(HostCredentials)), "Those of one host, by its name.", {}
    )
    join_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the cluster to join; path or content.", "")
    kubevirt_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the hosting cluster.", "")
    metal_hmac_key: str = setting(_Secret(), "An HMAC key of metal-api.", "")
    metal_token: str = setting(_Secret(), "A bearer token of metal-api.", "")
    registry_passwords: Mapping[str, str] = setting(MapOf(_Secret()), "Passwords by registry host.", {})
    proxy_login: str = setting(_Secret(), "user:password for the HTTP proxy.", "")
    backend: Mapping[str, Any] = setting(Document(), "For a backend from another collection.", {})

    def secrets(self) -> Iterator[str]:
        yield from (self.metal_hmac_key, self.metal_token, self.proxy_login, *self.registry_passwords.values())
        proxy_password = self.proxy_login.partition(":")[2]
        yield from (proxy_password, quote(proxy_password, safe=""))
        yield from (value for value in self.backend.values() if isinstance(value, str))
        for host in (self, *self.hosts.values()):
            yield from (host.ssh_password, host.sudo_password, host.ssh_private_key, host.ssh_key_passphrase)


def parse_credentials(given: Any, environment: Mapping[str, str]) -> Credentials:
    section = Section(Credentials)
    if not is_empty(given) and not isinstance(given, Mapping):
        raise InvalidInput("credentials", "must be a mapping.")
    values = {} if is_empty(given) else dict(given)
    for name, facts in section.settings.items():
        variable = f"MACHINIST_{name.upper()}"
        text = environment.get(variable)
        if text and text.strip() and is_empty(values.get(name)):
            try:
                values[name] = json.loads(text) if facts["default"] == {} else text
            except (ValueError, RecursionError):
                raise InvalidInput(variable, "is not JSON.") from None
        if facts["default"] == {}:
            _require_mapping(values.get(name), name)
    _require_known_keys(values, section, "credentials")
    for host, passwords in (values.get("hosts") or {}).items():
        name = host if re.fullmatch(r"[\w.-]+", str(host)) else "*"
        _require_mapping(passwords, f"hosts.{name}")
        _require_known_keys(passwords or {}, Section(HostCredentials), f"credentials.hosts.{name}")
    for registry, password in (values.get("registry_passwords") or {}).items():
        if password is None and not re.fullmatch(r"[\w.-]+(:[0-9]+)?", str(registry)):
            raise InvalidInput("credentials.registry_passwords", "has a key without a value.", hint=_SPACE)
    check_size(values, "credentials")
    return section.parse(values, "credentials")


def _require_known_keys(values: Mapping[Any, Any], section: Section[Any], path: str) -> None:
    """In {ssh_password:SECRET}, YAML takes it all for the key; so an unknown one is not quoted."""
    for key in values.keys() - section.settings.keys():
        word, colon, _ = str(key).partition(":")
        hint = nearest(word, section.settings) + f" {_SPACE}" * bool(colon)
        raise InvalidInput(path, "has a key that is not known.", hint=hint)


def _require_mapping(value: Any, name: str) -> None:
    """Unlike other checks it does not quote what it found, which is probably a password."""
    if not is_empty(value) and not isinstance(value, Mapping):
        raise InvalidInput(f"credentials.{name}", "must be a mapping.")
