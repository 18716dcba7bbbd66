"""The pieces of an image that can be judged without booting it, and the node_image module."""

import hashlib
import json
import shutil
import subprocess
import tarfile
import tomllib

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._image import (
    archives,
    bundle,
    guest_files,
    hypervisor,
    node_image,
    programs,
)

from tests.lab import modules

COREFILE = """\
.:53 {
    kubernetes cluster.local {
       ttl 30
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30 {
       disable success cluster.local
       disable denial cluster.local
    }
    loop
}
corp.example:53 {
    forward . 192.0.2.53
}
"""
WITHOUT_DISABLE = "".join(line for line in COREFILE.splitlines(keepends=True) if "disable" not in line)
FORWARD = "    forward . /etc/resolv.conf {\n       max_concurrent 1000\n    }\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(hypervisor.ACCELERATOR_VARIABLE, raising=False)
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("resolv_conf", "corefile", "expected"),
    [
        ("nameserver 192.0.2.1\n", COREFILE, WITHOUT_DISABLE),
        ("# nameserver\nsearch .\n", COREFILE, WITHOUT_DISABLE.replace(FORWARD, "")),
        ("", ". {\nforward . /etc/resolv.conf\nloop\n}\n", ". {\nloop\n}\n"),
    ],
)
def test_the_corefile_loses_only_what_would_stop_coredns(tmp_path, resolv_conf, corefile, expected):
    (tmp_path / "resolv.conf").write_text(resolv_conf)
    (tmp_path / "Corefile").write_text(corefile)
    command = ["awk", bundle.COREFILE_FILTER, "resolv.conf", "Corefile"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == expected


def test_a_container_image_is_reproducible_and_its_digests_hold(tmp_path):
    for name in ("a", "b"):
        layer = archives.write_tree(tmp_path / "layer", {"/bin/dns": archives.File("x", 0o755, binds_low_ports=True)})
        archives.write_container_image(tmp_path / name, ["r/x:1", "r/x:2"], [layer], {"User": "7"}, "arm64")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with tarfile.open(tmp_path / "a") as archive:

        def read(blob):
            content = archive.extractfile("blobs/" + blob["digest"].replace(":", "/")).read()
            assert (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content)) == (blob["digest"], blob["size"])
            return content

        entries = json.load(archive.extractfile("index.json"))["manifests"]
        manifest = json.loads(read(entries[0]))
        config = json.loads(read(manifest["config"]))
        assert read(manifest["layers"][0]) == layer.read_bytes()
    assert [entry["annotations"]["io.containerd.image.name"] for entry in entries] == ["r/x:1", "r/x:2"]
    assert (config["architecture"], config["config"]["User"]) == ("arm64", "7")
    with tarfile.open(layer) as archive:
        (member,) = archive
    assert (member.name, member.uid, member.mode) == ("bin/dns", 0, 0o755)
    assert member.pax_headers["SCHILY.xattr.security.capability"].encode().hex() == "0100000200040000" + "0" * 24


def test_containerd_is_given_a_sandbox_image_that_is_present():
    cri = tomllib.loads(guest_files.CONTAINERD)["plugins"]["io.containerd.grpc.v1.cri"]
    assert cri["sandbox_image"] in bundle.PAUSE_IMAGES
    assert cri["containerd"]["runtimes"]["runc"]["options"] == {"SystemdCgroup": True}


@pytest.fixture
def processor(tmp_path, monkeypatch):
    """An x86 Linux machine with a usable KVM device; the test writes the processor's flags."""
    (tmp_path / "kvm").touch()
    monkeypatch.setattr(hypervisor, "KVM_DEVICE", tmp_path / "kvm")
    monkeypatch.setattr(hypervisor, "PROCESSOR_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("sys.platform", "linux")
    return tmp_path / "cpuinfo"


@pytest.mark.parametrize(
    ("flags", "architecture", "expected"),
    [("fpu vmx", "x86_64", "kvm"), ("svm", "x86_64", "kvm"), ("fpu", "x86_64", "tcg"), ("vmx", "aarch64", "tcg")],
)
def test_auto_takes_kvm_only_where_it_works(processor, flags, architecture, expected):
    processor.write_text(f"flags : {flags}\n")
    assert hypervisor.accelerator("auto", architecture) == expected


def test_the_variable_overrides_auto_alone(processor, monkeypatch):
    processor.write_text("flags : vmx\n")
    monkeypatch.setenv(hypervisor.ACCELERATOR_VARIABLE, "tcg")
    assert [hypervisor.accelerator(wanted, "x86_64") for wanted in ("auto", "kvm")] == ["tcg", "kvm"]


@pytest.mark.parametrize(("wanted", "cause"), [("kvm", "vmx"), ("hvf", "macOS"), ("fast", "unknown")])
def test_an_accelerator_that_cannot_work_is_refused(processor, wanted, cause):
    processor.write_text("flags : fpu\n")
    with pytest.raises(InvalidInput, match=cause):
        hypervisor.accelerator(wanted, "x86_64")


@pytest.mark.usefixtures("processor")
def test_a_missing_qemu_comes_with_its_install_command(monkeypatch):
    monkeypatch.setattr(programs, "find_program", lambda name: None)
    with pytest.raises(MachinistError, match="apt-get install qemu-system-arm"):
        hypervisor.machine_arguments("aarch64", "tcg")


@pytest.mark.skipif(not shutil.which("isoinfo"), reason="needs isoinfo, from the package genisoimage")
def test_the_seed_is_private_and_holds_the_texts(tmp_path):
    seed = tmp_path / "a=b, c" / "seed.iso"
    seed.parent.mkdir()
    hypervisor.write_seed(seed, "#cloud-config\n# é $(x)\n", "instance-id: a\n", "version: 2\n")

    def isoinfo(*arguments):
        return subprocess.check_output(["isoinfo", "-i", seed, *arguments], encoding="utf-8")

    assert "Volume id: cidata" in isoinfo("-d")
    assert isoinfo("-R", "-x", "/user-data") == "#cloud-config\n# é $(x)\n"
    assert isoinfo("-R", "-x", "/network-config") == "version: 2\n"
    assert (list(seed.parent.iterdir()), seed.stat().st_mode & 0o777) == ([seed], 0o600)


def test_check_mode_lists_each_version_of_a_cluster_once_and_builds_nothing(cache):
    pools = [{"kubernetes_version": "1.33.4"}, {"kubernetes_version": "1.34.3"}, {"name": "plain"}]
    result = modules.succeed("node_image", check=True, cluster={"kubernetes_version": "v1.34.3", "pools": pools})
    assert [image["kubernetes_version"] for image in result["images"]] == ["1.34.3", "1.33.4"]
    assert result["changed"]
    assert not cache.exists()


def test_a_cached_image_is_no_change():
    disk = node_image.locate_node_image("1.34.3", "aarch64").disk
    disk.parent.mkdir(parents=True)
    disk.touch()
    node_image.locate_bundle("1.34.3", "aarch64").mkdir(parents=True)
    options = {"kubernetes_version": "1.34.3", "cluster": {"kubernetes_version": "1.33.4"}, "architecture": "arm64"}
    result = modules.succeed("node_image", check=True, **options)
    assert (result["changed"], [image["disk"] for image in result["images"]]) == (False, [str(disk)])


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({}, "kubernetes_version: is missing"),
        ({"kubernetes_version": 1.3}, "kubernetes_version: 1.3 is not"),
        ({"kubernetes_version": "1.34.3/../x"}, "kubernetes_version: '1.34.3/../x' is not"),
        ({"kubernetes_version": "1.30.1"}, "kubernetes_version: 1.30.1 is too old"),
        ({"cluster": "shop"}, "cluster: must be"),
        ({"cluster": {"pools": [{}, {"kubernetes_version": "1.34"}]}}, "cluster.pools[1].kubernetes_version:"),
        ({"kubernetes_version": "1.34.3", "architecture": "sparc"}, "architecture:"),
    ],
)
def test_bad_input_names_its_field(options, start):
    assert modules.fail("node_image", check=True, **options).startswith(start)
