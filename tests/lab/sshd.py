"""Real sshd on loopback. Each host has its own mount and process namespaces, so nothing it does stays on this machine.

/etc and /usr are overlays; /var/lib, /var/log, /var/cache, /run, /home, /root and /opt start empty. Other folders, such
as /tmp, are shared. So are the network and the kernel, which a host has no right to change: fake the programs that try.
"""

import functools
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Login
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.route import SshRoute
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Ssh

from tests.lab.apiserver import eventually

FAKES = "/run/lab/bin"
PATH = f"{FAKES}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CAPTURE = {"capture_output": True, "text": True, "env": {"PATH": PATH}, "cwd": "/"}
UNSHARE = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITHOUT_KERNEL_RIGHTS = ["setpriv", "--bounding-set=-net_admin,-sys_admin,-sys_boot,-sys_module,-sys_rawio,-sys_time"]

# Process 1 of the host. It ends when standard input closes, however the test process ends, and takes all others along.
INIT = r"""
set -e
mount -t tmpfs -o mode=755 lab /run
mkdir -p /run/sshd /run/lab/bin
for folder in /etc /usr; do
  layer=/run/lab/layers$folder
  mkdir -p $layer/upper $layer/work
  mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work lab $folder
done
for folder in /var/lib /var/log /var/cache /home /root /opt; do mount -t tmpfs -o mode=755 lab $folder; done
echo "$1" > /proc/sys/kernel/hostname
for folder in /proc/sys /sys; do mount --bind -o ro $folder $folder; done
ln -s /bin/true /run/lab/bin/sync  # The real one would wait for every disk of this machine.
rm -rf /etc/hosts /etc/hostname /etc/machine-id /etc/sudoers.d /etc/kubernetes /etc/ssh/ssh_host_*
mkdir /etc/sudoers.d
echo "127.0.0.1 localhost $1" > /etc/hosts
echo "$1" > /etc/hostname
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
printf 'Defaults secure_path="%s"\nroot ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n' "$PATH" > /etc/sudoers
sed -i 's/^root:[^:]*:/root:*:/' /etc/shadow
printf '%s required pam_%s\n' auth 'unix.so nodelay' account unix.so session permit.so > /etc/pam.d/sudo
echo ready
read -r _
"""
CONFIG = f"""\
ListenAddress 127.0.0.1
PidFile none
UsePAM no
PermitRootLogin yes
KbdInteractiveAuthentication no
LogLevel VERBOSE
MaxStartups 200
SetEnv PATH={PATH}
Subsystem sftp internal-sftp
"""


@functools.cache
def _obstacle():
    missing = [name for name in ("sshd", "sudo", "unshare", "nsenter", "setpriv") if not shutil.which(name, path=PATH)]
    if missing:
        return f"{', '.join(missing)} not installed"
    if os.geteuid():
        return "only root can make their namespaces"
    trial = subprocess.run([*UNSHARE, "bash", "-c", INIT, "init", "trial"], input="\n", **_CAPTURE)
    return trial.stderr.strip() if trial.returncode else ""


class SshHost:
    """Use as a context manager; it skips the test where namespaces cannot be made.

    It has `name`, `port`, `host_key`, `known_hosts` (a file that lists it) and `key_file`, which logs in as root.
    `settings` are lines for sshd_config, and win over ours. Hosts with one `folder` share those two files.
    """

    def __init__(self, folder, name="host", *, settings=(), key_types=("ed25519",)):
        self.name = name
        self.folder = Path(folder)
        self.key_file = self.folder / "id_lab"
        self.known_hosts = self.folder / "known_hosts"
        self._settings = settings
        self._key_types = key_types
        self._sshd = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        if _obstacle():
            pytest.skip(f"No SSH test hosts: {_obstacle()}.")
        ensure_key(self.key_file)
        self._init = subprocess.Popen(
            [*UNSHARE, "bash", "-c", INIT, "init", self.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
            cwd="/",
            start_new_session=True,
        )
        try:
            if self._init.stdout.readline() != b"ready\n":
                raise RuntimeError(f"The namespaces of {self.name} could not be set up.")
            (self._pid,) = _children(self._init.pid)
            self.write("/root/.ssh/authorized_keys", public_key_of(self.key_file) + "\n")
            self.new_host_keys()
            with self.known_hosts.open("a") as file:
                file.write(f"[127.0.0.1]:{self.port} {self.host_key}\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._init.communicate(timeout=120)
        if self._sshd:
            self._sshd.wait(120)

    def login(self, *, ssh=None, credentials=None, **changes):
        """A Login as a given host, as root with `key_file`. `ssh` and `credentials` are mappings of their fields."""
        settings = {"user": "root", "private_key_file": str(self.key_file), "known_hosts_file": str(self.known_hosts)}
        fields = {"name": self.name, "route": SshRoute(host="127.0.0.1", port=self.port), "given": True, **changes}
        settings |= {"config_file": os.devnull, **(ssh or {})}
        return Login(ssh=Ssh(**settings), credentials=Credentials(**(credentials or {})), **fields)

    def path(self, path):
        """A path of the host as a Path that works from outside. An absolute symbolic link on it leads outside."""
        return Path(f"/proc/{self._pid}/root{path}")

    def read(self, path):
        return self.path(path).read_bytes().decode()

    def write(self, path, content, mode=0o644):
        self.run('mkdir -p "${1%/*}"; rm -f "$1"; cat > "$1"; chmod "$2" "$1"', path, f"{mode:o}", stdin=content)

    def fake(self, program, body):
        """Put a bash script first on the PATH of logins and of sudo."""
        self.write(f"{FAKES}/{program}", f"#!/bin/bash\n{body}\n", 0o755)

    def run(self, script, *arguments, stdin=""):
        """Run bash as root on the host, without SSH, and return its output."""
        done = subprocess.run([*self._enter(), "bash", "-ec", script, "lab", *arguments], input=stdin, **_CAPTURE)
        if done.returncode:
            raise RuntimeError(f"{script} failed on {self.name}: {done.stderr}")
        return done.stdout

    def add_user(self, name, *, password="", sudo="nopasswd", keys=None, shell="/bin/bash"):
        """`sudo` is "nopasswd", "password" or None. `keys` are public key lines; by default that of `key_file`."""
        self.run('useradd -l -m -p "*" -s "$2" "$1"', name, shell)
        if password:
            self.run("chpasswd -c SHA256", stdin=f"{name}:{password}\n")
        if sudo:
            tag = "NOPASSWD:" if sudo == "nopasswd" else "PASSWD:"
            self.write(f"/etc/sudoers.d/{name}", f"{name} ALL=(ALL) {tag} ALL\n", 0o440)
        lines = [public_key_of(self.key_file)] if keys is None else keys
        self.write(f"/home/{name}/.ssh/authorized_keys", "".join(f"{line}\n" for line in lines))

    def new_host_keys(self):
        """As after a new installation. They count from the next `start`."""
        script = 'rm -f /etc/ssh/ssh_host_*; for t; do ssh-keygen -q -t $t -N "" -f /etc/ssh/ssh_host_${t}_key; done'
        self.run(script, *self._key_types)
        self.host_keys = {
            kind: " ".join(self.read(f"/etc/ssh/ssh_host_{kind}_key.pub").split()[:2]) for kind in self._key_types
        }
        self.host_key = self.host_keys[self._key_types[0]]

    def log(self):
        return self.read("/run/lab/sshd.log")

    def logins(self):
        """How many there were since `start`."""
        return self.log().count("Accepted publickey") + self.log().count("Accepted password")

    def start(self):
        keys = [f"HostKey /etc/ssh/ssh_host_{kind}_key" for kind in self._key_types]
        self.write("/etc/ssh/sshd_config", "\n".join([f"Port {self.port}", *keys, *self._settings, CONFIG]))
        self.path("/run/lab/sshd.log").write_text("")
        command = [*self._enter(), shutil.which("sshd", path=PATH), "-D", "-E", "/run/lab/sshd.log"]
        self._sshd = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={"PATH": PATH}, start_new_session=True)
        eventually(lambda: self._sshd.poll() is not None or "Server listening" in self.log(), "sshd to listen")
        if self._sshd.poll() is not None:
            raise RuntimeError(f"sshd of {self.name} ended:\n{self.log()}")

    def stop(self):
        """End sshd and its connections. Files stay, and so does whatever a login has started."""
        self.drop_connections()
        (listener,) = _children(self._sshd.pid)
        os.kill(listener, signal.SIGTERM)
        self._sshd.wait(120)

    def restart(self):
        self.stop()
        self.start()

    def drop_connections(self, how=signal.SIGKILL):
        """With SIGSTOP they stay open and answer nothing, as on a machine that has lost power."""
        (listener,) = _children(self._sshd.pid)
        servers = _children(listener)
        for server in servers:
            with suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{server}/comm").read_text().startswith("sshd"):
                    servers += _children(server)
                    os.kill(server, how)

    def _enter(self):
        return ["nsenter", f"--target={self._pid}", "--mount", "--uts", "--pid", *WITHOUT_KERNEL_RIGHTS]


def _children(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return found
