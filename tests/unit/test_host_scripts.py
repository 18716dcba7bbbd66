"""The scripts of host preparation, run by bash against stand-ins for the Red Hat family's programs."""

import json
import random
import shutil
import tomllib
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host import (
    packages,
    reset,
    runtime,
    staging,
    system,
    trust,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import kube_vip_manifest
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import WARNING, Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.undo_kubeadm import UNDO_KUBEADM
from ansible_collections.machinist.k8s.plugins.module_utils._image.archives import File, write_tree
from ansible_collections.machinist.k8s.plugins.module_utils._model.containerd import is_unlisted
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import (
    Kubeadm,
    KubeVip,
    Packages,
    Proxy,
    Registry,
)
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec, PoolSpec, Role
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version

from tests.lab.fake_root import FakeRoot, recording
from tests.lab.repository import CNI_PLUGINS, certificate, pem

OLD, NEW = Version(1, 33, 4), Version(1, 34, 3)
PASSWORD = "a\"b\\c'$(touch /hit)&\n[registry.é"
CREDENTIALS = Credentials(proxy_login="al ice:p@ss:'", registry_passwords={"docker.io": PASSWORD})
PLAIN = ClusterSpec(name="lab", pools=())
COMPANY = replace(
    PLAIN,
    proxy=Proxy(http="http://proxy.test:3128"),
    trusted_cas=(pem(certificate("CA")),),
    registries={
        "docker.io": Registry(mirrors=("https://a.test/", "http://b.test/v2/hub"), username="robot"),
        "own.test:5000": Registry(insecure=True),
    },
)
CONFIG = "/etc/containerd/config.toml"


@pytest.fixture
def host(tmp_path):
    host = FakeRoot(tmp_path / "root")
    host.offer(OLD)
    host.offer(NEW)
    host.write("/etc/fstab", "/dev/a / xfs defaults 0 0\n/dev/b\tnone swap defaults 0 0\n/dev/c /swap xfs rw 0 0\n")
    host.write("/proc/swaps", "Filename\n/dev/b partition\n")
    host.write("/etc/selinux/config", "SELINUX=enforcing\n")
    return host


def install(kubeadm=NEW, kubelet=NEW, source="auto"):
    return packages.packages_script(Packages(), kubeadm=kubeadm, kubelet=kubelet, source=source)


def configure(cluster=PLAIN):
    return runtime.runtime_script(cluster, CREDENTIALS, NEW)


def prepare(cluster=PLAIN, **pool):
    return system.host_script(cluster, PoolSpec(name="work", **pool), cluster.network.pod_cidr)


def all_scripts(cluster):
    first = trust.trust_script(cluster, CREDENTIALS, trust.load_certificates(cluster), trust.no_proxy(cluster, ()))
    return [first, prepare(cluster), install(), configure(cluster)]


def test_a_bare_host_is_prepared_once_and_company_settings_can_be_taken_back(host):
    calls = host.apply(*all_scripts(COMPANY))
    assert (
        "dnf -y --enablerepo=machinist-* install containerd.io iptables iproute conntrack-tools kubernetes-cni "
        "kubeadm-1.34.3 kubelet-1.34.3 kubectl-1.34.3"
    ) in calls
    assert host.read("/state/dnf-environment") == "http://al%20ice:p%40ss%3A%27@proxy.test:3128 1\n"
    assert "/linux/centos/$releasever/$basearch/stable\n" in host.read("/etc/yum.repos.d/machinist-containerd.repo")
    assert [line[0] for line in host.read("/etc/fstab").splitlines()] == ["/", "#", "/"]
    assert {"swapoff -a", "setenforce 0", "modprobe br_netfilter", "systemctl -q enable kubelet.service"} < set(calls)
    assert host.read("/etc/selinux/config") == "SELINUX=permissive\n"
    assert host.read("/state/firewall") == host.read("/state/firewall-permanent")
    assert host.read("/state/firewall").split() == [*system.PORTS, "4177/udp", "10.244.0.0/16"]
    assert host.read("/state/bundle") == COMPANY.trusted_cas[0]
    secret = {
        path: mode for path, (text, mode) in host.files("/etc", "/var").items() if "robot" in text or "%40" in text
    }
    assert secret == {CONFIG[1:]: 0o100600, "var/lib/machinist/proxy.env": 0o100600}

    before = host.files("/etc", "/state")
    calls = host.apply(*all_scripts(COMPANY))
    assert host.files("/etc", "/state") == before
    assert {call.split()[0] for call in calls} == {"sysctl", "getenforce", "firewall-cmd", "systemctl"}
    assert [call for call in calls if "systemctl" in call] == ["systemctl start containerd.service"]

    host.apply(*all_scripts(PLAIN))
    assert host.read("/state/running-containerd.service") == host.read(CONFIG)
    left = repr(host.files("/etc", "/var"))
    assert [word for word in ("robot", "proxy", "CERTIFICATE", ".test") if word in left] == []


@pytest.mark.parametrize("seed", range(2))
def test_being_killed_again_and_again_ends_in_the_same_machine(host, tmp_path, seed):
    host.install("containerd.io")
    host.write("/state/running-containerd.service", "")
    killed = FakeRoot(tmp_path / "killed")
    for folder in ("etc", "state", "proc", "packages"):
        shutil.copytree(host.path(folder), killed.path(folder), dirs_exist_ok=True)
    killed.install("containerd.io")
    chance, kills = random.Random(seed), 0
    for script in all_scripts(COMPANY):
        host.apply(script)
        for _ in range(2):
            prologue = (
                f"set -T; steps={chance.randint(1, 9)}\n"
                "trap 'if [[ $BASH_COMMAND == @(mv|rm|:|sed|swapoff|systemctl|update-ca-trust|unattended)\\ * ]] && "
                "((--steps == 0)); then kill -9 $$; fi' DEBUG\n"
            )
            kills += killed.run(script, prologue=prologue).status == -9
        killed.apply(script)
    assert kills
    assert killed.files("/etc", "/state", "/opt") == host.files("/etc", "/state", "/opt")


def test_a_control_plane_alone_opens_etcds_ports_and_selinux_can_be_kept(host):
    assert "2379-2380/tcp" not in system.PORTS
    assert "setenforce 0" not in host.apply(prepare(role=Role.CONTROL_PLANE, selinux="keep"))
    assert {"6443/tcp", "2379-2380/tcp"} < set(host.read("/state/firewall").split())
    assert host.read("/etc/selinux/config") == "SELINUX=enforcing\n"


@pytest.fixture
def claimed(host):
    host.install("containerd.io", "iptables", "iproute", "conntrack-tools")
    host.write("/proc/sys/net/ipv4/ip_forward", "0\n")
    host.write("/etc/containerd/certs.d/docker.io/hosts.toml", "# mine\n")
    for scope in ("", "-permanent"):
        host.write(f"/state/firewall{scope}", "22/tcp 10250/tcp ")
    for name, text in (("machine.json", "uid"), ("format", "1"), ("found/folders", "")):
        host.write(f"/var/lib/machinist/{name}", text)
    return host


def test_a_reset_takes_back_every_setting_and_secret_and_no_other(claimed):
    before = claimed.files("/etc", "/var")
    claimed.apply(*all_scripts(COMPANY), configure(replace(COMPANY, registries={"docker.io": Registry(username="x")})))
    calls = claimed.apply(reset.reset_script("uid"))
    assert claimed.files("/etc", "/var") == {path: facts for path, facts in before.items() if "/machinist/" not in path}
    assert [claimed.read(f"/state/firewall{scope}") for scope in ("", "-permanent")] == ["22/tcp 10250/tcp "] * 2
    assert claimed.read("/state/bundle") == ""
    assert {
        "setenforce 1",
        "swapon /dev/b",
        "systemctl -q unmask swap.target",
        "sysctl -q -e -w net.ipv4.ip_forward=0",
        "systemctl -q disable kubelet.service",
        "systemctl stop containerd.service",
    } < set(calls)


@pytest.mark.parametrize("released", [False, True])
def test_a_configuration_that_was_edited_since_or_never_noted_loses_only_our_logins(claimed, released):
    if released:
        shutil.rmtree(claimed.path("/var/lib/machinist/found"))
    claimed.apply(*all_scripts(COMPANY))
    claimed.write(CONFIG, "# edited\n" * (not released) + claimed.read(CONFIG))
    if released:
        claimed.path("/var/lib/machinist/changes").unlink()
    claimed.apply(reset.reset_script("uid"))
    assert ("# edited" in claimed.read(CONFIG)) != released
    left = repr(claimed.files("/etc"))
    assert [word for word in ("robot", "proxy", "CERTIFICATE", "machinist") if word in left] == []


def test_swap_stays_when_the_kubelet_allows_it(host):
    cluster = replace(PLAIN, kubeadm=Kubeadm(kubelet_configuration={"failSwapOn": False}))
    assert "swapoff -a" not in host.apply(prepare(cluster))
    assert "#" not in host.read("/etc/fstab")


def test_kubeadm_and_the_kubelet_come_from_their_own_minors(host):
    calls = host.apply(install(NEW, OLD))
    assert any(call.endswith("kubeadm-1.34.3 kubelet-1.33.4 kubectl-1.33.4") for call in calls)
    repositories = host.read("/etc/yum.repos.d/machinist-kubernetes.repo")
    assert ("v1.34/rpm/\n" in repositories, "v1.33/rpm/\n" in repositories) == (True, True)
    assert repositories.count("enabled=0") == 2


def test_wrong_versions_are_named(host):
    assert "has no kubeadm, but 1.34.3 is needed" in host.failure(install(source="preinstalled"))
    host.install("kubeadm-1.34.3", "kubelet-1.33.4")
    assert "has kubelet 1.33.4, but 1.34.3 is needed" in host.failure(install(source="preinstalled"))
    assert "/usr/bin/kubeadm is 1.34.3" in host.failure(install(Version(1, 34, 9), None))


def test_files_bring_a_runtime_and_images_wait_for_it(host, tmp_path):
    folder = tmp_path / "1.34.3"
    for package in ("kubeadm-1.34.3", "kubelet-1.34.3", "kubectl-1.34.3", "containerd.io"):
        shutil.copytree(host.path(f"/packages/{package}/usr"), folder, dirs_exist_ok=True)
    for name in ("runc", "containerd-shim-runc-v2"):
        (folder / "bin" / name).write_text("")
    shutil.copytree(host.path("/packages/kubernetes-cni/opt/cni/bin"), folder / "cni")
    (folder / "images").mkdir()
    write_tree(folder / "images/a b.tar", {"manifest.json": File(json.dumps([{"RepoTags": ["box:1"]}]))})
    host.install("iptables", "iproute", "conntrack-tools")
    assert staging.packages_folder(Packages(directory=f"{tmp_path}/{{version}}"), NEW) == folder

    staging.stage_files(host, kubeadm_folder=folder, kubelet_folder=folder, control_plane=True, timeout=120)
    calls = host.apply(install(source="files"), configure())
    assert not [call for call in calls if call.startswith("dnf")]
    assert host.read("/state/images") == "docker.io/library/box:1\n"
    assert sorted(file.name for file in host.path("/opt/cni/bin").iterdir()) == sorted(CNI_PLUGINS)
    assert "ExecStart=/usr/bin/containerd" in host.read("/usr/lib/systemd/system/containerd.service")
    assert host.files("/var/lib/machinist/staged") == {}

    host.uploads.clear()
    staging.stage_files(host, kubeadm_folder=folder, kubelet_folder=folder, control_plane=True, timeout=120)
    assert host.uploads == []

    shutil.copy(host.path("/packages/kubeadm-1.33.4/usr/bin/kubeadm"), folder / "bin")
    staging.stage_files(host, kubeadm_folder=folder, kubelet_folder=None, control_plane=True, timeout=120)
    assert "is 1.33.4, but 1.35.0 is needed" in host.failure(install(Version(1, 35, 0), None, "files"))
    assert "1.34.3" in host.read("/usr/bin/kubeadm")


def test_a_worker_gets_no_image_of_the_control_plane_until_it_becomes_one(host, tmp_path):
    host.install("kubeadm-1.34.3", "containerd.io")
    host.write("/state/running-containerd.service", "")
    folder = tmp_path / "files"
    shutil.copytree(host.path("/packages/kubeadm-1.34.3/usr"), folder)
    (folder / "images").mkdir()
    for name in ("etcd", "kube-apiserver", "kube-proxy"):
        manifest = [{"RepoTags": [f"registry.k8s.io/{name}:1"]}]
        write_tree(folder / f"images/{name}.tar", {"manifest.json": File(json.dumps(manifest))})
    (folder / "image.json").write_text('{"kubernetes_version": "1.34.3"}')
    for control_plane, archives in ((False, ["kube-proxy.tar"]), (True, ["etcd.tar", "kube-apiserver.tar"])):
        host.uploads.clear()
        staging.stage_files(host, kubeadm_folder=folder, kubelet_folder=None, control_plane=control_plane, timeout=120)
        host.apply(install(NEW, None, "files"))
        assert [name for name in host.uploads if name.endswith(".tar")] == archives


DEBIAN = """\
version = 2
[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    max_concurrent_downloads = 9
    [plugins."io.containerd.grpc.v1.cri".cni] # mine
      bin_dir = "/usr/lib/cni"
"""
DOCKER = '#root = "/x"\ndisabled_plugins = [\n  "cri",\n  "zfs",\n]'
VERSION_3 = """\
version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = 'registry.k8s.io/pause:3.8'
[plugins.'io.containerd.cri.v1.images'.registry]
  config_path = ''
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
  SystemdCgroup=false
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.kata.options]
  SystemdCgroup = false
[plugins.'io.containerd.cri.v1.runtime'.cni]
  bin_dir = ''
  bin_dirs = ['/opt/cni/bin']
"""


@pytest.mark.parametrize(
    ("containerd", "given", "version", "kept"),
    [
        ("1.7.28", DEBIAN, 2, "max_concurrent_downloads = 9"),
        ("2.1.4", DEBIAN.replace("\n", "\r\n"), 2, "# mine"),
        ("1.6.20", DOCKER, 2, '"io.containerd.snapshotter.v1.zfs"'),
        ("2.1.4", DOCKER, 3, '#root = "/x"'),
        ("2.1.4", VERSION_3, 3, "kata.options]\n  SystemdCgroup = false"),
        ("2.1.4", "", 3, ""),
    ],
    ids=["debian", "crlf", "docker-1", "docker-2", "default-2", "empty"],
)
def test_containerd_gets_our_settings_and_keeps_the_rest(host, containerd, given, version, kept):
    host.install("containerd.io", "kubeadm-1.34.3")
    host.write("/state/containerd-version", containerd)
    host.write(CONFIG, given)
    script = configure(replace(COMPANY, kubeadm=Kubeadm(cluster_configuration={"imageRepository": "own.test/k8s"})))
    host.apply(script)
    config = tomllib.loads(host.read(CONFIG))
    assert (config["version"], kept in host.read(CONFIG)) == (version, True)
    assert "cri" not in config.get("disabled_plugins", ())
    if version == 2:
        images = cri = config["plugins"]["io.containerd.grpc.v1.cri"]
        assert (cri["sandbox_image"], cri["cni"]["bin_dir"]) == ("own.test/k8s/pause:3.10", "/opt/cni/bin")
    else:
        images, cri = (config["plugins"][f"io.containerd.cri.v1.{name}"] for name in ("images", "runtime"))
        assert images["pinned_images"]["sandbox"] == "own.test/k8s/pause:3.10"
        assert not cri.get("cni", {}).get("bin_dir")
    runc = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}}
    assert cri["containerd"]["runtimes"]["runc"] == runc
    assert images["registry"] == {
        "config_path": "/etc/containerd/certs.d",
        "configs": {"registry-1.docker.io": {"auth": {"username": "robot", "password": PASSWORD}}},
    }
    assert host.apply(script) == ["systemctl start containerd.service"]


def test_mirrors_come_in_order_and_the_users_file_comes_back(host):
    host.install("containerd.io", "kubeadm-1.34.3")
    host.write(CONFIG, 'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/etc/a:/etc/b"\n')
    host.write("/etc/a/docker.io/hosts.toml", "# mine\n")
    host.apply(configure(COMPANY))
    hub = tomllib.loads(host.read("/etc/a/docker.io/hosts.toml"))
    assert hub["server"] == "https://registry-1.docker.io"
    overrides = [(url, mirror.get("override_path")) for url, mirror in hub["host"].items()]
    assert overrides == [("https://a.test", None), ("http://b.test/v2/hub", True)]
    assert tomllib.loads(host.read("/etc/a/own.test:5000/hosts.toml"))["skip_verify"]
    host.apply(configure())
    assert host.files("/etc/a") == {"etc/a/docker.io/hosts.toml": ("# mine\n", 0o100644)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("[plugins.cri]\n", "format of version 1"),
        ('version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.mirrors."a"]\n', "registry.mirrors"),
        ("version = 2\n", "containerd rejects"),
    ],
)
def test_a_configuration_that_cannot_be_edited_is_left_alone(host, given, message):
    host.install("kubeadm-1.34.3")
    host.write("/usr/bin/containerd", "#!/bin/bash\nexit 1\n")
    host.write(CONFIG, given)
    assert message in host.failure(configure(COMPANY))
    assert host.read(CONFIG) == given


def test_a_user_name_needs_a_password():
    with pytest.raises(InvalidInput, match=r"registries.docker.io.username: has no password"):
        runtime.runtime_script(COMPANY, Credentials(), NEW)


def test_the_empty_tables_of_containerds_default_file_are_no_obstacle(host):
    host.install("containerd.io", "kubeadm-1.34.3")
    registry = '[plugins."io.containerd.grpc.v1.cri".registry'
    host.write(CONFIG, f'version = 2\n{registry}]\n  config_path = ""\n{registry}.configs]\n  {registry}.mirrors]\n')
    host.apply(configure(COMPANY))
    assert 'config_path = "/etc/containerd/certs.d"' in host.read(CONFIG)


def test_containerd_2_gets_one_folder_of_hosts_and_no_list(host):
    host.install("containerd.io", "kubeadm-1.34.3")
    host.write(CONFIG, VERSION_3.replace("config_path = ''", "config_path = '/etc/a:/etc/b'"))
    host.apply(configure(COMPANY))
    assert 'config_path = "/etc/a"' in host.read(CONFIG)
    assert host.read("/etc/a/docker.io/hosts.toml")


def test_a_red_hat_host_gets_the_missing_modules_of_its_running_kernel(host):
    host.write("/state/lean-kernel", "")
    assert "update it and reboot" in host.failure(prepare())
    host.write("/packages/kernel-modules-extra-6.12.0-55.el10.x86_64/state/extra-modules", "")
    host.apply(prepare())
    assert host.path("/sys/module/br_netfilter").exists()


def test_a_reset_takes_kube_vips_address_off_the_host(host):
    host.write("/usr/bin/ip", recording("ip", ""))
    host.write("/usr/bin/kubeadm", recording("kubeadm", "rm /etc/kubernetes/manifests/*"))
    manifest = kube_vip_manifest(KubeVip(address="192.0.2.7"), "eth0", "/admin.conf")
    host.write("/etc/kubernetes/manifests/kube-vip.yaml", manifest)
    assert host.apply(Script("undo", UNDO_KUBEADM + "undo_kubeadm", {"STATE": "/state"}))[-1].endswith("192.0.2.7/32")


def test_firewalld_forwards_to_pods_and_is_not_reloaded_over_rules_that_would_be_lost(host):
    host.write("/state/firewall", "8080/tcp ")
    host.write("/etc/ufw/ufw.conf", "ENABLED=yes\n")
    said = host.run(prepare()).output.splitlines()
    assert [line.removeprefix(WARNING).split()[0] for line in said] == ["ufw", "firewalld"]
    assert host.read("/state/firewall").startswith("8080/tcp")

    shutil.copy(host.path("/state/firewall"), host.path("/state/firewall-permanent"))
    host.apply(prepare())
    policy = ElementTree.fromstring(host.read("/state/policy"))
    assert policy.find("rule/destination").get("address") == "10.244.0.0/16"
    assert "firewall-cmd -q --reload" not in host.apply(prepare())


def test_swap_that_a_service_turns_on_is_off_before_each_start_of_the_kubelet(host):
    host.apply(prepare())
    assert "ExecStartPre=-swapoff -a" in host.read("/etc/systemd/system/kubelet.service.d/20-machinist-swap.conf")


def test_an_upgrade_brings_the_new_pause_image_and_a_reset_still_knows_our_file(claimed):
    before = claimed.read(CONFIG)
    claimed.apply(*all_scripts(PLAIN))
    claimed.write("/usr/bin/kubeadm", "#!/bin/bash\necho registry.k8s.io/pause:3.11\n")
    script = runtime.pause_image_script(Version(1, 35, 0))
    assert claimed.apply(script) == ["systemctl restart containerd.service"]
    assert '"registry.k8s.io/pause:3.11"' in claimed.read("/state/running-containerd.service")
    assert claimed.apply(script) == []
    claimed.apply(reset.reset_script("uid"))
    assert claimed.read(CONFIG) == before


def test_a_containerd_that_could_not_work_is_refused(host):
    host.install("containerd.io", "kubeadm-1.34.3")
    assert "does not run on containerd 1" in host.failure(runtime.runtime_script(PLAIN, CREDENTIALS, Version(1, 38, 0)))
    host.write("/state/no-logins", "")
    assert "no longer reads logins" in host.failure(configure(COMPANY))


@pytest.mark.parametrize(
    ("containerd", "kubernetes", "unlisted"),
    [("1.6.20", 31, False), ("1.6.20", 32, True), ("1.7.24", 33, False), ("1.7.24", 34, True), ("2.0.9", 35, True),
     ("2.3.0", 34, False), ("1.7.30", 37, True)],
)  # fmt: skip
def test_containerds_table(containerd, kubernetes, unlisted):
    assert is_unlisted(Version.find(containerd), Version(1, kubernetes, 0)) == unlisted
