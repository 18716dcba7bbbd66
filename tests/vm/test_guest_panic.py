"""A guest whose kernel panics before a kubelet has told it to restart."""

import pytest

from tests.vm.cluster import NEW, Cluster, patiently

pytestmark = pytest.mark.slow

GUEST = "story-work-0"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def test_a_guest_restarts_after_a_panic(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("MACHINIST_QEMU_ACCELERATOR", "tcg")
    cluster = Cluster(tmp_path)
    cluster.declaration["kubernetes_version"] = NEW
    try:
        assert cluster.call("machine_create", names=[GUEST])["changed"]
        boot = patiently(lambda: cluster.ssh(GUEST, BOOT_ID), "the first boot")

        cluster.ssh(GUEST, "sync; (sleep 2; echo c > /proc/sysrq-trigger) > /dev/null 2>&1 &")

        console = cluster.key.parent / "qemu" / GUEST / "console.log"
        patiently(lambda: b"Kernel panic" in console.read_bytes(), "the panic", timeout=60)
        assert patiently(lambda: cluster.ssh(GUEST, BOOT_ID), "the second boot") != boot
    finally:
        cluster.call("machine_delete", confirm="story")
