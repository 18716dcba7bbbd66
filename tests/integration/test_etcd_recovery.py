"""Snapshots, restores and defragmenting on real etcd 3.5, under a real API server. Only `ctr` is a stand-in."""

import contextlib
import io
import shutil
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backup.archive import pack, unpack
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._host.restore import RESTORE_DATA
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError

from tests.lab import debian
from tests.lab.apiserver import ApiServer, eventually
from tests.lab.etcd import NAMES, LocalShell, Members
from tests.lab.snapshots import FILES, ORIGIN
from tests.lab.sshd import SshHost

WORDS = "/api/v1/namespaces/default/configmaps"
# What follows the container's name runs with the image's programs. An image of 3.5 may lack etcdutl.
CTR = """
ctr() {
  [ "$3" = run ] || return 0
  while [ "$1" != machinist-restore ]; do shift; done
  [ "$2" != "$LACKING" ] && "$PROGRAMS/$2" "${@:3}"
}
"""


def api_on(members, *names):
    files = {"cafile": "ca.crt", "certfile": "healthcheck-client.crt", "keyfile": "healthcheck-client.key"}
    storage = [f"--etcd-{option}={members.folder / file}" for option, file in files.items()]
    return ApiServer(
        members.folder / "api", storage=[*storage, f"--etcd-servers={','.join(map(members.clients.get, names))}"]
    )


def write(api, *names):
    return [api.client.create(WORDS, {"metadata": {"name": name}})["metadata"]["resourceVersion"] for name in names][-1]


def words(api):
    return sorted(item["metadata"]["name"] for item in api.client.list(WORDS))


def restore(members, name, *source, lacking=""):
    variables = {"DATA": str(members.folder / name), "NODE": name, "PEER": members.peers[name], "LACKING": lacking}
    body = f"{CTR}{RESTORE_DATA}restore_data image {' '.join(map(str, source))}"
    result = LocalShell().run(
        Script("restore", body, {**variables, "PROGRAMS": str(debian.etcd_programs())}), timeout=120
    )
    assert result.status == 0, result.output + result.errors
    members.start(name)
    assert len(members.members(name, healthy=[name])) == 1


def test_three_members_lose_two_and_the_survivor_has_all_objects(tmp_path):
    names = [f"word-{number:02}" for number in range(50)]
    with Members(tmp_path, program=debian.etcd_programs() / "etcd") as members:
        members.members("one", healthy=NAMES)
        with api_on(members, *NAMES) as api:
            revision = int(write(api, *names))
            eventually(lambda: members.through("three").status().revision >= revision, "the last write")
            members.stop("one"), members.stop("two")
            status = eventually(lambda: not (now := members.through("three").status()).has_leader and now, "no leader")
            assert status.position > 50
            assert [member.name for member in members.through("three").members()] == sorted(NAMES)
        members.stop("three")
        shutil.move(tmp_path / "three/member", tmp_path / "aside")

        restore(members, "three", tmp_path / "aside/snap/db", "--skip-hash-check")

        with api_on(members, "three") as api:
            assert words(api) == names


def test_an_archive_takes_the_cluster_back_twice_and_each_time_old_watches_end(tmp_path):
    with Members(tmp_path, ["one"], program=debian.etcd_programs() / "etcd") as members:
        members.members("one", healthy=["one"])
        with api_on(members, "one") as api, SshHost(tmp_path) as host, contextlib.closing(SshDialer()) as dialer:
            write(api, "before")
            size, snapshot = members.through("one", dialer.connect(host.login())).snapshot(60)
            archive = unpack(io.BytesIO(b"".join(pack(ORIGIN, FILES, size, snapshot))), "the archive")
            seen = write(api, "after")
        (tmp_path / "db").write_bytes(b"".join(archive.snapshot()))

        for lacking in ("", "etcdutl"):
            members.stop("one")
            restore(members, "one", tmp_path / "db", lacking=lacking)
            with api_on(members, "one") as api:
                assert words(api) == ["before"]
                with pytest.raises(ApiError) as ending:
                    list(api.client.watch(WORDS, resource_version=seen, timeout=20))
                assert ending.value.status == 410
                seen = write(api, "after")


@pytest.mark.parametrize("release", ["3.4", "3.5"])
def test_a_full_etcd_takes_writes_again(tmp_path, release):
    program = debian.etcd_programs() / "etcd" if release == "3.5" else None
    with Members(tmp_path, ["one"], program=program, quota_backend_bytes=4 << 20) as members:
        (member,), etcd = members.members("one", healthy=["one"]), members.through("one")

        def puts():
            return not subprocess.run(
                members.etcdctl("one", "put", "a"), input=b"x" * 900_000, capture_output=True
            ).returncode

        eventually(lambda: not puts(), "the quota")
        assert etcd.status().alarms == [(member.id, "NOSPACE")]
        etcd.compact(), etcd.compact(), etcd.defragment(member), etcd.disarm(member.id)
        assert (etcd.status().alarms, etcd.status().size < 2 << 20, puts()) == ([], True, True)
        members.stop("one")
        with (
            SshHost(tmp_path) as host,
            contextlib.closing(SshDialer()) as dialer,
            pytest.raises(MachinistError, match="curl"),
        ):
            members.through("one", dialer.connect(host.login())).snapshot(60)
