"""What a machine record of metal-api means. No I/O, and only the server's own times are compared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..._model.machine import Address, Machine, Marks, State

# Switches pass calls on once a minute, so what phones home this soon after a reset is the system that went down.
SHORTEST_REBOOT_SECONDS = 90

_PRIMARY_NETWORKS = ("privateprimaryunshared", "privateprimaryshared")
_PHONED_HOME = "Phoned Home"
_PLANNED_REBOOT = "Planned Reboot"


def _seconds(time: str | None) -> float:
    return datetime.fromisoformat(time).timestamp() if time else 0


@dataclass(frozen=True, repr=False)
class Allocation:
    """One tenancy of a piece of hardware. The hardware's ID outlives it and passes to the next tenant."""

    record: Mapping[str, Any]

    @classmethod
    def of(cls, record: Mapping[str, Any] | None, project: str) -> Allocation | None:
        """None unless the hardware is allocated in `project`."""
        return cls(record) if record and (record.get("allocation") or {}).get("project") == project else None

    @property
    def hardware_id(self) -> str:
        return str(self.record["id"])

    @property
    def uid(self) -> str:
        return str(self._allocation["allocationuuid"])

    @property
    def hostname(self) -> str:
        return str(self._allocation["hostname"])

    @property
    def created(self) -> float:
        return _seconds(self._allocation["created"])

    def marks(self, cluster: str) -> Marks | None:
        return Marks.read(dict(tag.split("=", 1) for tag in self.record.get("tags") or () if "=" in tag), cluster)

    def machine(self, cluster: str, external_network: str) -> Machine:
        marks = self.marks(cluster)
        state, reason = self._state()
        crashing = bool(self._events.get("crash_loop")) and state is State.STARTING and bool(self._failure())
        partition = (self.record.get("partition") or {}).get("id", "")
        hardware = self.record.get("hardware") or {}
        if marks is None:
            reason = f"machine {self.hardware_id} of the project has that host name without the cluster's tags"
        elif crashing:
            reason = f"machine {self.hardware_id} is in a crash loop: {self._failure()}"
        return Machine(
            name=self.hostname,
            marks=marks,
            state=state,
            uid=self.uid,
            terminal=crashing,
            reason=reason,
            addresses=tuple(self._addresses(external_network)),
            provider_id=f"metal://{partition}/{self.hardware_id}" if partition else f"metal://{self.hardware_id}",
            instance_type=(self.record.get("size") or {}).get("id", ""),
            zone=partition,
            region=partition.partition("-")[0],
            cpus=hardware.get("cpu_cores"),
            memory=hardware.get("memory"),
            disk=sum(disk["size"] for disk in hardware.get("disks") or ()) or None,
            created=self.created,
            details={
                "id": self.hardware_id,
                "allocation": self.uid,
                "image": (self._allocation.get("image") or {}).get("id", ""),
                "rack": self.record.get("rackid", ""),
                "liveliness": self.record.get("liveliness", ""),
                "power": self._bmc.get("powerstate") or "",
                "last_event": next((entry["event"] for entry in self._log()), ""),
            },
        )

    @property
    def _allocation(self) -> Mapping[str, Any]:
        return self.record["allocation"] or {}

    @property
    def _events(self) -> Mapping[str, Any]:
        return self.record.get("events") or {}

    @property
    def _bmc(self) -> Mapping[str, Any]:
        return self.record.get("ipmi") or {}

    def _log(self) -> list[Mapping[str, Any]]:
        """Newest first, without the events of earlier tenants."""
        return [entry for entry in self._events.get("log") or () if _seconds(entry.get("time")) > self.created]

    def _failure(self) -> str:
        error = self._events.get("last_error_event") or {}
        if _seconds(error.get("time")) <= self.created:
            return ""
        return f"{error['event']} {error.get('message', '')}".strip()

    def _state(self) -> tuple[State, str]:
        last_heard = _seconds(self._events.get("last_event_time"))
        # The BMC reports every few minutes, so its word counts only if nothing has been heard since.
        reported = _seconds(self._bmc.get("last_updated"))
        power = self._bmc.get("powerstate") if reported > max(last_heard, self.created) else None
        if power == "OFF":
            return State.STOPPED, "its BMC reports that it is off"
        log = self._log()
        if self._is_last_call_of_old_boot(log, last_heard):
            log = log[1:]
        newest = log[0] if log else {"event": "none yet"}
        if newest["event"] == _PLANNED_REBOOT and newest.get("message") == "OFF" and power != "ON":
            return State.STOPPING, "its BMC, which reports every few minutes, has not yet said that it is off"
        if self.record.get("liveliness") != "Alive" and log:
            return State.UNKNOWN, f"metal-api has not heard from it since {self._events.get('last_event_time')}"
        if newest["event"] == _PHONED_HOME:
            return State.RUNNING, ""
        failure = f"; the last error is {self._failure()}" if self._failure() else ""
        return State.STARTING, f"machine {self.hardware_id} has not phoned home; last event: {newest['event']}{failure}"

    @staticmethod
    def _is_last_call_of_old_boot(log: list[Mapping[str, Any]], last_heard: float) -> bool:
        if [entry["event"] for entry in log[:2]] != [_PHONED_HOME, _PLANNED_REBOOT]:
            return False
        called, reset = _seconds(log[0]["time"]), _seconds(log[1]["time"])
        return called - reset < SHORTEST_REBOOT_SECONDS and last_heard <= called

    def _addresses(self, external_network: str) -> Iterator[Address]:
        """The same as metal-ccm gives the Node."""
        for network in self._allocation.get("networks") or ():
            addresses = network.get("ips") or ()
            if network.get("networktype") in _PRIMARY_NETWORKS:
                if addresses:
                    yield from (Address("Hostname", self.hostname), Address("InternalIP", addresses[0]))
            elif external_network and network.get("networkid") == external_network:
                yield from (Address("ExternalIP", address) for address in addresses)
