"""etcd's membership and upkeep, by curl on a control plane. The client key never leaves that machine."""

from __future__ import annotations

import itertools
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from .._base.errors import Unreachable
from .._model.quorum import NO_SPACE, Member, MemberStatus
from .._model.stored import json_object
from .script import Script
from .shell import Shell

PAGE_SIZE = 200

_CALL = r"""
call() { # URL [BODY [OPTION...]]
  curl --silent --show-error --noproxy '*' --connect-timeout 5 --max-time "$SECONDS_PER_CALL" --cacert "$PKI/ca.crt" \
    --cert "$PKI/healthcheck-client.crt" --key "$PKI/healthcheck-client.key" ${2:+--data "$2"} "${@:3}" "$1"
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
_STATUS = 'call "$URL/v3/maintenance/status" {}'
# By gRPC, as the gateway's JSON takes several times as long. The request is one empty message.
_SNAPSHOT = r"""
printf '\0\0\0\0\0' | call "$URL/etcdserverpb.Maintenance/Snapshot" '' --fail --http2 --data-binary @- \
  --header 'content-type: application/grpc' --header 'te: trailers'
"""
_REMAINING, _BLOB = 2, 3
HASH_BYTES = 32  # A snapshot ends with the SHA-256 of the rest.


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

    def status(self, url: str = "") -> MemberStatus:
        """A member tells it even without a quorum."""
        said = _object(self._run("etcd_status", _STATUS, URL=url or self.url))
        if "dbSize" not in said:
            raise Unreachable(f"etcd did not tell its status: {said.get('message', 'no answer')}.")
        return MemberStatus(
            size=int(said["dbSize"]),
            in_use=int(said.get("dbSizeInUse", said["dbSize"])),
            quota=int(said.get("dbSizeQuota", 0)),
            revision=int(said["header"].get("revision", 0)),
            position=int(said.get("raftIndex", 0)),
            has_leader=bool(int(said.get("leader", 0))),
            learner=bool(said.get("isLearner")),
            alarms=re.findall(r"memberID:\s*([0-9]+)\s+alarm:\s*(\w+)", " ".join(said.get("errors", ()))),
        )

    def compact(self) -> None:
        self._write("etcd_compact", self.url, "/v3/kv/compaction", revision=str(self.status().revision), physical=True)

    def defragment(self, member: Member) -> None:
        self._write("etcd_defragment", member.client_url, "/v3/maintenance/defragment")

    def disarm(self, member: str) -> None:
        self._write(
            "etcd_disarm", self.url, "/v3/maintenance/alarm", action="DEACTIVATE", memberID=member, alarm=NO_SPACE
        )

    def snapshot(self, timeout: int) -> tuple[int, Iterator[bytes]]:
        """Its size, and its bytes as they come. Only the checksum at its end tells that it is whole."""
        variables = {"URL": self.url, "PKI": self.pki, "SECONDS_PER_CALL": str(timeout)}
        script = Script("etcd_snapshot", _CALL + _SNAPSHOT, variables, writes=False)
        messages = _messages(self.shell.stream(script, timeout=timeout + 60))
        if not (first := next(messages, {})):
            raise Unreachable("etcd gave no snapshot.")
        blobs = (message.get(_BLOB, b"") for message in itertools.chain([first], messages))
        return first.get(_REMAINING, 0) + len(first.get(_BLOB, b"")) + HASH_BYTES, blobs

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

    def _write(self, name: str, url: str, call: str, **body: object) -> None:
        answer = _object(self._run(name, _WRITE, URL=url, CALL=call, BODY=json.dumps(body)))
        if "message" in answer and not re.search("member not found|has been compacted", answer["message"]):
            raise Unreachable(f"etcd refused: {answer['message']}.")

    def _run(self, name: str, body: str, **variables: str) -> str:
        variables = {"URL": self.url, "PKI": self.pki, "SECONDS_PER_CALL": str(self.seconds_per_call), **variables}
        script = Script(name, _CALL + body, variables, writes=body == _WRITE)
        result = self.shell.run(script, timeout=60 + 4 * self.seconds_per_call)
        if result.status:
            raise Unreachable(f"etcd did not answer: {result.errors.strip()}")
        return result.output


def _messages(stream: Iterable[bytes]) -> Iterator[dict[int, Any]]:
    """gRPC's: a flag, a length, and fields that are numbers or bytes."""
    buffer = b""
    for piece in stream:
        buffer, start = buffer + piece, 0
        while (end := start + 5 + int.from_bytes(buffer[start + 1 : start + 5])) <= len(buffer):
            fields, position = dict[int, Any](), start + 5
            while position < end:
                tag, position = _number(buffer, position)
                fields[tag >> 3], position = value, position = _number(buffer, position)
                if tag & 7 == 2:
                    fields[tag >> 3], position = buffer[position : position + value], position + value
            yield fields
            start = end
        buffer = buffer[start:]


def _number(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[position : position + 10]:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            return value, position + shift // 7
    raise Unreachable("etcd's snapshot has come garbled.")


def _object(text: str) -> dict[str, Any]:
    return json_object(text) or {}
