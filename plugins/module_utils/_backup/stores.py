"""Where archives lie: in a folder, or in S3. One has its name only once it is whole."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .._base.errors import MachinistError, require_library
from .._model.backup import S3

PART = ".part"


def store_at(place: str, endpoint: str) -> Folder | Bucket:
    return Bucket(place, endpoint) if place.startswith(S3) else Folder(place)


class Folder:
    """Its errors are OSErrors."""

    def __init__(self, place: str) -> None:
        self._path = Path(place or "/")

    def sizes(self) -> dict[str, int]:
        return {file.name: file.lstat().st_size for file in self._path.iterdir()} if self._path.exists() else {}

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        part = self._path / f"{name}{PART}"
        try:
            with open(part, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            part.replace(self._path / name)
        finally:
            part.unlink(missing_ok=True)
        folder = os.open(self._path, os.O_RDONLY)  # The name must last before an older one goes.
        os.fsync(folder)
        os.close(folder)

    def reading(self, name: str) -> IO[bytes]:
        return (self._path / name).open("rb")

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)


class Bucket:
    """An archive passes through a temporary file without a name, so that a slow upload holds up no snapshot."""

    def __init__(self, place: str, endpoint: str) -> None:
        require_library("boto3", "boto3")
        import boto3

        self._place = place
        self._bucket, _, prefix = place.removeprefix(S3).partition("/")
        self._prefix = f"{prefix}/" * bool(prefix)
        with self._asking():
            self._client: Any = boto3.Session().client("s3", endpoint_url=endpoint or None)

    def sizes(self) -> dict[str, int]:
        with self._asking():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"
            )
            return {e["Key"].removeprefix(self._prefix): e["Size"] for page in pages for e in page.get("Contents", ())}

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with self._asking():
                self._client.upload_fileobj(file, self._bucket, self._prefix + name, Config=_few_at_once())

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            with self._asking():
                self._client.download_fileobj(self._bucket, self._prefix + name, file, Config=_few_at_once())
            file.seek(0)
            yield file

    def remove(self, name: str) -> None:
        with self._asking():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            hint = "Check the name, backup.endpoint and the AWS_* variables."
            raise MachinistError(f"{self._place}: {str(error).rstrip('.')}.", hint=hint) from None


def _few_at_once() -> Any:
    """By default it holds ten parts and more in memory."""
    from boto3.s3.transfer import TransferConfig

    config = TransferConfig(max_concurrency=4)
    config.max_in_memory_upload_chunks = 4
    return config
