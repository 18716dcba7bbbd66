"""A stand-in for Multipass 1.16: a daemon in the test's process, and an executable named multipass that talks to it.

    with Multipass(folder, guests=None) as multipass:
        declaration["multipass"] = multipass.settings   # or put multipass.bin on PATH

`exec` answers from the files that the user data writes, also where `guests` backs an instance with a real VM.
"""

import contextlib
import itertools
import json
import marshal
import os
import re
import shutil
import signal
import socketserver
import sys
import tempfile
import threading
import time
from pathlib import Path

import yaml

from tests.lab.multipass_guest import BOOT_FINISHED, GIB, Instance, cloud_config, readable_size, written_files

PREPARING = "(preparing)"
IMAGES = ("", "lts", "22.04", "24.04", "jammy", "noble")
IMAGE_SIZE = 3584 * 1024**2
ERRORS = "The following errors occurred:\n"
_VALUE_OPTIONS = ("--name", "--cpus", "--memory", "--disk", "--timeout", "--cloud-init", "--network", "--format")
_FLAGS = ("--no-runtime-information", "--no-map-working-directory", "--force", "--purge")


class Exit(Exception):
    """With status 2 the message follows 'COMMAND failed: '."""

    def __init__(self, message, status=2):
        self.message, self.status = message, status


class Multipass:
    """Faults are attributes.

    failure: what every command fails with, as in DOWN or DENIED.
    hold: the next launch stops at "preparing", "starting" or "cloud-init" until `release(name)`.
    next_launch: its client is "killed", has "timed out", or its reply is "lost"; None waits for the launch.
    before: called with each command line before it is carried out.
    """

    DOWN = "cannot connect to the multipass socket"
    DENIED = "multipass socket access denied"

    def __init__(self, folder, guests=None):
        self.bin = Path(folder) / "bin"
        self.settings = {"command": str(self.bin / "multipass"), "mark_folder": str(Path(folder) / "marks")}
        self.guests = guests
        self.instances = {}
        self.calls = []
        self.version = "1.16.3"
        self.failure = self.hold = self.next_launch = self.before = None
        self.has_sshfs = True
        self.subnet, self.mount_seconds = "127.77", 0
        self._serials = itertools.count(1)
        self._lock = threading.RLock()

    def __enter__(self):
        daemon = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                reply = daemon._answer(*marshal.loads(self.rfile.read()))
                with contextlib.suppress(OSError):
                    self.wfile.write(marshal.dumps(reply))

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 128

        self._socket_folder = tempfile.mkdtemp()  # A test's own folder can be too long for a socket's path.
        path = f"{self._socket_folder}/socket"
        self._server = Server(path, Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.bin.mkdir(parents=True, exist_ok=True)
        body = Path(__file__).with_name("multipass_client.py").read_text()
        (self.bin / "multipass").write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{body}\nmain({path!r})\n")
        (self.bin / "multipass").chmod(0o755)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._socket_folder)
        for instance in self.instances.values():
            instance.launched.set()

    def add_stranger(self, name, state="Running", **facts):
        serial = next(self._serials)
        instance = Instance(name, serial, state, files={BOOT_FINISHED: "9.1"}, ipv4=[_made_up(serial)], **facts)
        self.instances[name] = instance
        return instance

    def release(self, name, until=None):
        """Let a launch go on, to its end or to the point `until`."""
        with self._lock:
            instance = self.instances[name]
            if until == "preparing":
                return
            if instance.state == PREPARING:
                self._boot(instance)
            instance.state = "Starting" if until == "starting" else "Running"
            if until is None:
                instance.files[BOOT_FINISHED] = "9.1"
                instance.launched.set()

    def commands(self, *verbs):
        return [call for call in self.calls if call[0] in verbs]

    @contextlib.contextmanager
    def failing(self, message):
        self.failure = message
        try:
            yield
        finally:
            self.failure = None

    def _answer(self, pid, arguments, stdin):
        self.calls.append(arguments)
        verb = arguments[0]
        try:
            if self.before:
                self.before(arguments)
            names, options = _parse(arguments[1:])
            if self.failure and verb != "version":
                raise Exit(self.failure)
            if verb == "launch":
                return 0, self._launch(pid, names, options, stdin), ""
            if not hasattr(self, f"_do_{verb}"):
                raise Exit(f"Error: unknown command or alias '{verb}'", 1)
            with self._lock:
                result = getattr(self, f"_do_{verb}")(names, options)
        except Exit as error:
            return error.status, "", f"{verb} failed: " * (error.status == 2) + error.message + "\n"
        if isinstance(result, dict):
            return 0, json.dumps(result, indent=4) + "\n", ""
        return result if isinstance(result, tuple) else (0, result or "", "")

    def _launch(self, pid, names, options, stdin):
        name, image = options["--name"][0], "".join(names)
        memory, disk = _size(options.get("--memory", ["1G"])[0]), _size(options.get("--disk", ["5G"])[0])
        try:
            config = cloud_config(stdin.decode()) if "--cloud-init" in options else {}
        except yaml.YAMLError as error:
            raise Exit(f"Could not load cloud-init configuration: {error}", 1) from error
        with self._lock:
            if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9-]*[A-Za-z0-9])?", name):
                raise Exit(f"Invalid arguments supplied\nInvalid instance name supplied: {name}")
            if name in self.instances:
                preparing = self.instances[name].state == PREPARING
                raise Exit(f'instance "{name}" ' + ("is being prepared" if preparing else "already exists"))
            if image not in IMAGES and "://" not in image:
                raise Exit(f'Unable to find an image matching "{image}" in remote "release".')
            if disk < IMAGE_SIZE:
                raise Exit(f"Requested disk ({disk} bytes) below minimum for this image ({IMAGE_SIZE} bytes)")
            cpus, networks = int(options.get("--cpus", ["1"])[0]), tuple(options.get("--network", ()))
            instance = Instance(name, next(self._serials), PREPARING, cpus, memory, disk, image, networks, config)
            self.instances[name] = instance
            hold, fault, self.hold, self.next_launch = self.hold, self.next_launch, None, None
            self.release(name, hold)
        if fault == "killed":
            os.kill(pid, signal.SIGKILL)  # Our own executable, which still waits for this reply.
        if fault == "lost":
            raise Exit(self.DOWN)
        if fault or not instance.launched.wait(int(options.get("--timeout", ["300"])[0])):
            raise Exit("Timed out waiting for instance launch.", 5)
        return f"\x1b[2K\x1b[0A\x1b[0EStarting {name}  /\b-\b\x1b[2K\x1b[0A\x1b[0ELaunched: {name}\n"

    def _boot(self, instance):
        if self.guests:
            user_data = "#cloud-config\n" + yaml.safe_dump(instance.config)
            address = self.guests.start(instance.name, user_data, cpus=instance.cpus, memory=instance.memory)
        else:
            address = _made_up(instance.serial).replace("127.77", self.subnet)
        instance.files = {**written_files(instance.config), **instance.files}
        instance.mounts = {target: source for target, source in instance.mounts.items() if Path(source).is_dir()}
        instance.ipv4, instance.state, instance.boots = [address], "Running", instance.boots + 1

    def _halt(self, instance, state):
        if self.guests and instance.boots:
            self.guests.stop(instance.name)
        instance.state = state

    def _listed(self):
        return {name: instance for name, instance in self.instances.items() if instance.state != PREPARING}

    def _get(self, name, *, deleted=False):
        instance = self._listed().get(name)
        if instance is None:
            raise Exit(f'{ERRORS}instance "{name}" does not exist')
        if instance.state == "Deleted" and not deleted:
            raise Exit(f'{ERRORS}instance "{name}" is deleted')
        return instance

    def _do_version(self, names, options):
        return {"multipass": self.version, **({} if self.failure else {"multipassd": self.version})}

    def _do_list(self, names, options):
        return {"list": [instance.list_entry() for instance in reversed(self._listed().values())]}

    def _do_info(self, names, options):
        instances = [self._get(name, deleted=True) for name in names or self._listed()]
        log_in = "--no-runtime-information" not in options
        if log_in and any(instance.broken and instance.running for instance in instances):
            raise Exit("ssh connection failed: 'Connection refused'")
        return {"errors": [], "info": {instance.name: instance.info_entry(log_in) for instance in instances}}

    def _do_start(self, names, options):
        instance = self._listed().get(names[0])
        if instance is None or instance.state == "Deleted":
            raise Exit(f"instance(s) missing\nInstance '{names[0]}' {'is deleted' if instance else 'does not exist'}.")
        if instance.state == "Unknown":
            raise Exit(f"{ERRORS}Instance '{names[0]}' is already running, but in an unknown state")
        if instance.state in ("Stopped", "Suspended"):
            self._boot(instance)
            instance.files[BOOT_FINISHED] = "9.1"

    def _do_stop(self, names, options):
        instance = self._get(names[0])
        if instance.state in ("Starting", "Restarting", "Suspending", "Suspended") and "--force" not in options:
            raise Exit(f"Cannot shut down instance {names[0]} while starting.\nUse --force to power it off.")
        self._halt(instance, "Stopped")

    def _do_delete(self, names, options):
        instance = self._get(names[0], deleted=True)
        if "--purge" not in options:
            self._halt(instance, "Deleted")
            return
        if self.guests and instance.boots:
            self.guests.destroy(instance.name)
        del self.instances[instance.name]

    def _do_recover(self, names, options):
        instance = self._get(names[0], deleted=True)
        if instance.state == "Deleted":
            instance.state = "Stopped"

    def _do_get(self, names, options):
        _, name, key = names[0].split(".")
        if name not in self._listed():
            raise Exit(f"Cannot obtain instance settings; instance: {name}; reason: No such instance")
        value = getattr(self.instances[name], key)
        return f"{value if key == 'cpus' else readable_size(value)}\n"

    def _do_set(self, names, options):
        setting, _, text = names[0].partition("=")
        _, name, key = setting.split(".")
        instance = self.instances.get(name)
        reasons = {None: "No such instance", PREPARING: "instance is being prepared", "Deleted": "Instance is deleted"}
        if (state := instance and instance.state) != "Stopped":
            reason = reasons.get(state, "Instance must be stopped for modification")
            raise Exit(f"Cannot update instance settings; instance: {name}; reason: {reason}")
        value = int(text) if key == "cpus" else _size(text)
        if value < 1:
            raise Exit(f"Invalid setting '{names[0]}': Need a positive integer (in decimal format) of minimum 1")
        if key == "disk" and value < instance.disk:
            raise Exit(f"Invalid setting '{names[0]}': Disk can only be expanded")
        setattr(instance, key, value)

    def _do_mount(self, names, options):
        source, (name, _, target) = names[0], names[1].partition(":")
        if not Path(source).is_dir():
            raise Exit(f'Source path "{source}" does not exist', 1)
        instance = self._listed().get(name)
        if instance is None or instance.state == "Deleted":
            raise Exit(f"{ERRORS}instance '{name}' does not exist")
        if target in instance.mounts:
            raise Exit(f"{ERRORS}\"{target}\" is already mounted in '{name}'")
        if instance.running and not (self.has_sshfs and BOOT_FINISHED in instance.files):
            raise Exit(f"Error enabling mount support in '{name}'\n\nPlease install the 'multipass-sshfs' snap.")
        time.sleep(self.mount_seconds)  # It installs a snap, and answers nobody else meanwhile.
        instance.mounts[target] = source

    def _do_umount(self, names, options):
        name, _, target = names[0].partition(":")
        if self._get(name).mounts.pop(target, None) is None:
            raise Exit(f"{ERRORS}path \"{target}\" is not mounted in '{name}'")

    def _do_exec(self, names, options):
        instance = self._get(names[0])
        if instance.state in ("Stopped", "Suspended"):
            self._do_start(names, options)
        if instance.broken or not instance.running:
            raise Exit("ssh connection failed: 'Connection refused'")
        command, paths = options["--"][:3], options["--"][3:]
        if command != ["grep", "-sH", "^"]:
            return 127, "", f"bash: line 1: {command[0]}: command not found\n"
        lines = [f"{path}:{line}\n" for path in paths for line in instance.files.get(path, "").splitlines()]
        return (0 if set(paths) <= instance.files.keys() else 2), "".join(lines), ""


def _parse(arguments):
    names, options, words = [], {}, iter(arguments)
    for word in words:
        if word == "--":
            options[word] = list(words)
        elif word in _VALUE_OPTIONS:
            options.setdefault(word, []).append(next(words))
        elif word in _FLAGS:
            options[word] = []
        elif word.startswith("-"):
            raise Exit(f"Unknown option '{word.lstrip('-')}'.", 1)
        else:
            names.append(word)
    return names, options


def _size(text):
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMG])(?:i?B)?|([0-9]+)B?", text, re.IGNORECASE)
    if not match:
        raise Exit(f"error: {text} is not a valid memory size", 1)
    return int(match[3] or float(match[1]) * {"K": 1024, "M": 1024**2, "G": GIB}[match[2].upper()])


def _made_up(serial):
    return f"127.77.{serial // 250}.{serial % 250 + 1}"
