"""What the phase `runtime` writes, as the real containerd of three Debian suites reads it."""

import shutil
import subprocess
import tomllib

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.runtime import runtime_script
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script

from tests.lab import debian
from tests.lab.fake_root import FakeRoot
from tests.unit.test_host_scripts import COMPANY, CONFIG, CREDENTIALS, DOCKER, NEW, PASSWORD, configure


@pytest.fixture(params=debian.CONTAINERD_SUITES)
def host(request, tmp_path):
    root, host = debian.unpacked(debian.CONTAINERD_SUITES[request.param], "containerd"), FakeRoot(tmp_path / "root")
    host.offer(NEW)
    host.install("containerd.io", f"kubeadm-{NEW}")
    shutil.copy(root / "usr/bin/containerd", host.path("/usr/bin/containerd"))
    said = subprocess.check_output([root / "usr/bin/containerd", "--version"], text=True)
    assert said.split()[2].startswith(f"{request.param}.")
    host.packaged = (root / CONFIG[1:]).read_text()
    return host


def containerd(host, words):
    result = host.run(Script("test", f"containerd {words}"))
    assert result.status == 0, result.errors
    return result.output


@pytest.mark.parametrize("found", ["nothing", "debian's", "docker's", "its default"])
def test_it_has_all_our_settings(host, found):
    given = {"nothing": "", "debian's": host.packaged, "docker's": DOCKER}
    host.write(CONFIG, given[found] if found in given else containerd(host, "config default"))
    host.apply(configure(COMPANY))

    dump = tomllib.loads(containerd(host, "config dump"))
    assert not [name for name in dump["disabled_plugins"] if "cri" in name]
    plugins = dump["plugins"]
    images = plugins.get("io.containerd.cri.v1.images") or plugins["io.containerd.grpc.v1.cri"]
    runtime = plugins.get("io.containerd.cri.v1.runtime") or images
    assert runtime["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is True
    assert "/opt/cni/bin" in (runtime["cni"]["bin_dir"], *runtime["cni"].get("bin_dirs", ()))
    assert (images.get("sandbox_image") or images["pinned_images"]["sandbox"]) == "registry.k8s.io/pause:3.10"
    assert images["registry"]["config_path"] == "/etc/containerd/certs.d"
    assert images["registry"]["configs"]["registry-1.docker.io"]["auth"]["password"] == PASSWORD


@pytest.mark.parametrize("found", ["debian's", "its default"])
def test_declared_keys_are_merged_and_leave_no_trace(host, found):
    host.write(CONFIG, host.packaged if found == "debian's" else containerd(host, "config default"))
    host.apply(configure(COMPANY))
    before = host.read(CONFIG)
    plugin = "io.containerd.grpc.v1.cri" if tomllib.loads(before)["version"] == 2 else "io.containerd.cri.v1.runtime"
    other = {"runtime_type": "io.containerd.runsc.v1", "pod_annotations": ['a # ] "b', "é'["]}
    declared = {"oom_score": -5, "plugins": {plugin: {"containerd": {"runtimes": {"other": other, "runc": other}}}}}
    script = runtime_script(COMPANY, CREDENTIALS, NEW, declared)
    host.apply(script)

    dump = tomllib.loads(containerd(host, "config dump"))
    runtimes = (dump["plugins"].get("io.containerd.cri.v1.runtime") or dump["plugins"][plugin])["containerd"][
        "runtimes"
    ]
    assert dump["oom_score"] == -5
    assert runtimes["other"].items() >= other.items() <= runtimes["runc"].items()
    assert runtimes["runc"]["options"]["SystemdCgroup"] is True
    assert "systemctl restart containerd.service" not in host.apply(script)
    host.apply(configure(COMPANY))
    assert host.read(CONFIG) == before
