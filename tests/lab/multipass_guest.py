"""An instance of the Multipass stand-in: its user data as the guest gets it, its files, and how it is reported."""

import base64
import hashlib
import threading
from dataclasses import dataclass, field

import yaml

BOOT_FINISHED = "/var/lib/cloud/instance/boot-finished"
GIB = 1024**3


def rewrite(text):
    """Parse YAML and write it again as Multipass does: comments and quotes are lost, and explicit tags stay."""
    events = list(yaml.parse(text, yaml.SafeLoader))
    for event in events:
        if isinstance(event, yaml.ScalarEvent) and event.tag is None:
            event.style = '"' if event.style and event.value in ("", "~", "null", "Null", "NULL") else None
            event.implicit = (True, True)
    return "#cloud-config\n" + yaml.emit(events, width=1 << 30)


def cloud_config(text):
    """What cloud-init reads when `text` is given to launch."""
    config = yaml.safe_load(rewrite(text))
    if not isinstance(config, dict):
        raise yaml.YAMLError("not a mapping")
    if isinstance(config.get("users"), list):
        config["users"].append("default")
    return {"manage_etc_hosts": True, **config}


def written_files(config):
    files = {}
    for entry in config.get("write_files") or ():
        content = entry.get("content", "")
        encoded = entry.get("encoding") in ("b64", "base64")
        files[entry["path"]] = base64.b64decode(content).decode(errors="replace") if encoded else str(content)
    return files


def readable_size(size):
    unit, name = (GIB, "GiB") if size >= GIB else (1024**2, "MiB")
    return f"{size / unit:.1f}{name}"


@dataclass
class Instance:
    name: str
    serial: int
    state: str
    cpus: int = 1
    memory: int = GIB
    disk: int = 5 * GIB
    image: str = ""
    networks: tuple = ()
    config: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    mounts: dict = field(default_factory=dict)
    ipv4: list = field(default_factory=list)
    boots: int = 0
    broken: bool = False  # Its SSH server does not answer.
    launched: threading.Event = field(default_factory=threading.Event)

    @property
    def running(self):
        return self.state in ("Running", "Delayed Shutdown")

    def list_entry(self):
        return {
            "ipv4": (self.ipv4 or ["N/A"]) if self.running else [],
            "name": self.name,
            "release": "Not Available" if self.state == "Deleted" else "Ubuntu 24.04 LTS",
            "state": self.state,
        }

    def info_entry(self, log_in):
        live = log_in and self.running
        mapping = {"gid_mappings": ["1000:default"], "uid_mappings": ["1000:default"]}
        return {
            "cpu_count": str(self.cpus) if live else "",
            "disks": {"sda1": {"total": str(self.disk * 96 // 100), "used": str(2 * GIB)} if live else {}},
            "image_hash": hashlib.sha256(self.image.encode()).hexdigest(),
            "image_release": "24.04 LTS",
            "ipv4": self.list_entry()["ipv4"] if live else [],
            "load": [0.25, 0.1, 0.05] if live else [],
            "memory": {"total": self.memory * 95 // 100, "used": self.memory // 8} if live else {},
            "mounts": {target: {**mapping, "source_path": source} for target, source in self.mounts.items()},
            "release": "Ubuntu 24.04.3 LTS" if live else "",
            "snapshot_count": "0",
            "state": self.state,
        }
