"""etcd's membership, through its JSON gateway on a control plane. The client key never leaves that machine."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from .._errors import Unreachable
from .._model.quorum import Member
from .script import Script
from .shell import Shell

PAGE_SIZE = 200

_CALL = r"""
call() { # URL [BODY]
  curl --silent --show-error --noproxy '*' --connect-timeout 5 --max-time "$SECONDS_PER_CALL" --cacert "$PKI/ca.crt" \
    --cert "$PKI/healthcheck-client.crt" --key "$PKI/healthcheck-client.key" ${2:+--data "$2"} "$1"
}
"""
_MEMBERS = r"""
members=$(call "$URL/v3/cluster/member/list" {})
echo "members $members"
echo "status $(call "$URL/v3/maintenance/status" {})"
for url in $(grep -o '"clientURLs":\["[^"]*"' <<<"$members" | cut -d'"' -f4); do
  echo "$url $(call "$url/health" 2>/dev/null | tr -d '\n')" &
done
wait
"""
# Only the beginning of each value leaves the machine, which names its key or its kind.
_BEGINNINGS = r"""call "$URL/v3/kv/range" "$BODY" | sed -E 's/("value": ?"[^"]{96})[^"]*/\1/g'"""
_WRITE = 'call "$URL$CALL" "$BODY"'


@dataclass(frozen=True)
class Etcd:
    """Every failure is Unreachable: etcd refuses changes for some seconds after the last one, so callers try again."""

    shell: Shell
    url: str = "https://127.0.0.1:2379"
    pki: str = "/etc/kubernetes/pki/etcd"
    seconds_per_call: int = 20

    def members(self) -> tuple[Member, ...]:
        lines = dict(line.partition(" ")[::2] for line in self._run("etcd_members", _MEMBERS).splitlines())
        listed = _object(lines.get("members", ""))
        if "members" not in listed:
            raise Unreachable(f"etcd did not list its members: {listed.get('message', 'no answer')}.")
        leader = _object(lines.get("status", "")).get("leader")
        members = []
        for entry in listed["members"]:
            client_url = next(iter(entry.get("clientURLs", ())), "")
            members.append(
                Member(
                    id=str(entry["ID"]),
                    name=entry.get("name", ""),
                    address=urlsplit(entry["peerURLs"][0]).hostname or "",
                    client_url=client_url,
                    learner=bool(entry.get("isLearner")),
                    healthy=_object(lines.get(client_url, "")).get("health") == "true",
                    leader=entry["ID"] == leader,
                )
            )
        return tuple(sorted(members, key=lambda member: (member.name, member.id)))

    def move_leader(self, leader: Member, successor: Member) -> None:
        self._write("etcd_move_leader", leader.client_url, "/v3/maintenance/transfer-leadership", targetID=successor.id)

    def remove(self, member: Member) -> None:
        self._write("etcd_remove", self.url, "/v3/cluster/member/remove", ID=member.id)

    def beginnings(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """Each key below `prefix`, which ends in a slash, with the first 72 bytes of its value."""
        start, end = prefix.encode(), f"{prefix[:-1]}0".encode()
        while True:
            body = {"key": b64encode(start).decode(), "range_end": b64encode(end).decode(), "limit": PAGE_SIZE}
            page = _object(self._run("etcd_values", _BEGINNINGS, BODY=json.dumps(body)))
            if "header" not in page:
                raise Unreachable(f"etcd did not list {prefix}: {page.get('message', 'no answer')}.")
            for entry in page.get("kvs", ()):
                start = b64decode(entry["key"]) + b"\0"
                yield start[:-1].decode(), b64decode(entry.get("value", ""))
            if not page.get("more"):
                return

    def _write(self, name: str, url: str, call: str, **body: str) -> None:
        answer = _object(self._run(name, _WRITE, URL=url, CALL=call, BODY=json.dumps(body)))
        if "message" in answer and "member not found" not in answer["message"]:
            raise Unreachable(f"etcd refused: {answer['message']}.")

    def _run(self, name: str, body: str, **variables: str) -> str:
        variables = {"URL": self.url, "PKI": self.pki, "SECONDS_PER_CALL": str(self.seconds_per_call), **variables}
        script = Script(name, _CALL + body, variables, writes=body == _WRITE)
        result = self.shell.run(script, timeout=60 + 4 * self.seconds_per_call)
        if result.status:
            raise Unreachable(f"etcd did not answer: {result.errors.strip()}")
        return result.output


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
