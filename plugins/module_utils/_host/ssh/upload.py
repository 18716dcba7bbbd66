"""Files as one stream, and the script that takes it apart."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._base.errors import MachinistError
from ..script import Script
from .session import PACKET_BYTES

_RECEIVE = """\
partial=
trap 'rm -f "$partial"' EXIT
receive() { # PATH SIZE MODE
  mkdir -p "${1%/*}/"
  partial=$(mktemp "${1%/*}/.machinist-upload.XXXXXX")
  dd of="$partial" bs=1M count="$2" iflag=count_bytes,fullblock status=none
  [ "$(stat -c %s "$partial")" = "$2" ]
  chmod "$3" "$partial"
  mv -fT "$partial" "$1"
}
"""


def pack(files: Sequence[tuple[Path, str]]) -> tuple[Script, Iterator[bytes]]:
    """The script and its standard input. A file arrives as 0755 if it is executable here, else as 0644."""
    lines, sizes = [_RECEIVE], []
    for source, target in files:
        try:
            facts = source.stat()
        except OSError as error:
            raise _unreadable(source, error) from None
        sizes.append((source, facts.st_size))
        lines.append(f"receive {shlex.quote(target)} {facts.st_size} {755 if facts.st_mode & 0o100 else 644}")
    return Script("upload", "\n".join(lines)), (block for source, size in sizes for block in _blocks(source, size))


def _blocks(source: Path, size: int) -> Iterator[bytes]:
    try:
        with source.open("rb") as file:
            while size:
                block = file.read(min(size, 8 * PACKET_BYTES))
                if not block:
                    raise MachinistError(f"{source} shrank while it was being uploaded.")
                size -= len(block)
                yield block
    except OSError as error:
        raise _unreadable(source, error) from None


def _unreadable(source: Path, error: OSError) -> MachinistError:
    return MachinistError(f"{source} cannot be read: {error.strerror}.")
