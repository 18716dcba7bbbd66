"""One SSH connection: key exchange, login and channels."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable

import paramiko
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, cMSG_CHANNEL_REQUEST, cMSG_GLOBAL_REQUEST

from ..._base.errors import Denied, MachinistError, Unreachable
from .host_keys import KnownHosts, Pinned
from .keys import line_of
from .wire import DEAD_SECONDS, Wire

LOST = (paramiko.SSHException, OSError, EOFError)

# The least work for both ends, where both have it.
_CIPHERS = ("aes128-gcm@openssh.com", "aes128-ctr")

_log = logging.getLogger("machinist.paramiko")
_log.addHandler(logging.NullHandler())
_log.propagate = False
_log.setLevel(logging.CRITICAL)


class Connection:
    """Has exchanged keys with a server that `rule` accepts. It costs one thread."""

    def __init__(self, label: str, wire: Wire, rule: Pinned | KnownHosts) -> None:
        self.label = label
        self._wire = wire
        self._transport = transport = paramiko.Transport(wire)  # type: ignore[arg-type]
        transport.set_log_channel(_log.name)
        # The wire ends a silent connection sooner, and says why.
        transport.banner_timeout = transport.handshake_timeout = 2 * DEAD_SECONDS
        transport.auth_timeout = transport.clear_to_send_timeout = 2 * DEAD_SECONDS
        options = transport.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: (*_CIPHERS, name).index(name))
        expected = {key.partition(" ")[0] for key in rule.expected()}
        options.key_types = sorted(
            options.key_types, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in expected
        )
        if rule.authorities:
            options.key_types = [*(f"{name}-cert-v01@openssh.com" for name in options.key_types), *options.key_types]
        try:
            transport.start_client(timeout=2 * DEAD_SECONDS)
            shown = transport.get_remote_server_key()
            self.host_key = line_of(shown.asbytes())
            rule.check(self.host_key, shown.public_blob.key_blob if shown.public_blob else b"")
        except paramiko.ssh_exception.IncompatiblePeer as error:
            self.close()
            raise MachinistError(f"{label} has no SSH algorithms in common with us: {error}.") from error
        except LOST as error:
            self.close()
            raise self.lost("it closed the connection or does not speak SSH") from error
        except BaseException:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._transport.is_active()

    def offer(self, user: str, secret: paramiko.PKey | str) -> bool:
        """Try a key or a password, and say whether we are logged in now."""
        try:
            if isinstance(secret, str):
                self._transport.auth_password(user, secret)
            else:
                self._transport.auth_publickey(user, secret)
        except LOST as error:
            # With this text, pam_nologin turns away even the right key.
            if b"booting up" in (self._transport.get_banner() or b""):
                raise self.lost("it is still booting") from error
            if "cannot be used for signing" in str(error):
                return False  # The agent declined, which has ended the connection.
            if not self.alive or not isinstance(error, paramiko.AuthenticationException):
                raise self.lost("it closed the connection during the login") from error
        if self._transport.is_authenticated():
            self._wire.ping = self._ping
        return self._transport.is_authenticated()

    def start(self, command: str, timeout: float) -> paramiko.Channel:
        """Unlike paramiko's exec_command, which has no deadline, this does not wait. A refusal closes the channel."""
        try:
            channel = self._transport.open_session(timeout=timeout)
            request = paramiko.Message()
            request.add_byte(cMSG_CHANNEL_REQUEST)
            request.add_int(channel.remote_chanid)
            request.add("exec", True, command)
            self._transport._send_user_message(request)  # type: ignore[attr-defined]
        except LOST as error:
            raise self.lost(f"it opened no session ({str(error) or 'connection lost'})") from error
        return channel

    def tunnel(self, host: str, port: int, timeout: float) -> paramiko.Channel:
        try:
            return self._transport.open_channel("direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=timeout)
        except LOST as error:
            if isinstance(error, paramiko.ChannelException) and error.code == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise Denied(
                    f"The SSH server of {self.label} forbids forwarding to {host}:{port}.",
                    hint="See AllowTcpForwarding, DisableForwarding and PermitOpen in its sshd_config, and the "
                    "options of the key in authorized_keys.",
                ) from error
            if not self.alive:
                raise self.lost() from error
            raise Unreachable(f"{self.label} cannot connect to {host}:{port}.") from error

    def lost(self, otherwise: str = "the connection was lost") -> Unreachable:
        return Unreachable(f"No SSH to {self.label}: {self._wire.problem or otherwise}.")

    def close(self) -> None:
        self._wire.close()
        self._transport.close()
        self._transport.packetizer.complete_handshake()  # Ends its timer thread.

    def _ping(self) -> None:
        """paramiko's own keepalive asks for no answer, so it cannot tell that the peer is gone."""
        if not self._transport.in_kex:
            request = paramiko.Message()
            request.add_byte(cMSG_GLOBAL_REQUEST)
            request.add("keepalive@openssh.com", True)
            self._transport._send_message(request)  # type: ignore[attr-defined]


def log_in(
    dial: Callable[[], Connection], user: str, offers: Iterable[tuple[str, paramiko.PKey | str]], hint: str
) -> Connection:
    """Try each (origin, key or password). A server that hangs up after too many of them is dialled again."""
    connection = dial()
    rejected: list[str] = []
    try:
        for origin, secret in offers:
            try:
                accepted = connection.offer(user, secret)
            except Unreachable:
                if not rejected:
                    raise
                connection.close()
                connection = dial()
                accepted = connection.offer(user, secret)
            if accepted:
                return connection
            rejected.append(origin)
        tried = f"Tried: {', '.join(dict.fromkeys(rejected))}." if rejected else "There is no key to offer."
        raise Denied(f"{connection.label} rejects the login as {user}. {tried}", hint=hint)
    except BaseException:
        connection.close()
        raise
