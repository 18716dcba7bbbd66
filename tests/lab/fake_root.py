"""A folder that scripts take for a Red Hat host. They run chrooted in namespaces of their own, without a network.

Their PATH holds a few text and file tools, read-only, and recording stand-ins for all that would change a machine.
"""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result

from tests.lab.repository import CNI_PLUGINS, program

TOOLS = "awk bash cat chmod chown cp cut env flock grep id install ln mkdir mktemp mv rm rmdir sed sha256sum stat touch"
TOOLS += " base64 find sleep sort sync tail"

_ENTER = """
mount --bind /usr "$1/host" && mount -o remount,bind,ro "$1/host" && mount --bind /dev/null "$1/dev/null" &&
mount --rbind /proc "$1/processes" &&
exec chroot "$1" /usr/bin/env -i PATH=/usr/bin /usr/bin/bash /script
"""

# What a stand-in does stays in /state, so that equal trees mean equal machines.
STAND_INS = {
    "systemctl": """
        [ "$1" != -q ] || shift
        case $1 in
          is-active) [ -e /state/running-$2 ] ;;
          enable) mkdir -p /etc/systemd/system/multi-user.target.wants
                  ln -sf "/usr/lib/systemd/system/$2" /etc/systemd/system/multi-user.target.wants/ ;;
          mask) : > /state/masked-$2 ;;
          start | restart)
            if [ $1 = start ] && [ -e /state/running-$2 ]; then exit; fi
            cat /etc/containerd/config.toml /var/lib/machinist/proxy.env /state/bundle > /state/running-$2 2> /dev/null
            true ;;
        esac""",
    "dnf": """
        echo "${https_proxy:-} ${SYSTEMD_OFFLINE:-}" > /state/dnf-environment
        [[ $* != *" list "* ]] || exit 1
        for name; do [ ! -d "/packages/$name" ] || cp -r "/packages/$name/." /; done""",
    "update-ca-trust": "cat /etc/pki/ca-trust/source/anchors/* > /state/bundle 2> /dev/null; true",
    "swapoff": "echo Filename > /proc/swaps",
    "swapon": "",
    "modprobe": "[ ! -e /state/lean-kernel ] || [ -e /state/extra-modules ] && mkdir -p /sys/module/$1",
    "uname": "echo 6.12.0-55.el10.x86_64",
    "sysctl": '[ "$2" != -p ] || cp "$3" /state/sysctl',
    "getenforce": "[ -e /state/permissive ] && echo Permissive || echo Enforcing",
    "setenforce": ": > /state/permissive",
    "firewall-cmd": """
        file=/state/firewall
        for word; do case $word in
          --info-policy=*) [ -e /state/policy ]; exit ;;
          --reload) cp /etc/firewalld/policies/* /state/policy; cp /state/firewall{-permanent,} 2> /dev/null ;;
          --remove-ingress-zone=*) rm -f /state/policy ;;
          --permanent) file=/state/firewall-permanent ;;
          --add-*) printf '%s ' "${word#*=}" >> $file ;;
          --remove-*) sed -i "s|${word#*=} ||" $file ;;
          --list-*) cat $file 2> /dev/null ;;
        esac; done; true""",
    "curl": "false",
}
CONTAINERD = '[ "$1" != --version ] || echo "containerd containerd.io v$(< /state/containerd-version) abc"'
CONTAINERD += '\n[ "$4" != dump ] || [ -e /state/no-logins ] || cat "$2"'
CTR = """
    case $* in
      *"images list"*) cat /state/images 2> /dev/null; true ;;
      *"images label"*) echo "$5" >> /state/images ;;
    esac"""


@functools.cache
def _has_namespaces():
    return shutil.which("unshare") and not subprocess.run(["unshare", "-Urmn", "true"], capture_output=True).returncode


def recording(name, body):
    return f'#!/bin/bash\necho "{name} $*" >> /calls\n{body}\n'


class FakeRoot:
    """Also a Shell."""

    def __init__(self, folder):
        if not _has_namespaces():
            pytest.skip("needs user namespaces")
        self.folder, self.uploads = folder, []
        for name in ("host", "processes", "tmp", "run", "state", "usr/bin", "usr/lib"):
            (folder / name).mkdir(parents=True)
        links = {"bin": "usr/bin", "lib": "usr/lib", "lib64": "host/lib64", "usr/lib64": "/host/lib64"}
        for library in (*Path("/usr/lib").glob("*-linux-gnu"), *Path("/usr/lib").glob("ld-linux*")):
            links[f"usr/lib/{library.name}"] = f"/host/lib/{library.name}"
        for tool in TOOLS.split():
            links[f"usr/bin/{tool}"] = Path(
                "/host", Path(shutil.which(tool, path="/usr/bin")).resolve().relative_to("/usr")
            )
        for link, target in links.items():
            (folder / link).symlink_to(target)
        for name, body in STAND_INS.items():
            self.write(f"/usr/bin/{name}", recording(name, body))
        self.write("/dev/null", "")
        self.path("/dev/fd").symlink_to("/processes/self/fd")
        self.write("/etc/os-release", "ID=rocky\n")
        self.write("/state/containerd-version", "1.7.28")
        self.write("/packages/containerd.io/etc/containerd/config.toml", 'disabled_plugins = ["cri"]\n')
        self.write("/packages/containerd.io/usr/bin/containerd", recording("containerd", CONTAINERD))
        self.write("/packages/containerd.io/usr/bin/ctr", recording("ctr", CTR))
        for package, name in (("iptables", "iptables"), ("iproute", "ip"), ("conntrack-tools", "conntrack")):
            self.write(f"/packages/{package}/usr/bin/{name}", "#!/bin/bash\n")
        for plugin in CNI_PLUGINS:
            self.write(f"/packages/kubernetes-cni/opt/cni/bin/{plugin}", "#!/bin/bash\n")

    def offer(self, version):
        for name in ("kubeadm", "kubelet", "kubectl"):
            # The padding gives each version another size, as real programs have.
            body = program(name, version) + "#" * version.minor
            self.write(f"/packages/{name}-{version}/usr/bin/{name}", recording(name, body))

    def install(self, *packages):
        for package in packages:
            shutil.copytree(self.folder / "packages" / package, self.folder, dirs_exist_ok=True)

    def path(self, path):
        return self.folder / path.lstrip("/")

    def read(self, path):
        return self.path(path).read_text()

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)
        self.path(path).chmod(0o755 if text.startswith("#!") else 0o644)

    def run(self, script, *, timeout=120, prologue=""):
        self.write("/script", prologue + script.text())
        command = ["unshare", "-Urmn", "sh", "-c", _ENTER, "sh", self.folder]
        environment = {"PATH": "/usr/sbin:/usr/bin"}
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment)
        self.path("/script").unlink()
        return Result(done.returncode, done.stdout, done.stderr)

    def upload(self, files, *, timeout):
        for source, target in files:
            shutil.copy(source, self.path(target))
            self.uploads.append(source.name)

    def apply(self, *scripts):
        """The calls of stand-ins that the scripts made."""
        self.write("/calls", "")
        for script in scripts:
            result = self.run(script)
            assert result.status == 0, result.output + result.errors
        return self.read("/calls").splitlines()

    def failure(self, script):
        result = self.run(script)
        assert result.status
        return result.errors

    def files(self, *folders):
        found = (file for folder in folders for file in self.path(folder).rglob("*"))
        return {
            str(file.relative_to(self.folder)): (file.read_text(), file.stat().st_mode)
            for file in found
            if not file.is_symlink() and file.is_file()
        }
