"""Host preparation in one Debian guest whose only way out is the lab's proxy. The tests run in order."""

import json
import os
import signal
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.process import free_port
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._base.waiting import NotYet, wait_for
from ansible_collections.machinist.k8s.plugins.module_utils._host import packages, runtime, staging, system, trust
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Job, Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.setup_scripts import SetupItem, setup_script
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Login
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._image import hypervisor
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_bundle, ensure_node_image
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.route import SshRoute
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Packages, Proxy, Registry, Ssh
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec, MachineSpec, PoolSpec
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version

from tests.lab import repository

pytestmark = pytest.mark.slow

ARCHITECTURE = hypervisor.host_architecture()
OLD, NEW = Version(1, 33, 4), Version(1, 34, 3)
PLAIN = ClusterSpec(name="lab", pools=(), packages=Packages(repository="https://packages.test/core:/stable:/v{minor}"))
CREDENTIALS = Credentials(
    proxy_login=repository.PROXY_LOGIN, registry_passwords={"mirror.test": repository.REGISTRY_PASSWORD}
)
SECONDS = 600
POOL = PoolSpec(name="work")


class Guest:
    def __init__(self, shell):
        self.shell = shell

    def attempt(self, script):
        return self.shell.run(script, timeout=SECONDS)

    def run(self, script):
        result = self.attempt(Script("test", script) if isinstance(script, str) else script)
        assert result.status == 0, result.output + result.errors
        return result.output.strip()

    def prepare(self, cluster, version, source="auto"):
        self.run(trust_of(cluster))
        self.run(system.host_script(cluster, POOL, None))
        self.run(packages.packages_script(cluster.packages, kubeadm=version, kubelet=version, source=source))
        self.run(runtime.runtime_script(cluster, CREDENTIALS, version))

    def pid(self, unit):
        return int(self.run(f"systemctl show -P MainPID {unit}"))

    def state(self):
        files = "find /etc /usr/bin /opt /usr/share/machinist -type f -printf '%p %C@\\n' | sort | md5sum"
        return self.run(f"{files}; systemctl show -P MainPID containerd kubelet")

    def pull(self, image):
        """As the kubelet does it, by a gRPC call of the CRI. Gives the reply's headers."""
        message = bytes([0, 0, 0, 0, len(image) + 4, 10, len(image) + 2, 10, len(image)]) + image.encode()
        return self.run(
            f"printf '{''.join(f'{chr(92)}x{byte:02x}' for byte in message)}' | "
            "curl -sS --retry 5 --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock -D- -o /dev/null "
            "-H content-type:application/grpc --data-binary @- http://localhost/runtime.v1.ImageService/PullImage"
        )


def trust_of(cluster):
    return trust.trust_script(cluster, CREDENTIALS, trust.load_certificates(cluster), trust.no_proxy(cluster, ()))


def start_guest(folder, port):
    image = ensure_node_image(str(NEW), ARCHITECTURE, Progress())
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    user_data = "#cloud-config\n" + json.dumps({"ssh_authorized_keys": [(folder / "key.pub").read_text()]})
    hypervisor.write_seed(folder / "seed.iso", user_data, "instance-id: lab\n", "")
    overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", image.disk, folder / "disk", "8G"]
    subprocess.run(overlay, check=True)
    return subprocess.Popen(
        [
            *hypervisor.machine_arguments(ARCHITECTURE, "tcg"),
            *("-m", "1536", "-kernel", image.kernel, "-initrd", image.initrd, "-append", image.kernel_arguments),
            *("-serial", f"file:{folder}/console", "-device", "virtio-rng-pci"),
            *("-drive", f"file={folder}/disk,if=virtio", "-drive", f"file={folder}/seed.iso,if=virtio,format=raw"),
            *("-netdev", f"user,id=in,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", "virtio-net-pci,netdev=in,romfile="),
        ]
    )


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with repository.CompanyNetwork(tmp_path_factory.mktemp("network")) as network:
        network.add_packages(str(OLD), "1.33.5")
        network.add_packages(str(NEW))
        network.add_image("team/box", ensure_bundle(str(NEW), ARCHITECTURE, Progress()) / "images/busybox.tar")
        yield network


@pytest.fixture(scope="module")
def company(network):
    registries = {
        "registry.test": Registry(mirrors=("https://mirror.test",)),
        "mirror.test": Registry(username=repository.REGISTRY_USER),
    }
    proxy = Proxy(http=f"http://127.0.0.1:{network.port}")
    return replace(PLAIN, proxy=proxy, trusted_cas=(network.ca,), registries=registries)


@pytest.fixture(scope="module")
def guest(tmp_path_factory, network):
    folder, port, dialer = tmp_path_factory.mktemp("guest"), free_port(0, ()), SshDialer()
    login = Login(
        name="lab",
        route=SshRoute(host="127.0.0.1", port=port, direct=True),
        ssh=Ssh(user="debian", private_key_file=str(folder / "key")),
        credentials=Credentials(),
    )

    def wait(check, what):
        return wait_for(check, subject="the guest", what=what, timeout=SECONDS, progress=Progress())

    processes = [start_guest(folder, port)]
    try:
        guest = Guest(wait(lambda: dialer.connect(login), "SSH"))
        guest.run("until [ -e /run/cloud-init/result.json ]; do sleep 1; done")
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {guest.shell.host_key}\n")
        options = ["-F", os.devnull, "-o", f"UserKnownHostsFile={folder}/known_hosts", "-i", folder / "key"]
        tunnel = ["-N", "-R", f"{network.port}:127.0.0.1:{network.port}", "-p", str(port), "debian@127.0.0.1"]
        processes.append(subprocess.Popen(["ssh", *options, *tunnel], stdin=subprocess.DEVNULL))
        wait(lambda: guest.run(f"ss -Hltn sport = {network.port}") or NotYet(), "the tunnel")
        yield guest
    finally:
        dialer.close()
        for process in reversed(processes):
            process.send_signal(signal.SIGKILL)
            process.wait()
        (folder / "disk").unlink()


def test_the_node_image_needs_no_restart_and_no_slow_program(guest):
    before = guest.pid("containerd"), guest.run("cat /etc/containerd/config.toml")
    guest.prepare(PLAIN, NEW)
    assert (guest.pid("containerd"), guest.run("cat /etc/containerd/config.toml")) == before
    # Answers of kubeadm and the kubelet would have been kept here.
    assert guest.run("find /var/lib/machinist -type f") == ""


def test_a_preinstalled_machine_of_another_version_is_refused(guest):
    result = guest.attempt(packages.packages_script(PLAIN.packages, kubeadm=OLD, kubelet=OLD, source="preinstalled"))
    assert result.status
    assert "This machine has kubeadm 1.34.3, but 1.33.4 is needed" in result.errors


def test_swap_goes_and_forwarding_comes(guest):
    guest.run(
        "fallocate -l 16M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap;"
        "echo '/swap none swap sw 0 0' >> /etc/fstab; sysctl net.ipv4.ip_forward=0; modprobe -r br_netfilter"
    )
    guest.run(system.host_script(PLAIN, POOL, None))
    assert guest.run("swapon -a; swapon --show") == ""
    assert guest.run("sysctl -n net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables").split() == ["1", "1"]


def test_the_repository_needs_the_ca(guest, company):
    guest.run(
        "systemctl disable kubelet; rm -r /usr/bin/kube{adm,let,ctl} /usr/lib/systemd/system/kubelet.service*"
        " /usr/share/machinist/image.json /opt/cni /usr/lib/cni; : > /etc/apt/sources.list"
    )
    guest.run(trust_of(replace(company, trusted_cas=())))
    result = guest.attempt(packages.packages_script(company.packages, kubeadm=OLD, kubelet=OLD, source="auto"))
    assert result.status
    assert "certificate" in result.errors
    assert "trusted_cas" in result.errors


def test_packages_come_through_the_proxy_and_are_held(guest, company):
    guest.prepare(company, OLD)
    assert guest.run("kubeadm version; kubelet --version") == "v1.33.4\nKubernetes v1.33.4"
    assert guest.run("apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
    assert guest.run("systemctl is-enabled kubelet") == "enabled"
    assert "proxy" not in guest.run("env; systemctl show-environment").lower()


def test_a_repeat_changes_nothing_and_asks_nobody(guest, company, network):
    guest.run("systemctl start kubelet")
    before = guest.state(), len(network.requests)
    guest.prepare(company, OLD, "repository")
    assert (guest.state(), len(network.requests)) == before


def test_the_next_minor_comes_in_two_steps_and_the_kubelet_keeps_running(guest, company):
    kubelet = guest.pid("kubelet")
    guest.run(packages.packages_script(company.packages, kubeadm=NEW, kubelet=None, source="auto"))
    assert guest.run("kubeadm version; kubelet --version") == "v1.34.3\nKubernetes v1.33.4"
    guest.run(packages.packages_script(company.packages, kubeadm=NEW, kubelet=NEW, source="auto"))
    assert guest.run("kubelet --version") == "Kubernetes v1.34.3"
    assert guest.run("apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
    assert guest.pid("kubelet") == kubelet != 0


def test_an_image_comes_from_the_mirror_with_its_login(guest):
    assert "grpc-status: 0" in guest.pull("registry.test/team/box:1")
    files = "/etc/containerd/config.toml /etc/apt/apt.conf.d/90machinist-proxy /var/lib/machinist/proxy.env"
    assert guest.run(f"stat -c %a {files}").split() == ["600"] * 3


def test_what_is_no_longer_declared_goes(guest, network):
    guest.prepare(PLAIN, NEW)
    assert "proxy" not in guest.run(f"tr '\\0' ' ' < /proc/{guest.pid('containerd')}/environ").lower()
    assert str(network.port) not in guest.run("apt-config dump")
    assert network.ca.splitlines()[2] not in guest.run("cat /etc/ssl/certs/ca-certificates.crt")
    assert "mirror.test" not in guest.run("find /etc/containerd -type f -exec cat {} +")


def test_files_come_from_the_controller_once(guest, tmp_path):
    bundle = ensure_bundle(str(OLD), ARCHITECTURE, Progress())
    (tmp_path / "images").mkdir()
    for name in ("bin", "image.json", "images/kube-scheduler.tar", "images/pause.tar"):
        (tmp_path / name).symlink_to(bundle / name)
    folder = staging.packages_folder(Packages(directory=str(tmp_path)), OLD)
    staged = "find /var/lib/machinist/staged -type f -printf '%f\\n'"

    staging.stage_files(guest.shell, kubeadm_folder=folder, kubelet_folder=folder, control_plane=True, timeout=SECONDS)
    assert "pause.tar" not in guest.run(staged)
    guest.prepare(PLAIN, OLD, "files")
    assert guest.run("kubeadm version -o short; kubelet --version") == "v1.33.4\nKubernetes v1.33.4"
    assert "pinned" in guest.run("ctr -n k8s.io images list | grep kube-scheduler:v1.33.4")
    assert guest.run("cat /usr/share/machinist/image.json") == (bundle / "image.json").read_text().strip()

    before = guest.state()
    staging.stage_files(guest.shell, kubeadm_folder=folder, kubelet_folder=folder, control_plane=True, timeout=SECONDS)
    assert guest.run(staged) == ""
    guest.prepare(PLAIN, OLD, "files")
    assert guest.state() == before


def test_a_setup_script_runs_as_the_ssh_user_and_leaves_no_token(guest):
    item = SetupItem(index=0, startup='false\necho "$(id -un) $PWD $HOME $(sudo id -un) ${#TOKEN}"')
    spec, token = MachineSpec("a", POOL), "abcdef.0123456789abcdef"
    script = setup_script("startup", item, cluster=PLAIN, spec=spec, address="a", token=token)
    guest.run(replace(script, job=Job("1")))
    assert guest.run("cat /var/lib/machinist/logs/startup") == "debian /home/debian /home/debian root 23"
    assert guest.run(f"grep -rlsF -D skip {token} /run/machinist* /tmp /var/tmp /var/lib/machinist || true") == ""
