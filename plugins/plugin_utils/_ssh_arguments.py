"""What the OpenSSH arguments of an inventory host say about logging in, as a declaration's `ssh` section."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from ..module_utils._base.errors import InvalidInput

_FLAGS_WITH_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
_FLAGS = {"F": "configfile", "i": "identityfile", "J": "proxyjump", "l": "user", "p": "port", "W": "forward"}
_KEYS = {
    "configfile": "config_file",
    "identityfile": "private_key_file",
    "port": "port",
    "proxyjump": "proxy_jump",
    "proxykey": "proxy_key_file",
    "user": "user",
    "userknownhostsfile": "known_hosts_file",
}
_HINT = "Use ProxyJump, or move it to ~/.ssh/config or the file that ssh.config_file names."


def ssh_settings(arguments: str, field: str) -> dict[str, str]:
    """As for OpenSSH, the first value of an option wins. Options that do not change the way in are passed over."""
    options = _options(arguments, field)
    if options.get("proxycommand", "none") != "none":
        options = _jump_of(options["proxycommand"], field) | options
    settings = {key: options[name].strip('"') for name, key in _KEYS.items() if options.get(name, "none") != "none"}
    if checking := options.get("stricthostkeychecking", "").lower():
        settings["host_key_checking"] = "accept_new" if checking in ("no", "off", "false", "accept-new") else "strict"
    return settings


def _jump_of(command: str, field: str) -> dict[str, str]:
    """`ssh -W %h:%p bastion` is the older spelling of a jump host."""
    program, _, arguments = command.strip('"').partition(" ")
    options = _options(arguments, field)
    plain = not options.keys() & {"proxycommand", "proxyjump"} and options.get("configfile", os.devnull) == os.devnull
    forwards = options.get("forward") in ("%h:%p", "[%h]:%p")
    if not (PurePath(program).name == "ssh" and forwards and plain and "destination" in options):
        raise InvalidInput(field, "has a ProxyCommand that is more than `ssh -W %h:%p HOST`.", hint=_HINT)
    user, _, host = options["destination"].rpartition("@")
    user, port = options.get("user", user), options.get("port")
    jump = f"{user}@" * bool(user) + host + f":{port}" * bool(port)
    return {"proxyjump": jump, "proxykey": options.get("identityfile", "none")}


def _options(arguments: str, field: str) -> dict[str, str]:
    try:
        words = shlex.split(arguments)
    except ValueError as error:
        raise InvalidInput(field, f"cannot be split into words: {error}.") from None
    return dict(reversed(list(_pairs(iter(words)))))


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        if not word.startswith("-"):
            yield "destination", word
        elif match := re.fullmatch(f"-[^{_FLAGS_WITH_VALUE}]*([{_FLAGS_WITH_VALUE}])(.*)", word, re.DOTALL):
            flag, value = match[1], match[2] or next(words, "")
            if flag == "o" and (option := re.fullmatch(r"\s*(\w+)[\s=]+(.*)", value, re.DOTALL)):
                yield option[1].lower(), option[2]
            elif flag in _FLAGS:
                yield _FLAGS[flag], value
