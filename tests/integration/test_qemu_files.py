"""What a local machine needs lives with it. QEMU is real, and the disk is blank."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu import process
from ansible_collections.machinist.k8s.plugins.module_utils._backends.qemu.store import Store

from tests.conformance.subjects.qemu import subject_qemu  # noqa: F401
from tests.lab.modules import fail, succeed


@pytest.fixture
def cluster(subject_qemu):  # noqa: F811
    declaration = subject_qemu.declaration("files", 2)
    succeed("machine_create", cluster=declaration)
    return declaration


def restart(cluster):
    succeed("machine_power", cluster=cluster, state="restarted")


def test_machines_share_one_copy_of_an_image_that_may_then_be_overwritten(cluster):
    Path(cluster["pools"][0]["image"]).write_text("overwritten in place")
    bases = list(Store("files").root.glob("*/base"))
    assert len(bases) == 2
    assert bases[0].samefile(bases[1])
    subprocess.run(["qemu-img", "check", "-q", "-U", bases[0]], check=True)
    restart(cluster)


def test_a_link_of_the_first_release_becomes_a_file_at_the_next_start(cluster):
    base, image = Store("files").root / "files-work-0/base", Path(cluster["pools"][0]["image"])
    base.unlink()
    base.symlink_to(image)
    restart(cluster)
    image.unlink()
    restart(cluster)
    assert not base.is_symlink()


def test_mitigations_are_off_under_emulation_alone(cluster):
    store = Store("files")
    record = replace(store.read("files-work-0"), kernel_arguments="root=/dev/vda mitigations=off")
    commands = {name: process.command_line(store.root, record, name, store.root, store.root) for name in ("tcg", "kvm")}
    assert {name: " ".join(words).count("mitigations=off") for name, words in commands.items()} == {"tcg": 1, "kvm": 0}


@pytest.mark.parametrize("damage", [lambda record: "", lambda record: json.dumps({**record, "labels": None})])
def test_a_damaged_record_blocks_only_its_own_machine(cluster, damage):
    file = Store("files").root / "files-work-0/machine.json"
    file.write_text(damage(json.loads(file.read_text())))
    cluster["pools"][0]["count"] = 3
    assert "files-work-0 cannot be read" in fail("cluster_apply", cluster=cluster)
    assert Store("files").names() == ["files-work-0", "files-work-1", "files-work-2"]
