"""Asking DNS servers from where a pod would ask, with no program that a node lacks."""

from __future__ import annotations

import base64
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from .script import Script
from .shell import Shell, output_of

# A network namespace that the built-in network's own plugin connects, as it would a pod's. It lasts for this script.
_ENTER_BRIDGE = r"""
exec 9> /run/machinist-probe.lock
flock -w 120 9
for plugins in /opt/cni/bin /usr/lib/cni /usr/libexec/cni; do [ ! -x $plugins/bridge ] || break; done
pattern='"type": "bridge".*\]\]\}\}'
[[ $(< /etc/cni/net.d/10-machinist.conflist) =~ $pattern ]]
config="{\"cniVersion\": \"1.0.0\", \"name\": \"machinist\", ${BASH_REMATCH[0]}"
plugin() {
  CNI_COMMAND=$1 CNI_CONTAINERID=machinist-probe CNI_NETNS=/run/netns/machinist-probe CNI_IFNAME=eth0 \
    CNI_PATH=$plugins $plugins/bridge <<< "$config" >&2
}
leave() { [ ! -e /run/netns/machinist-probe ] || { plugin DEL || true; ip netns delete machinist-probe; }; }
leave
trap leave EXIT
ip netns add machinist-probe
plugin ADD
inside=(ip netns exec machinist-probe)
"""

# The query is written in one piece, as each write is a datagram of its own.
_ASK = r"""
exchange='exec 3<> "/dev/udp/${1%:*}/${1#*:}" && base64 -d <<< "$2" >&3 && dd bs=512 count=1 status=none <&3'
for server in $SERVERS; do
  (
    for _ in 1 2 3; do
      reply=$(timeout "$SECONDS_PER_TRY" "${inside[@]}" bash -c "$exchange" - "$server" "$QUERY" | base64 -w0) || true
      [ -z "$reply" ] || break
    done
    [ -n "$reply" ] || route=$(ip -o route show match "${server%:*}" proto 177)
    echo "$server ${reply:--} ${route:-}" | head -n 1
  ) 2> /dev/null &
done
wait
"""


@dataclass(frozen=True)
class Reply:
    """route: without a reply, the built-in network's route to that server."""

    came: bool
    has_address: bool = False
    route: str = ""


def ask_servers(shell: Shell, servers: Sequence[str], name: str, *, as_pod: bool, seconds: int) -> dict[str, Reply]:
    """For the address of `name`, by each ADDRESS:PORT. Unless `as_pod`, the node itself asks."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack("!6H", 177, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!B2H", 0, 1, 1)
    variables = {
        "SERVERS": " ".join(servers),
        "QUERY": base64.b64encode(query).decode(),
        "SECONDS_PER_TRY": str(seconds),
    }
    script = Script("pod_probe", (_ENTER_BRIDGE if as_pod else "inside=(env)") + _ASK, variables, writes=False)
    replies = dict.fromkeys(servers, Reply(False))
    for server, text, *route in map(str.split, output_of(shell, script).splitlines()):
        header = base64.b64decode(text)[:8] if text != "-" else b""
        answered = len(header) == 8 and header[3] & 0xF == 0 and header[6:] != b"\0\0"
        replies[server] = Reply(bool(header), answered, " ".join(route))
    return replies
