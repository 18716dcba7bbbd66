"""Archives in a folder: what goes in comes out, and whatever is wrong with one is refused by name."""

import dataclasses
import io
import random
import tarfile
from pathlib import Path

import pyrage
import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._backup import archive
from ansible_collections.machinist.k8s.plugins.module_utils._backup.backups import Backups
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    InvalidInput,
    MachinistError,
    Refused,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.etcd import _messages
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials

from tests.lab.snapshots import FILES, ORIGIN, as_grpc, snapshot_of

IDENTITY = pyrage.x25519.Identity.generate()
TO_A_KEY = {"recipients": [str(IDENTITY.to_public())]}
SNAPSHOT = snapshot_of(random.Random(0).randbytes(150_000))
RELEASED = Path(__file__).parents[1] / "released/archive-1.tar.age"


def backups(folder, credentials=(), **settings):
    cluster = {"name": "shop", "kubernetes_version": "1.34.3", "pools": [{"name": "cp", "role": "control_plane"}]}
    parsed = REGISTRY.parse({**cluster, "backup": {"to": str(folder), **settings}})
    return Backups(parsed, Credentials(**{"backup_identity": str(IDENTITY), **dict(credentials)}))


def add(store, snapshot=SNAPSHOT, *, before="", **origin):
    return store.add(dataclasses.replace(ORIGIN, **origin), FILES, len(snapshot), [snapshot], before=before)


@pytest.mark.parametrize("settings", [TO_A_KEY, {"plain": True}, {}])
def test_what_goes_in_comes_out_and_only_a_plain_one_shows_it(tmp_path, settings):
    store = backups(tmp_path / "new", {"backup_passphrase": "a wörd"}, **settings)
    location, _ = add(store)
    opened, file = store.open(store.locate(" Latest")), Path(location)
    assert (opened.contents.origin, opened.files, b"".join(opened.snapshot())) == (ORIGIN, FILES, SNAPSHOT)
    assert (SNAPSHOT[:64] in file.read_bytes(), file.stat().st_mode & 0o777) == ("plain" in settings, 0o600)


def test_one_to_a_key_is_a_file_of_age_with_a_tar_inside(tmp_path):
    location, _ = add(backups(tmp_path, **TO_A_KEY))
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(Path(location).read_bytes(), [IDENTITY]))) as tar:
        assert tar.extractfile("snapshot.db").read() == SNAPSHOT


def test_an_archive_of_format_1_opens(tmp_path):
    opened = backups(tmp_path, {"backup_passphrase": "the test passphrase"}).open(str(RELEASED))
    assert (opened.contents.origin, opened.files) == (ORIGIN, FILES)
    assert b"".join(opened.snapshot()) == snapshot_of(b"made up")


def test_a_wrong_or_missing_key_is_named_and_never_quoted(tmp_path):
    location, _ = add(backups(tmp_path, **TO_A_KEY))
    other = str(pyrage.x25519.Identity.generate())
    for file, credentials, words in (
        (location, {"backup_identity": other}, "backup_identity: does not open"),
        (location, {"backup_identity": ""}, "backup_identity: is needed"),
        (location, {"backup_identity": other[:-1]}, "backup_identity: has a line that is no key"),
        (RELEASED, {"backup_passphrase": "another"}, "backup_passphrase: does not open"),
        (RELEASED, {}, "backup_passphrase: is needed"),
    ):
        with pytest.raises(InvalidInput, match=words) as refusal:
            backups(tmp_path, credentials).open(str(file))
        assert other[20:40] not in str(refusal.value)
    with pytest.raises(InvalidInput, match="is not a public key") as refusal:
        backups(tmp_path, recipients=other)
    assert other[20:40].lower() not in str(refusal.value).lower()


def test_a_file_of_keys_may_be_as_people_save_it(tmp_path):
    location, _ = add(backups(tmp_path, **TO_A_KEY))
    text = f"\ufeff# created: today\r\n\r\n{pyrage.x25519.Identity.generate()}\r\n {str(IDENTITY).lower()} \r\n"
    assert backups(tmp_path, {"backup_identity": text}).open(location).files == FILES


@pytest.mark.parametrize("settings", [TO_A_KEY, {"plain": True}])
def test_any_damage_is_refused_or_changes_nothing(tmp_path, settings):
    choose, file = random.Random(1), Path(add(backups(tmp_path, **settings))[0])
    whole, refused = file.read_bytes(), 0
    for _ in range(300):
        data, place = bytearray(whole), choose.randrange(choose.choice([300, 12_000, len(whole)]))
        data[place] ^= 1 << choose.randrange(8)
        file.write_bytes(data if choose.random() < 0.7 else whole[:place])
        try:
            opened = backups(tmp_path).open(str(file))
        except (Refused, InvalidInput):
            refused += 1
        else:  # In tar's padding.
            assert (opened.contents.origin, opened.files, b"".join(opened.snapshot())) == (ORIGIN, FILES, SNAPSHOT)
    assert refused == 300 if settings == TO_A_KEY else refused > 200


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ARCHIVE_FORMAT", 2)
    location, _ = add(backups(tmp_path, plain=True))
    monkeypatch.undo()
    with pytest.raises(Refused, match="has format 2, and this release reads formats up to 1"):
        backups(tmp_path).open(location)


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.REGTYPE])
def test_an_entry_that_was_added_is_refused(tmp_path, kind):
    location, _ = add(backups(tmp_path, plain=True))
    entry = tarfile.TarInfo("files/../../escaped")
    entry.type, entry.linkname = kind, "manifest.json" * (kind != tarfile.REGTYPE)
    with tarfile.open(location, "a") as tar:
        tar.addfile(entry)
    with pytest.raises(Refused, match="is damaged"):
        backups(tmp_path).open(location)


def test_only_this_clusters_own_regular_archives_are_pruned(tmp_path):
    store = backups(tmp_path, plain=True, keep=2)
    strangers = [tmp_path / name for name in ("notes.txt", "shop-eu-20200101T000000Z-01234567.tar")]
    for file in (*strangers, tmp_path / "shop-20200101T000000Z-01234567.tar.part"):
        file.touch()
    kept = [add(store, taken=1, authority="f" * 16)[0], add(store, taken=2, before="upgrade")[0]]
    first, second, third = (add(store, taken=taken)[0] for taken in (10, 30, 40))
    early, pruned = add(store, taken=5)  # By a clock that is behind.
    assert (Path(first).exists(), pruned, store.locate("latest")) == (False, [second], third)
    assert sorted(tmp_path.iterdir()) == sorted(map(Path, [*strangers, *kept, third, early]))


def test_a_snapshot_that_breaks_off_leaves_nothing(tmp_path):
    def blocks():
        yield SNAPSHOT[:100_000]
        raise Unreachable("The connection was lost.")

    with pytest.raises(Unreachable, match="connection was lost"):
        backups(tmp_path, **TO_A_KEY).add(ORIGIN, FILES, len(SNAPSHOT), blocks())
    with pytest.raises(MachinistError, match="does not match its own checksum"):
        add(backups(tmp_path, **TO_A_KEY), b"x" + SNAPSHOT[1:])
    assert list(tmp_path.iterdir()) == []


def test_etcds_messages_are_read_however_the_stream_is_cut():
    choose, stream = random.Random(2), b"".join(as_grpc(SNAPSHOT))
    for _ in range(20):
        cuts = sorted(choose.choices(range(len(stream)), k=200))
        pieces = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
        assert b"".join(message[3] for message in _messages(pieces)) == SNAPSHOT


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"to": "https://s3.example/bucket"}, "backup.to: .* is not s3://BUCKET/PREFIX"),
        ({"endpoint": "https://s3.example"}, "backup.endpoint: is for s3://"),
        ({"plain": True, **TO_A_KEY}, "backup.recipients: have no effect"),
        ({"keep": 0}, "backup.keep: must be from 1"),
    ],
)
def test_bad_settings_are_refused_by_field(tmp_path, settings, words):
    with pytest.raises(InvalidInput, match=words):
        backups(tmp_path, **settings)
