"""Where a login leads once our settings and the user's OpenSSH configuration are put together."""

from __future__ import annotations

import getpass
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ..._base.errors import InvalidInput
from ..._model.sections import Ssh
from ..shell import Login

MAX_JUMPS = 8
CONFIG_SECONDS = 60
SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")
BOTH_DEFAULTS = "(yours and the system's)"  # As a config_file: what ssh reads without -F.

_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<address>[^]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")
_BUILT_IN_IDENTITIES = {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519", "~/.ssh/id_ed25519_sk"}
_CONCERNS_US = re.compile(
    rb"(?im)^[ \t]*(Proxy(Jump|Command)|HostName|User|Port|Identit\w+|CertificateFile"
    rb"|\w*KnownHosts\w+|\w*HostKey(Alias|Checking))\b"
)
_NOBODY = "machinist-no-user"


@dataclass(frozen=True, kw_only=True)
class SshTarget:
    """One SSH server. `alias` is what the user calls it, `host` what the configuration makes of that."""

    alias: str
    host: str
    port: int
    user: str
    known_hosts_files: tuple[str, ...]
    global_known_hosts_files: tuple[str, ...] = ("/etc/ssh/ssh_known_hosts",)
    host_key_alias: str = ""
    config_file: str = ""
    identity_files: tuple[str, ...] = ()
    certificate_files: tuple[str, ...] = ()
    identities_only: bool = False
    agent: str | None = None  # Its socket; None for that of the environment.
    accept_new: bool = False
    known_hosts_command: str = ""
    proxy_command: str = ""
    jump: SshTarget | None = None

    def expand(self, text: str, **more: str) -> str:
        """Fill in the % tokens of ssh_config."""
        values = {"h": self.host, "n": self.alias, "p": str(self.port), "r": self.user, "u": _local_user(), "%": "%"}
        values |= {"d": str(Path.home()), "i": str(os.getuid()), "k": self.host_key_alias or self.alias, **more}
        return re.sub("%(.)", lambda token: values.get(token[1], token[0]), text)


def resolve(login: Login) -> SshTarget:
    route, ssh = login.route, login.ssh
    if route.direct:
        endpoint = _plain(ssh, route.host, route.port, ssh.user or login.default_user)
    else:
        port = route.port if route.port != 22 else ssh.port
        user = ssh.user
        if not user and login.default_user and not (login.given and _names_user(ssh, route.host)):
            user = login.default_user
        endpoint = _configured(ssh, route.host, port, user, ssh.proxy_jump, depth=0)
    if route.open_socket or route.proxy_command:
        return replace(endpoint, proxy_command=route.proxy_command, jump=None)
    return endpoint


def _plain(ssh: Ssh, host: str, port: int | None, user: str) -> SshTarget:
    known_hosts = ssh.known_hosts_file or str(Path.home() / ".ssh/known_hosts")
    return SshTarget(
        alias=host,
        host=host,
        port=port or 22,
        user=user or _local_user(),
        known_hosts_files=(known_hosts,),
        accept_new=ssh.host_key_checking == "accept_new",
    )


def _configured(ssh: Ssh, alias: str, port: int | None, user: str, jumps: str, *, depth: int) -> SshTarget:
    if depth > MAX_JUMPS:
        raise InvalidInput(
            "ssh.proxy_jump", f"leads over more than {MAX_JUMPS} jump hosts, or in a circle, at {alias}."
        )
    endpoint = _plain(ssh, alias, port, user)
    if config_file := _config_file(ssh):
        found = _ask_openssh(config_file, alias, port, user)
        endpoint = _with_settings(replace(endpoint, config_file=config_file), found)
        if not ssh.host_key_checking:
            endpoint = replace(endpoint, accept_new=found["stricthostkeychecking"][0] in ("false", "accept-new"))
        if ssh.known_hosts_file:
            endpoint = replace(endpoint, known_hosts_files=(ssh.known_hosts_file,))
        jumps = jumps or endpoint.expand(found.get("proxyjump", [""])[0])
    if jumps in ("", "none"):
        return endpoint
    earlier, _, last = jumps.rpartition(",")
    hop = _HOP.fullmatch(last)
    if hop is None or int(hop["port"] or 0) > 65535:
        raise InvalidInput("ssh.proxy_jump", f"{last!r} is not [user@]host[:port].")
    name, hop_port = hop["address"] or hop["name"], int(hop["port"] or 0)
    jump = _configured(ssh, name, hop_port, hop["user"] or "", earlier, depth=depth + 1)
    return replace(endpoint, proxy_command="", jump=jump)


def _with_settings(endpoint: SshTarget, found: dict[str, list[str]]) -> SshTarget:
    first = {name: values[0] for name, values in found.items()}
    endpoint = replace(
        endpoint,
        host=first["hostname"],
        port=int(first["port"]),
        user=first["user"],
        host_key_alias=first.get("hostkeyalias", ""),
        identities_only=first.get("identitiesonly") == "yes",
        proxy_command=first.get("proxycommand", ""),
        known_hosts_command=first.get("knownhostscommand", ""),
    )

    def paths(names: list[str]) -> tuple[str, ...]:
        expanded = (os.path.expandvars(endpoint.expand(name)) for name in names if name not in ("", "none"))
        return tuple(os.path.expanduser(name) for name in expanded)  # noqa: PTH111 (never raises)

    identities, agent = found.get("identityfile", []), first.get("identityagent", "SSH_AUTH_SOCK")
    return replace(
        endpoint,
        agent=None if agent == "SSH_AUTH_SOCK" else "".join(paths([agent])),
        certificate_files=paths(found.get("certificatefile", [])),
        identity_files=() if set(identities) >= _BUILT_IN_IDENTITIES else paths(identities),
        known_hosts_files=paths(re.split(" (?=[/~%])", first.get("userknownhostsfile", ""))) or (os.devnull,),
        global_known_hosts_files=paths(re.split(" (?=/)", first.get("globalknownhostsfile", ""))),
    )


def _config_file(ssh: Ssh) -> str:
    if ssh.config_file == os.devnull:
        return ""
    default = Path.home() / ".ssh/config"
    if ssh.config_file and not os.access(ssh.config_file, os.R_OK):
        raise InvalidInput("ssh.config_file", f"{ssh.config_file} cannot be read.")
    if not ssh.config_file and _system_has_a_say(SYSTEM_CONFIG):
        return BOTH_DEFAULTS
    return ssh.config_file or (str(default) if os.access(default, os.R_OK) else "")


@cache
def _system_has_a_say(main: Path) -> bool:
    """Few do, and without any configuration thousands of hosts need no `ssh -G` each."""
    files = [main, *main.with_name("ssh_config.d").glob("*.conf")]
    # systemd's own file is about its local sockets.
    readable = (file for file in files if "systemd-ssh-proxy" not in file.name and os.access(file, os.R_OK))
    return any(_CONCERNS_US.search(file.read_bytes()) for file in readable)


def _names_user(ssh: Ssh, alias: str) -> bool:
    """OpenSSH reports the local user where none is set, so ask with a copy that ends in a default of ours."""
    config_file = _config_file(ssh)
    return bool(config_file) and _ask_openssh(config_file, alias, None, "", f"User {_NOBODY}")["user"] != [_NOBODY]


def _ask_openssh(config_file: str, alias: str, port: int | None, user: str, last: str = "") -> dict[str, list[str]]:
    if config_file == BOTH_DEFAULTS or last:
        both = f'Include "{Path.home()}/.ssh/config"\nInclude "{SYSTEM_CONFIG}"'.encode()
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(both if config_file == BOTH_DEFAULTS else Path(config_file).read_bytes())
            copy.write(f"\nHost *\n{last}\n".encode())
            copy.flush()
            return _ask_openssh(copy.name, alias, port, user)
    command = ["ssh", "-G", "-T", "-F", config_file]
    command += [*(["-p", str(port)] if port else []), *(["-l", user] if user else []), "--", alias]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=CONFIG_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InvalidInput(
            "ssh.config_file",
            f"{config_file} is read with `ssh -G`, which failed: {error}.",
            hint="Install the OpenSSH client.",
        ) from error
    if done.returncode:
        raise InvalidInput("ssh.config_file", f"OpenSSH rejects it for {alias}: {done.stderr.strip()}")
    found: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        found.setdefault(name, []).append(value)
    return found


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "root"
