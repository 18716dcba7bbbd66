"""The same logins for OpenSSH's client, which Ansible and kubectl use. A pinned key needs OpenSSH 8.5 or later."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from pathlib import Path
from typing import Any

from ..shell import Login
from .host_keys import Pinned, lists_pinned_key, rule_for
from .keys import parse_public_key
from .target import BOTH_DEFAULTS, SshTarget, resolve

TUNNEL_IDLE_SECONDS = 600

_EXEC_API = "client.authentication.k8s.io/v1"
_PINNED_ALIAS = "machinist-pinned"
# $1 names the tunnel; the rest is for ssh. Of callers that start at once, one gets the port and the others find its
# control socket. The credential expires before an idle tunnel ends, so that a long-lived client comes back here.
_TUNNEL = """\
status=$(cat "$MACHINIST_CREDENTIAL_FILE") || exit 1
folder=${XDG_RUNTIME_DIR:-/tmp}/machinist-$(id -u)
mkdir -m 700 "$folder" 2>/dev/null
[ -O "$folder" ] && [ ! -L "$folder" ] || { echo "$folder is not a folder of yours." >&2; exit 1; }
control=$folder/$1
shift
tries=0
until ssh -S "$control" -O check "$@" 2>/dev/null; do
  [ $tries -lt 3 ] || { echo "The SSH tunnel to the Kubernetes API did not open: $problem" >&2; exit 1; }
  tries=$((tries + 1))
  problem=$(ssh -S "$control" "$@" true 2>&1 >/dev/null </dev/null) ||
    case $problem in *"verification failed"* | *denied* | *"timed out"*) tries=3 ;; *) sleep 1 ;; esac
done
end=$(($(date +%s) + 60))
end=$(date -u -d "@$end" +%FT%TZ 2>/dev/null || date -u -r "$end" +%FT%TZ)
printf '{"apiVersion": "API", "kind": "ExecCredential", "status": {"expirationTimestamp": "%s", %s}\\n' \\
  "$end" "${status#?}"
""".replace('"API"', json.dumps(_EXEC_API))


def destination(login: Login) -> tuple[str, str, int]:
    """User, host and port. The host is the name as the user wrote it, so that their SSH configuration applies."""
    endpoint = resolve(login)
    return endpoint.user, endpoint.alias, endpoint.port


def arguments(login: Login) -> list[str]:
    """Options that reach `destination`. Passwords and a key given as text cannot be passed on."""
    return _machine_options(login, resolve(login), [])


def unreachable(reason: str) -> list[str]:
    """Options with which every login fails at once and says why, whoever has the machine's old address."""
    command = shlex.join(["sh", "-c", 'printf "%s\\n" "$0" >&2', " ".join(reason.split())])
    return ["-F", os.devnull, *_options(ControlPath="none", ProxyCommand=command.replace("%", "%%"))]


def tunnel_credential(certificate_pem: str, key_pem: str) -> str:
    return json.dumps({"clientCertificateData": certificate_pem, "clientKeyData": key_pem})


def tunnel_user(
    login: Login, local_port: int, credential_file: Path, *, remote_port: int, from_jump: bool = False
) -> dict[str, Any]:
    """A kubeconfig's `user` for the server https://127.0.0.1:local_port, which opens the tunnel when it is needed.

    The key is in a file of its own, as `kubectl config view` masks nothing under `exec`.
    """
    endpoint = resolve(login)
    unattended = _options(BatchMode="yes", ConnectTimeout=60, ServerAliveInterval=15, ServerAliveCountMax=6)
    if from_jump and endpoint.jump:
        way = [
            *_jump_options(login, endpoint.jump, unattended),
            "-L",
            f"127.0.0.1:{local_port}:[{endpoint.host}]:{remote_port}",
        ]
        endpoint = endpoint.jump
    else:
        way = [*_machine_options(login, endpoint, unattended), "-L", f"127.0.0.1:{local_port}:127.0.0.1:{remote_port}"]
    words = [
        *_options(ControlMaster="auto", ControlPersist=TUNNEL_IDLE_SECONDS, ExitOnForwardFailure="yes"),
        *_options(RemoteCommand="none", RequestTTY="no"),
        *way,
        *_destination_words(endpoint),
    ]
    name = hashlib.sha256(json.dumps(words).encode()).hexdigest()[:12]
    return {
        "exec": {
            "apiVersion": _EXEC_API,
            "command": "sh",
            "args": ["-c", _TUNNEL, "machinist-tunnel", name, *words],
            "env": [{"name": "MACHINIST_CREDENTIAL_FILE", "value": str(credential_file)}],
            "interactiveMode": "Never",
        }
    }


def _machine_options(login: Login, endpoint: SshTarget, common: list[str]) -> list[str]:
    rule = None if lists_pinned_key(login, endpoint) else rule_for(login, endpoint)
    words = _pinned(login, rule.key) if isinstance(rule, Pinned) else _known_hosts(endpoint)
    if login.own_key_file:
        words += _options(IdentityFile=_path(login.own_key_file))
    return words + _way_to(login, endpoint, common)


def _way_to(login: Login, endpoint: SshTarget, common: list[str]) -> list[str]:
    words = [*["-F", endpoint.config_file or os.devnull] * (endpoint.config_file != BOTH_DEFAULTS), *common]
    if login.ssh.private_key_file:
        words += _options(IdentityFile=_path(login.ssh.private_key_file))
    if jump := endpoint.jump:
        # Not ProxyJump, which would keep our key and known_hosts settings from the jump host.
        command = ["ssh", *_jump_options(login, jump, common), "-W", f"[{endpoint.host}]:{endpoint.port}"]
        return words + _options(ProxyCommand=shlex.join(command + _destination_words(jump)).replace("%", "%%"))
    return words + (_options(ProxyCommand=endpoint.proxy_command) if endpoint.proxy_command else [])


def _jump_options(login: Login, jump: SshTarget, common: list[str]) -> list[str]:
    key = _options(IdentityFile=_path(login.ssh.proxy_key_file)) if login.ssh.proxy_key_file else []
    return [*_known_hosts(jump), *key, *_way_to(login, jump, common), *_options(PreferredAuthentications="publickey")]


def _pinned(login: Login, key: str) -> list[str]:
    words = _options(GlobalKnownHostsFile=os.devnull, LogLevel="ERROR", CheckHostIP="no")
    if not key:
        login.pin_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        words += _options(UserKnownHostsFile=_path(str(login.pin_file)), HostKeyAlias=login.pin_alias or login.name)
        return words + _options(StrictHostKeyChecking="accept-new", HashKnownHosts="no", UpdateHostKeys="no")
    key = parse_public_key(key, "The recorded host key")
    command = f"/bin/echo {_PINNED_ALIAS} {key}"
    words += _options(HostKeyAlgorithms=key.split()[0].replace("ssh-rsa", "rsa-sha2-512,rsa-sha2-256"))
    return words + _options(
        StrictHostKeyChecking="yes",
        UserKnownHostsFile=os.devnull,
        HostKeyAlias=_PINNED_ALIAS,
        KnownHostsCommand=command,
    )


def _known_hosts(endpoint: SshTarget) -> list[str]:
    return _options(
        StrictHostKeyChecking="accept-new" if endpoint.accept_new else "yes",
        UserKnownHostsFile=" ".join(map(_path, endpoint.known_hosts_files)),
    )


def _destination_words(endpoint: SshTarget) -> list[str]:
    return ["-l", endpoint.user, "-p", str(endpoint.port), "--", endpoint.alias]


def _options(**settings: str | int) -> list[str]:
    return [word for name, value in settings.items() for word in ("-o", f"{name}={value}")]


def _path(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
