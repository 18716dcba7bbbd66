"""When a machine's certificates end, and which requests of a kubelet for one are sound."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto

from .machine import Machine
from .spec import Host

DAY = 86400
AUTHORITY_WARNING_SECONDS = 365 * DAY

_SERVING_USAGES = {"digital signature", "key encipherment", "server auth"}


class Use(Enum):
    AUTHORITY = auto()
    COMPONENT = auto()  # What kubeadm renews.
    KUBELET = auto()

    @classmethod
    def of(cls, path: str) -> Use:
        if path.endswith("ca.crt"):
            return cls.AUTHORITY
        return cls.KUBELET if path.endswith(("kubelet.conf", "kubelet-client-current.pem")) else cls.COMPONENT


@dataclass(frozen=True)
class CertificateEnds:
    """Of one machine, by path. `now` and `boot_id` are the machine's own.

    unfinished: a renewal did not get to its end, so its components may hold older ones than these.
    """

    ends: Mapping[str, float]
    now: float
    boot_id: str = ""
    unfinished: bool = False

    def first(self, *uses: Use) -> float:
        """Infinity if it has none of those."""
        return min((end for path, end in self.ends.items() if Use.of(path) in uses), default=math.inf)

    def ends_within(self, seconds: float, *uses: Use) -> bool:
        return self.first(*uses) <= self.now + seconds

    @property
    def have_ended(self) -> bool:
        return self.ends_within(0, *Use)

    @property
    def may_be_down(self) -> bool:
        """For want of valid certificates."""
        return self.have_ended or self.unfinished

    def in_words(self, *uses: Use) -> str:
        """As in "ends on 2027-12-30, in 364 days", of the first."""
        end = self.first(*uses)
        days = int((end - self.now) // DAY)
        day = f"{datetime.fromtimestamp(end, UTC):%Y-%m-%d}"
        return f"ENDED on {day}" if end <= self.now else f"ends on {day}, in {days} day{'s' * (days != 1)}"

    def result(self) -> list[dict[str, str]]:
        return [{"path": path, "end": datetime.fromtimestamp(end, UTC).isoformat()} for path, end in self.ends.items()]


def authority_warning(read: Mapping[str, CertificateEnds]) -> list[str]:
    """One line at most, as all machines have the same CAs."""
    near = [ends for ends in read.values() if ends.ends_within(AUTHORITY_WARNING_SECONDS, Use.AUTHORITY)]
    return [f"A CA of the cluster {ends.in_words(Use.AUTHORITY)}. No renewal extends a CA." for ends in near[:1]]


@dataclass(frozen=True, kw_only=True)
class ServingRequest:
    """A kubelet's request for the certificate that it serves with.

    subject: empty if the request cannot be read. names: its alternative names, each with its kind, as in IP:10.0.0.1.
    """

    name: str
    pending: bool
    groups: Sequence[str] = ()
    usages: Sequence[str] = ()
    subject: Sequence[str] = ()
    names: Sequence[str] = ()

    def objection(self, machine: Machine, host: Host | None) -> str:
        """Empty if it may be approved. A Node's own status proves no address, as its kubelet writes that."""
        if "system:nodes" not in self.groups:
            return "its sender is not in system:nodes"
        if sorted(self.subject) != [f"CN=system:node:{machine.name}", "O=system:nodes"]:
            return "its subject is not that node"
        if not set(self.usages) <= _SERVING_USAGES:
            return "it is for more than serving"
        known = [machine.name, *(address.address for address in machine.addresses)]
        known += [host.address, host.node_ip] if host else []
        allowed = {f"{kind}:{value.lower()}" for value in known if value for kind in ("DNS", "IP")}
        if foreign := [name for name in self.names if name not in allowed]:
            way_out = "; if that is its address, give it as node_ip" * bool(host)
            return f"{foreign[0][:100]!a} is not known to be that machine's{way_out}"
        return "" if self.names else "it names no address"
