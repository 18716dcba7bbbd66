"""Archives on a real S3 server, MinIO."""

import dataclasses
import os
import random
import subprocess
import sys

import boto3
import pyrage
import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._backup.backups import Backups
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError

from tests.lab import binaries
from tests.lab.apiserver import TETHER, eventually, free_ports
from tests.lab.modules import fail, succeed
from tests.lab.snapshots import FILES, ORIGIN, snapshot_of

IDENTITY = pyrage.x25519.Identity.generate()
USER, PASSWORD = "lab-user", "lab-password"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    (port,) = free_ports(1)
    variables = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**variables, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    own = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [sys.executable, "-c", TETHER, binaries.path("minio"), "server", f"--address=127.0.0.1:{port}", "data"]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, **own, "HOME": str(tmp_path)}, **streams):
        client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")

        def bucket():
            try:
                return client.create_bucket(Bucket="archives")
            except (BotoCoreError, ClientError):
                return None

        eventually(bucket, "MinIO")
        yield client


def test_archives_are_stored_pruned_listed_and_verified(s3, monkeypatch):
    backup = {"to": "S3://archives/a b/", "endpoint": s3.meta.endpoint_url, "recipients": str(IDENTITY.to_public())}
    cluster = {"name": "shop", "kubernetes_version": "1.34.3", "pools": [{"name": "cp", "role": "control_plane"}]}
    cluster["backup"] = {**backup, "keep": 2}
    store, snapshot = Backups(REGISTRY.parse(cluster), Credentials()), snapshot_of(random.Random(0).randbytes(20 << 20))
    made = [store.add(dataclasses.replace(ORIGIN, taken=taken), FILES, len(snapshot), [snapshot]) for taken in range(3)]
    with pytest.raises(MachinistError, match="No archive was kept"):
        store.add(ORIGIN, FILES, len(snapshot), [snapshot[:-1]])

    options = {"cluster": cluster, "credentials": {"backup_identity": str(IDENTITY)}, "verify": True}
    listed = succeed("cluster_backup_info", **options)["archives"]
    assert [(each["location"], each["verified"]) for each in listed] == [(location, True) for location, _ in made[1:]]
    assert (made[2][1], listed[0]["manifest"]["version"]) == ([made[0][0]], "1.34.3")

    s3.put_object(Bucket="archives", Key=made[2][0].removeprefix("s3://archives/"), Body=b"something else")
    assert f"{made[2][0]} is damaged" in fail("cluster_backup_info", archive="latest", **options)
    assert "there is no s3://" in fail("cluster_backup_info", archive=made[0][0], **options)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a wrong one")
    assert "AWS_* variables" in fail("cluster_backup_info", **options)
