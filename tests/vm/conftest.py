"""Each file of this folder is a scenario with a real cluster of its own."""

import os
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture
from ansible_collections.machinist.k8s.plugins.module_utils._image.node_image import ensure_bundle, ensure_node_image

from tests.lab import binaries
from tests.lab.subnet import inside_namespace
from tests.vm.cluster import NEW, OLD, Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Declared, and not yet provisioned. With MACHINIST_KEEP_CLUSTER=FOLDER it outlives the run."""
    if os.geteuid():
        pytest.skip("A network namespace needs root.")
    kept = os.environ.get("MACHINIST_KEEP_CLUSTER")
    folder = Path(kept) if kept else tmp_path_factory.mktemp("story")
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        patch.setenv("MACHINIST_QEMU_ACCELERATOR", "tcg")
        # Downloads come first, as the namespace has no way out.
        ensure_node_image(OLD, host_architecture(), Progress(print))
        ensure_node_image(NEW, host_architecture(), Progress(print))
        ensure_bundle(NEW, host_architecture(), Progress(print))
        binaries.path("kube-apiserver")
        with inside_namespace(f"machinist-{folder.name}", keep=bool(kept)):
            story = Cluster(folder)
            yield story
            if not kept:
                story.play("teardown", "-e", "machinist_confirm=story")


@pytest.fixture(scope="module")
def running(cluster):
    """A control plane and one worker."""
    cluster.pool("work")["count"] = 1
    cluster.play("provision")
    return cluster
