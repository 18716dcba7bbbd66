"""Inside an archive: a tar file with a manifest, some files of a control plane, etcd's snapshot and their sums."""

from __future__ import annotations

import hashlib
import itertools
import json
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from .._base.errors import Refused
from .._host.etcd import HASH_BYTES
from .._host.holding import AUTHORITIES
from .._model.backup import ARCHIVE_FORMAT, Origin
from .._model.restoration import Contents
from .._model.stored import Damaged, fields_of, load_json, read_fields, require_known_format
from .._model.values import Version

MANIFEST, FILES, SNAPSHOT, SUMS = "manifest.json", "files", "snapshot.db", "SHA256SUMS"
MAX_ENTRIES = 200
MAX_ENTRY_BYTES = 4 << 20
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True, repr=False)
class Archive:
    """`files` are by their path on a machine. That is only a key: nothing is ever unpacked by its name."""

    contents: Contents
    files: Mapping[str, bytes]
    _tar: tarfile.TarFile

    def snapshot(self) -> Iterator[bytes]:
        return _blocks(self._tar, self._tar.getmember(SNAPSHOT))


def pack(origin: Origin, files: Mapping[str, bytes], size: int, snapshot: Iterable[bytes]) -> Iterator[bytes]:
    """Raises Damaged before its end unless the snapshot is whole."""
    small = {f"{FILES}{path}": data for path, data in sorted(files.items())}
    manifest = {"format": ARCHIVE_FORMAT, **fields_of(origin)}
    small = {MANIFEST: json.dumps(manifest, indent=1).encode(), **small}
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in small.items()}
    for name, data in small.items():
        yield from _entry(name, len(data), [data])
    yield from _entry(SNAPSHOT, size, _verified(snapshot, size, sums))
    yield from _entry(SUMS, len(listed := _listing(sums)), [listed])
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack(file: IO[bytes], location: str) -> Archive:
    """All of it is verified."""
    try:
        return _unpack(tarfile.open(fileobj=file, mode="r:"), location)  # It ends with `file`.
    except (tarfile.TarError, Damaged) as error:
        raise Refused(f"{location} is damaged, cut off or no archive of ours: {error}.", hint="Take another.") from None


def _unpack(tar: tarfile.TarFile, location: str) -> Archive:
    small, sums, size, manifest = dict[str, bytes](), dict[str, str](), 0, {}
    for index, member in enumerate(tar):
        if index >= MAX_ENTRIES or not member.isreg() or member.issparse() or member.name in sums:
            raise Damaged("it has an entry that we never write")
        if member.name == SNAPSHOT:
            size = sum(map(len, _verified(_blocks(tar, member), member.size, sums)))
        elif member.size > MAX_ENTRY_BYTES:
            raise Damaged(f"it has an entry of over {MAX_ENTRY_BYTES >> 20} MiB")
        else:
            small[member.name] = b"".join(_blocks(tar, member))
            sums[member.name] = hashlib.sha256(small[member.name]).hexdigest()
        if index == 0:  # At once, as the rest of a newer one may be anything.
            manifest = load_json(small.get(MANIFEST, b"").decode(errors="replace"))
            if not isinstance(manifest, dict) or type(manifest.get("format")) is not int:
                raise Damaged("its manifest names no format")
            require_known_format(manifest.pop("format"), ARCHIVE_FORMAT, location)
    sums.pop(SUMS, None)
    if small.get(SUMS) != _listing(sums) or not size:
        raise Damaged(f"its entries are not those of its {SUMS}")
    origin = read_fields(Origin, manifest)
    files = {name.removeprefix(FILES): data for name, data in small.items() if name.startswith(f"{FILES}/")}
    if not (Version.find(origin.version) and all(map(files.get, AUTHORITIES))):
        raise Damaged("it lacks a version or a CA")
    return Archive(Contents(location=location, origin=origin, snapshot=sums[SNAPSHOT], size=size), files, tar)


def _verified(blocks: Iterable[bytes], size: int, sums: dict[str, str]) -> Iterator[bytes]:
    """Passes the snapshot on, and in the end notes its sum."""
    hashed, left, ending = hashlib.sha256(), size - HASH_BYTES, b""
    for block in blocks:
        hashed.update(block[:left])
        ending, left = (ending + block[left:])[: HASH_BYTES + 1], max(0, left - len(block))
        yield block
    if hashed.digest() != ending:
        raise Damaged("etcd's snapshot does not match its own checksum")
    hashed.update(ending)
    sums[SNAPSHOT] = hashed.hexdigest()


def _entry(name: str, size: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o600
    return itertools.chain([header.tobuf()], blocks, [bytes(-size % tarfile.BLOCKSIZE)])


def _blocks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    stream = tar.extractfile(member)
    return iter(partial(stream.read, _BLOCK_BYTES), b"") if stream else iter(())


def _listing(sums: Mapping[str, str]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in sums.items()).encode(errors="surrogateescape")
