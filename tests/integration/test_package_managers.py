"""The phase `packages` on the real apt and dnf, in a chroot without a network. The packages hold short scripts."""

import hashlib
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.extras import extras_script
from ansible_collections.machinist.k8s.plugins.module_utils._host.packages import (
    newer_containerd_script,
    packages_script,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.reboot import update_script, why_reboot
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Packages
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import PoolSpec
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version

from tests.lab import debian
from tests.lab.repository import CNI_PLUGINS, apt_files, debian_package, program

OLD, NEW = Version(1, 33, 4), Version(1, 34, 3)
PROGRAMS = ("kubeadm", "kubelet", "kubectl")
MIRROR = Packages(repository="file:///srv/core:/stable:/v{minor}", containerd_repository="file:///srv/docker")
VERSIONS = "kubeadm version; kubelet --version"
CNI = {f"opt/cni/bin/{name}": "#!/bin/sh\n" for name in CNI_PLUGINS}

# What a host has changed is in its own layer over the cached system.
ENTER = """
mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" lab "$2/root" && mount -t proc lab "$2/root/proc" &&
mount --rbind /dev "$2/root/dev" && exec chroot "$2/root" env -i PATH=/usr/sbin:/usr/bin HOME=/root bash /script
"""
# One key, published once when it was to last a day, and again after its renewal.
KEYS = """
gpg() { command gpg -q --batch --armor --passphrase '' "$@"; }
gpg --faked-system-time 20200101T000000 --quick-generate-key ours rsa2048 sign 1d
gpg --export ours > /expired.asc
fingerprint=$(gpg -k --with-colons | grep ^fpr | cut -d: -f10)
gpg --faked-system-time 20200101T120000 --quick-set-expire "$fingerprint" never
gpg --export ours > /renewed.asc
gpg --quick-generate-key stranger rsa2048 sign never
gpg --export stranger > /stranger.asc
"""
RPM = """
Name: {name}
Version: {version}
Release: 150500.1.1
Summary: -
License: none
BuildArch: noarch
AutoReqProv: no
%description
-
%install
cp -r /trees/{name}-{version}/. %{{buildroot}}
%files
{files}
"""


class Host:
    def __init__(self, folder):
        self.lower, self.folder = debian.package_managers(), folder
        for name in ("upper", "work", "root"):
            (folder / name).mkdir()
        for name in ("systemctl", "iptables", "ip", "conntrack"):
            self.write(f"usr/local/bin/{name}", "#!/bin/sh\n")
        self.sh(f"{KEYS}rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*")

    def write(self, path, content):
        (file := self.folder / "upper" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        file.chmod(0o755)

    def run(self, script):
        self.write("script", script.text())
        command = ["unshare", "--mount", "--net", "--pid", "--fork", "sh", "-c", ENTER, "-", self.lower, self.folder]
        return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300)

    def sh(self, body):
        done = self.run(Script("test", body))
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def install(self, version, packages=MIRROR, *, kubelet=True):
        """What it printed if it failed, else nothing."""
        done = self.run(
            packages_script(packages, kubeadm=version, kubelet=version if kubelet else None, source=packages.source)
        )
        return done.stdout if done.returncode else ""

    def publish_debs(self, folder, packages, key, *, suite=""):
        for path, content in apt_files([debian_package(self.folder, *each) for each in packages], suite=suite).items():
            self.write(f"srv/{folder}/{path}", content)
        signing = "gpg -q --batch -u ours --clearsign < Release > InRelease"
        place = f"dists/{suite}" if suite else "."
        self.sh(f"cd /srv/{folder}; cp /{key}.asc {'gpg' if suite else 'Release.key'}; cd {place}; {signing}")

    def publish_rpms(self, folder, packages):
        for name, version, tree in packages:
            for path, text in tree.items():
                self.write(f"trees/{name}-{version}/{path}", text)
            files = "\n".join(f"/{path}" for path in tree)
            self.write(f"specs/{name}-{version}.spec", RPM.format(name=name, version=version, files=files))
        self.sh(
            f"rpmbuild --quiet -bb -D '_rpmdir /srv/{folder}' -D '__os_install_post %nil' /specs/*; rm /specs/*\n"
            f"rpmsign -D '_gpg_name ours' --addsign /srv/{folder}/*/*.rpm; createrepo_c -q /srv/{folder}\n"
            f"cp /renewed.asc /srv/{folder}/repodata/repomd.xml.key"
        )


def kubernetes(*versions):
    programs = [(name, str(v), {f"usr/bin/{name}": program(name, v)}) for v in versions for name in PROGRAMS]
    return [*programs, ("kubernetes-cni", "1.7.1", CNI)]


def one_program(name, version, path):
    return name, version, {f"usr/bin/{path}": "#!/bin/sh\n"}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def with_containerd(host):
    host.write("usr/bin/containerd", "#!/bin/sh\n")
    return host


def test_dnf_installs_the_exact_versions_and_no_update_moves_them(host):
    host.sh("rm /usr/bin/apt-get; echo ID=rocky > /etc/os-release; mkdir -p /etc/dnf/vars /etc/yum.repos.d")
    host.write("etc/dnf/vars/releasever", "9")
    host.publish_rpms("core:/stable:/v1.33/rpm", kubernetes(OLD, Version(1, 33, 40)))
    host.publish_rpms("core:/stable:/v1.34/rpm", [*kubernetes(NEW), one_program("cri-tools", "1.34.0", "crictl")])
    host.publish_rpms(
        f"docker/linux/centos/9/{host.sh('uname -m')}/stable", [one_program("containerd.io", "2", "containerd")]
    )
    host.sh("cp /renewed.asc /srv/docker/linux/centos/gpg")

    wrong = host.install(OLD, replace(MIRROR, key=str(host.folder / "upper/stranger.asc")), kubelet=False)
    assert "give packages.key" in wrong
    assert host.install(OLD) == ""
    assert host.sh(f"{VERSIONS}; command -v containerd") == "v1.33.4\nKubernetes v1.33.4\n/usr/bin/containerd"
    assert host.sh(f"dnf -qy upgrade &> /dev/null || true; {VERSIONS}") == "v1.33.4\nKubernetes v1.33.4"

    assert host.install(NEW, kubelet=False) == ""
    assert host.sh(VERSIONS) == "v1.34.3\nKubernetes v1.33.4"
    assert host.install(NEW) == ""
    assert host.sh(f"{VERSIONS}; command -v crictl") == "v1.34.3\nKubernetes v1.34.3\n/usr/bin/crictl"


def test_an_expired_key_is_named_and_that_of_a_newer_minor_or_the_users_is_taken(with_containerd):
    host = with_containerd
    host.publish_debs("core:/stable:/v1.33/deb", kubernetes(OLD, Version(1, 33, 5)), "expired")
    said = host.install(OLD)
    assert "apt rejects the repository" in said
    assert "packages.source: download" in said

    assert host.install(OLD, replace(MIRROR, key=str(host.folder / "upper/renewed.asc"))) == ""
    for minor, key in ((34, "expired"), (35, "renewed")):
        host.publish_debs(f"core:/stable:/v1.{minor}/deb", kubernetes(Version(1, minor, 3)), key)
    assert host.install(NEW) == ""
    assert host.sh(f"{VERSIONS}; apt-mark showhold").split() == ["v1.34.3", "Kubernetes", "v1.34.3", *sorted(PROGRAMS)]


def test_dockers_containerd_on_apt(host):
    host.publish_debs("core:/stable:/v1.34/deb", kubernetes(NEW), "renewed")
    dockers = [one_program("containerd.io", "2.2.0", "containerd")]
    host.publish_debs("docker/linux/debian", dockers, "renewed", suite="trixie")
    assert host.install(NEW, replace(MIRROR, containerd="docker")) == ""
    assert host.sh("dpkg-query -W containerd.io").split() == ["containerd.io", "2.2.0-1.1"]


def containerd(name, version):
    return name, version, {"usr/bin/containerd": f"#!/bin/sh\necho containerd {name} v{version} abc\n"}


def with_own_source(host, family, packages):
    if family == "apt":
        host.publish_debs("own", packages, "renewed")
        host.sh("echo 'deb [trusted=yes] file:///srv/own ./' > /etc/apt/sources.list; apt-get -qq update")
        return "apt-get -qy install"
    host.sh("rm /usr/bin/apt-get; echo ID=rocky > /etc/os-release; mkdir -p /etc/dnf/vars /etc/yum.repos.d")
    host.write("etc/dnf/vars/releasever", "9")
    host.publish_rpms("own", packages)
    host.write("etc/yum.repos.d/own.repo", "[own]\nbaseurl=file:///srv/own\ngpgcheck=0\n")
    return "dnf -qy install"


@pytest.mark.parametrize("family", ["apt", "dnf"])
def test_containerd_1_gives_way_to_dockers(host, family):
    old = containerd("containerd" if family == "apt" else "containerd.io", "1.7.28")
    host.sh(f"{with_own_source(host, family, [old])} {old[0]}")
    if family == "apt":
        host.publish_debs("docker/linux/debian", [containerd("containerd.io", "2.2.0")], "renewed", suite="trixie")
    else:
        host.publish_rpms(f"docker/linux/centos/9/{host.sh('uname -m')}/stable", [containerd("containerd.io", "2.2.0")])
        host.sh("cp /renewed.asc /srv/docker/linux/centos/gpg")
    done = host.run(newer_containerd_script(MIRROR))
    assert (done.returncode, host.sh("containerd --version")) == (0, "containerd containerd.io v2.2.0 abc"), done.stdout


@pytest.mark.parametrize("family", ["apt", "dnf"])
def test_extra_packages_go_with_their_key_unless_they_were_there_before(host, family):
    def declare(*names):
        done = host.run(extras_script(PoolSpec(name="work", packages=Packages(extra=names)), []))
        assert done.returncode == 0, done.stdout
        return host.sh("cd /usr/bin; ls ours theirs 2> /dev/null || true").split()

    install = with_own_source(host, family, [one_program(name, "1", name) for name in ("ours", "theirs")])
    host.sh(f"{install} theirs")
    assert declare("ours", "theirs") == ["ours", "theirs"]
    assert declare() == ["theirs"]


def test_a_download_takes_the_place_of_a_package_once_it_has_its_checksum(with_containerd):
    host = with_containerd
    host.publish_debs("core:/stable:/v1.33/deb", kubernetes(OLD), "renewed")
    assert host.install(OLD) == ""
    folder = f"srv/dl/release/v{NEW}/bin/linux/{host.sh('dpkg --print-architecture')}"
    download = Packages(source="download", download_url="file:///srv/dl/")
    assert "Check the version, packages.download_url" in host.install(NEW, download)
    for name in PROGRAMS:
        host.write(f"{folder}/{name}", program(name, NEW) + "# changed on the way\n")
        host.write(f"{folder}/{name}.sha256", hashlib.sha256(program(name, NEW).encode()).hexdigest())
    assert "does not have the checksum" in host.install(NEW, download)
    assert host.sh(VERSIONS) == "v1.33.4\nKubernetes v1.33.4"

    for name in PROGRAMS:
        host.write(f"{folder}/{name}", program(name, NEW))
    assert host.install(NEW, download) == ""
    assert host.sh(VERSIONS) == "v1.34.3\nKubernetes v1.34.3"
    assert host.sh("find /var/lib/machinist/staged /etc/apt/sources.list.d -type f") == ""


def wants_reboot(host):
    return why_reboot(SimpleNamespace(run=lambda script, timeout: Result(0, host.sh(script.body))))


def with_kernel(version):
    return "kernel", version, {f"boot/vmlinuz-{version}": "a kernel"}


def test_system_updates_by_apt_leave_kubernetes_alone_held_or_not_and_a_new_kernel_asks_for_a_restart(with_containerd):
    host = with_containerd
    host.publish_debs(
        "core:/stable:/v1.33/deb", [*kubernetes(OLD, Version(1, 33, 5)), with_kernel("1"), with_kernel("2")], "renewed"
    )
    assert host.install(OLD) == ""
    host.sh("apt-get -qy install kernel=1-*; apt-mark unhold kubelet; rm /boot/vmlinuz-1")
    assert wants_reboot(host) == ""
    assert host.run(update_script()).returncode == 0
    assert host.sh(f"{VERSIONS}; apt-mark showhold") == "v1.33.4\nKubernetes v1.33.4\nkubeadm\nkubectl"
    assert wants_reboot(host) == "a kernel was installed after its boot"
    host.sh("echo 'deb [trusted=yes] file:///absent ./' > /etc/apt/sources.list")
    assert "nothing was updated" in host.run(update_script()).stdout


def test_system_updates_by_dnf_leave_kubernetes_alone_even_from_the_users_own_repository(host):
    host.sh("rm /usr/bin/apt-get; mkdir -p /etc/dnf/vars /etc/yum.repos.d; echo 9 > /etc/dnf/vars/releasever")
    tools = [("tool", version, {"usr/bin/tool": f"#!/bin/sh\necho {version}\n"}) for version in "12"]
    host.publish_rpms("own", [*kubernetes(OLD, Version(1, 33, 5)), *tools])
    host.write("etc/yum.repos.d/own.repo", "[own]\nname=own\nbaseurl=file:///srv/own\ngpgcheck=0\n")
    host.sh("dnf -qy install kubeadm-1.33.4 kubelet-1.33.4 tool-1")
    assert host.run(update_script()).returncode == 0
    assert host.sh(f"{VERSIONS}; tool") == "v1.33.4\nKubernetes v1.33.4\n2"
    assert wants_reboot(host) == ""
