"""A server in the racks of the metal-api stand-in: its allocation, its events and its BMC."""

import base64
import json
import urllib.request
import uuid
from collections import deque
from datetime import UTC, datetime, timedelta

import yaml

BMC_PASSWORD = "bmc-password-of-the-lab"


def stamp(time):
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


class Clock:
    """Never gives the same time twice."""

    def __init__(self):
        self._last = datetime.now(UTC)

    def now(self):
        self._last = max(datetime.now(UTC), self._last + timedelta(milliseconds=1))
        return stamp(self._last)

    def skip(self, seconds):
        self._last += timedelta(seconds=seconds)


class Hardware:
    """What takes time in a rack is a queue of steps here, and `step` takes the next."""

    def __init__(self, partition, size, rack, clock, guests=None):
        self.id = str(uuid.uuid4())
        self.partition, self.size, self.rack = partition, size, rack
        self.allocation = None
        self.tags = []
        self.state = ""
        self.liveliness = "Alive"
        self.is_on = True
        self.boots = 0
        self.crash_loop = False
        self.last_error = None
        self.log = []
        self.steps = deque()
        self._clock = clock
        self._guests = guests
        # The log spans tenants, so it begins with an earlier one's.
        for event in ("Phoned Home", "Machine Reclaim", "PXE Booting", "Preparing", "Registering", "Waiting"):
            self.event(event)
        self.report_power()

    @property
    def is_waiting(self):
        return (
            not self.allocation and not self.state and self.liveliness == "Alive" and self.log[0]["event"] == "Waiting"
        )

    def step(self):
        if self.steps:
            self.steps.popleft()()

    def event(self, name, message=""):
        self.last_event_time = self._clock.now()
        self.liveliness = "Alive"
        entry = {"event": name, "message": message, "time": self.last_event_time}
        if name == "Crashed":
            self.last_error, self.crash_loop = entry, True
        if not (name == "Phoned Home" and self.log and self.log[0]["event"] == name):
            self.log = [entry, *self.log[:19]]

    def _last_call(self):
        """A switch passes calls on once a minute, and they are stamped when they arrive."""
        self._clock.skip(60)
        self.event("Phoned Home")

    def report_power(self):
        self.reported = {"powerstate": "ON" if self.is_on else "OFF", "last_updated": self._clock.now()}

    def allocate(self, request, image, networks):
        """`networks` get their addresses here if a guest backs the machine."""
        self.allocation = {
            "allocationuuid": str(uuid.uuid4()),
            "created": self._clock.now(),
            "creator": "lab@metal.example",
            "name": request.get("name", ""),
            "hostname": request.get("hostname") or "metal",
            "description": request.get("description", ""),
            "project": request["projectid"],
            "image": {"id": image, "expirationDate": "2100-01-01T00:00:00Z"},
            "networks": networks,
            "ssh_pub_keys": request["ssh_pub_keys"],
            "user_data": request.get("user_data", ""),
            "role": "machine",
            "reinstall": False,
            "succeeded": False,
        }
        pairs = {tag.partition("=")[0]: tag for tag in request.get("tags", [])}
        self.tags = sorted([*pairs.values(), f"machine.metal-stack.io/rack={self.rack}"], key=hash)
        if address := self._start_guest():
            next(network for network in networks if network["private"])["ips"] = [address]
        self._queue("Installing", "Booting New Kernel", "Phoned Home")

    def free(self):
        if not self.allocation:
            return
        if self._guests:
            self._guests.destroy(self._guest_name)
        self.allocation, self.tags, self.is_on, self.crash_loop = None, [], True, False
        self.event("Machine Reclaim")
        self._queue("PXE Booting", "Preparing", "Registering", "Waiting")
        self.steps.appendleft(self.report_power)

    def power(self, command):
        """The command is only queued, and the system that goes down phones home once more."""
        if command != "on":
            self.event("Planned Reboot", command.upper())
        if self.is_on == (command == "on"):
            return
        self.steps.clear()
        if self.is_on:
            self.steps.extend([self._last_call, self._turn_off])
        if command == "off":
            self.steps.append(self.report_power)
        else:
            self.steps.extend([self._turn_on, lambda: self.event("Phoned Home"), lambda: self.event("Phoned Home")])

    def cloud_config(self):
        """What installing the image comes to: the user metal with the keys, and the files and units of Ignition.

        A cloud-config is lost, as the images call cloud-init in a way that it no longer takes.
        """
        text = base64.b64decode(self.allocation["user_data"]).decode()
        given = json.loads(text) if text.startswith("{") else {}
        units = given.get("systemd", {}).get("units", [])
        files = [{"path": f"/etc/systemd/system/{unit['name']}", "content": unit["contents"]} for unit in units]
        for file in given.get("storage", {}).get("files", ()):
            assert file["filesystem"] == "root"
            content = urllib.request.urlopen(file["contents"]["source"]).read()
            owner = ":".join(file.get(kind, {}).get("name", "root") for kind in ("user", "group"))
            facts = {"permissions": f"{file['mode']:04o}", "owner": owner, "append": file["append"]}
            files.append({"path": file["path"], "content": content, **facts})
        user = {"name": "metal", "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash"}
        config = {
            "hostname": self.allocation["hostname"],
            "users": [{**user, "ssh_authorized_keys": self.allocation["ssh_pub_keys"]}],
            "write_files": files,
            "runcmd": [["systemctl", "enable", "--now", "--no-block", u["name"]] for u in units if u["enabled"]],
        }
        return "#cloud-config\n" + yaml.safe_dump(config)

    def record(self, *, ipmi=False):
        events = {"log": self.log, "last_event_time": self.last_event_time, "crash_loop": self.crash_loop}
        record = {
            "id": self.id,
            "partition": {"id": self.partition, "bootconfig": {}},
            "size": {"id": self.size, "constraints": [], "labels": {}},
            "rackid": self.rack,
            "allocation": self.allocation,
            "tags": self.tags,
            "liveliness": self.liveliness,
            "state": {"value": self.state, "description": "", "metal_hammer_version": "v0.13.0"},
            "events": {**events, "failed_machine_reclaim": False, "last_error_event": self.last_error},
            "hardware": {"cpu_cores": 8, "memory": 32 << 30, "disks": [{"name": "sda", "size": 240 << 30}], "nics": []},
            "bios": {"date": "", "vendor": "", "version": ""},
            "ledstate": {"value": "LED-OFF", "description": ""},
        }
        if ipmi:
            watts = dict.fromkeys(("averageconsumedwatts", "intervalinmin", "maxconsumedwatts", "minconsumedwatts"), 0)
            login = {"address": "127.0.0.1:623", "user": "metal", "password": BMC_PASSWORD, "interface": "lanplus"}
            rest = {"bmcversion": "", "mac": "", "fru": {}, "powermetric": watts, "powersupplies": []}
            record["ipmi"] = {**login, **rest, **self.reported}
        return record

    @property
    def _guest_name(self):
        return self.allocation["hostname"]

    def _queue(self, *events):
        self.steps = deque(lambda name=name: self.event(name) for name in events)

    def _start_guest(self):
        if self._guests and self.allocation:
            return self._guests.start(self._guest_name, self.cloud_config(), cpus=2, memory=2 << 30)
        return None

    def _turn_on(self):
        self.boots += 1
        self.is_on = True
        self._start_guest()

    def _turn_off(self):
        self.is_on = False
        if self._guests and self.allocation:
            self._guests.stop(self._guest_name)
