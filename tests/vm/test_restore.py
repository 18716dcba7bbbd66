"""A cluster that comes back from its archive, onto a new machine and onto the same. Each test goes on from the last."""

import base64
import time
from pathlib import Path

import pytest
import yaml

from tests.vm.cluster import patiently

pytestmark = pytest.mark.slow

SECRETS, WORKER = "/api/v1/namespaces/default/secrets", "story-work-0"
RESTORE = ("restore", "-e", "machinist_archive=latest", "-e", "machinist_confirm=story")


def write(cluster, name):
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"word": name}}
    patiently(lambda: cluster.api.apply(f"{SECRETS}/{name}", body), name)


def words(cluster):
    items = patiently(lambda: list(cluster.api.list(SECRETS)), "the Secrets")
    return [base64.b64decode(item["data"]["word"]).decode() for item in items]


def identity(cluster):
    """The CA, the worker's Node and boot, and the container of its pod."""
    kubeconfig, worker = yaml.safe_load(Path(cluster.declaration["kubeconfig"]).read_text()), cluster.nodes()[WORKER]
    (pod,) = patiently(lambda: cluster.ready_pods(app="web"), "the pod")
    return (
        kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"],
        (worker["metadata"]["uid"], cluster.ssh(WORKER, "cat /proc/sys/kernel/random/boot_id")),
        pod["status"]["containerStatuses"][0]["containerID"],
    )


def timed(cluster, *arguments):
    started = time.monotonic()
    cluster.play(*arguments)
    return time.monotonic() - started


def test_restore_alone_brings_back_a_cluster_whose_control_plane_is_destroyed(cluster):
    cluster.pool("work")["count"] = 1
    cluster.declaration["backup"] = {"to": str(cluster.folder / "backups")}
    cluster.credentials["backup_passphrase"] = "the word of the story"
    new = timed(cluster, "provision")
    cluster.deploy(1, min_available=0)
    write(cluster, "before")
    before = identity(cluster)
    assert "backed up to" in cluster.play("backup")
    write(cluster, "after")
    assert cluster.call("machine_delete", names=["story-cp-0"], force=True, confirm="story")["changed"]
    assert "Run restore" in cluster.call("cluster_plan")["msg"]

    restored = timed(cluster, *RESTORE)

    print(f"== A new cluster took {new:.0f} s, and its restore {restored:.0f} s: {restored / new:.2f} times.")
    assert (words(cluster), identity(cluster), sorted(cluster.nodes())) == (["before"], before, ["story-cp-1", WORKER])
    assert cluster.is_settled()
    assert "QUOTA" in cluster.play("bootstrap_check", "-e", "machinist_check_timeout=600")


def test_going_back_in_time_is_ended_by_a_rerun_and_keeps_the_old_data(cluster):
    write(cluster, "later")
    before, run = identity(cluster), cluster.start(*RESTORE)
    patiently(lambda: "phase kubeadm" in run.output or run.process.poll() is not None, "kubeadm")
    run.kill()
    assert "A restore has begun" in cluster.call("cluster_plan")["msg"]

    cluster.play(*RESTORE)

    assert (words(cluster), identity(cluster)) == (["before"], before)
    assert cluster.ssh("story-cp-1", "grep -lc secrets/default/later /var/lib/etcd-before-restore/*/member/snap/db")
    archives = cluster.call("cluster_backup_info", verify=True)["archives"]
    assert [(archive["before"], archive["verified"]) for archive in archives] == [("", True), ("restore", True)]
    assert cluster.is_settled()
