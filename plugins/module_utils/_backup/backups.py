"""One cluster's archives: listing, adding and opening them."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from .._base.errors import InvalidInput, MachinistError
from .._model.backup import LATEST, ArchiveName, Backup, Location, Origin
from .._model.credentials import Credentials
from .._model.spec import ClusterSpec
from .._model.stored import Damaged
from .archive import Archive, pack, unpack
from .sealing import check_sealing, seal, unseal
from .stores import PART, Bucket, Folder, store_at


class Backups:
    def __init__(self, cluster: ClusterSpec, credentials: Credentials) -> None:
        self._cluster, self._credentials = cluster, credentials
        self._opened: dict[str, Archive] = {}
        self._files = contextlib.ExitStack()

    def close(self) -> None:
        self._opened.clear()
        self._files.close()

    @property
    def declared(self) -> Backup:
        if self._cluster.backup is None:
            raise InvalidInput("backup", "is not declared.", hint="Give backup.to, a folder or s3://BUCKET/PREFIX.")
        return self._cluster.backup

    def listed(self) -> dict[ArchiveName, int]:
        """With their sizes, the oldest first."""
        with _naming(f"{self.declared.to} cannot be read"):
            sizes = self._store.sizes()
        return {name: sizes[str(name)] for name in ArchiveName.among(sizes, self._cluster.name)}

    def location_of(self, name: ArchiveName) -> str:
        return f"{self.declared.to}/{name}"

    def locate(self, archive: str) -> str:
        """The location that the user means."""
        if archive.strip().lower() != LATEST:
            return Location().parse(archive, "archive")
        if not (regular := [name for name in self.listed() if not name.before]):
            raise InvalidInput("archive", f"{self.declared.to} has no backup of {self._cluster.name}.")
        return self.location_of(regular[-1])

    def size_of(self, location: str) -> int:
        store, name = self._store_of(location)
        with _naming(f"{location} cannot be read"):
            if (size := store.sizes().get(name)) is None:
                raise InvalidInput("archive", f"there is no {location}.")
        return size

    def require_writable(self) -> None:
        check_sealing(self.declared, self._credentials)
        self.listed()

    def add(
        self, origin: Origin, files: Mapping[str, bytes], size: int, snapshot: Iterable[bytes], *, before: str = ""
    ) -> tuple[str, list[str]]:
        """Gives its location, and those of the archives that it has pruned. `before` makes it a safety copy."""
        backup, name = self.declared, ArchiveName.of(origin, before, encrypted=not self.declared.plain)
        stream = _Stream(pack(origin, files, size, snapshot))
        with _naming(f"{backup.to} cannot be written"):
            self._remove_parts()
            with self._store.writing(str(name)) as file:
                try:
                    seal(io.BufferedReader(stream, 1 << 20), file, backup, self._credentials)
                finally:
                    stream.raise_what_ended_it()
            pruned = name.outlives(list(self.listed()), backup.keep)
            for old in pruned:
                self._store.remove(str(old))
        return self.location_of(name), list(map(self.location_of, pruned))

    def open(self, location: str) -> Archive:
        """Once, into a temporary file without a name, so that what was verified is what is restored."""
        if location not in self._opened:
            store, name = self._store_of(location)
            with _naming(f"{location} cannot be read into {tempfile.gettempdir()}"), store.reading(name) as sealed:
                plain = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                unseal(sealed, plain, self._credentials, location)
                plain.seek(0)
                self._opened[location] = unpack(plain, location)
        return self._opened[location]

    def with_snapshot(self, snapshot: str) -> Archive:
        """The one that was opened."""
        return next(archive for archive in self._opened.values() if archive.contents.snapshot == snapshot)

    @cached_property
    def _store(self) -> Folder | Bucket:
        return store_at(self.declared.to, self.declared.endpoint)

    def _store_of(self, location: str) -> tuple[Folder | Bucket, str]:
        place, _, name = location.rpartition("/")
        return store_at(place, self._cluster.backup.endpoint if self._cluster.backup else ""), name

    def _remove_parts(self) -> None:
        """Of runs that were killed."""
        parts = [name.removesuffix(PART) for name in self._store.sizes() if name.endswith(PART)]
        for name in ArchiveName.among(parts, self._cluster.name):
            self._store.remove(f"{name}{PART}")


@contextlib.contextmanager
def _naming(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachinistError(f"{problem}: {error.strerror or error}.") from None
    except Damaged as error:
        raise MachinistError(f"No archive was kept, as {error}.", hint="Run again.") from None


class _Stream(io.RawIOBase):
    """The library would hide an error of the blocks in one of its own, so that ends the stream and is raised later."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")
        self._error: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            while not self._rest:
                self._rest = memoryview(next(self._blocks))
        except StopIteration:
            return 0
        except BaseException as error:
            self._error = error
            return 0
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def raise_what_ended_it(self) -> None:
        if self._error:
            raise self._error
