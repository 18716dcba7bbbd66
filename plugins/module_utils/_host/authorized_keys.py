"""The authorized_keys file of the user that we log in as."""

from __future__ import annotations

from collections.abc import Sequence

from .script import Script
from .shell import Shell, output_of

# The user's own shell writes it, so that root follows no link in a folder that is not root's.
AUTHORIZED_KEYS = r"""
find_keys_file() { keys_file=$(getent passwd "${SUDO_USER:-root}" | cut -d: -f6)/.ssh/authorized_keys; }
change_keys() { # LINES_TO_ADD KEYS_TO_REMOVE
  find_keys_file
  runuser -u "${SUDO_USER:-root}" -- env ADD="$1" REMOVE="$2" bash -ec '
    umask 077
    mkdir -p "${1%/*}"
    touch "$1"
    if [ -n "$REMOVE" ]; then grep -vF -- "$REMOVE" "$1" || [ $? = 1 ]; else grep "" "$1" || [ $? = 1 ]; fi > "$1.new"
    printf %s "$ADD" >> "$1.new"
    mv -f "$1.new" "$1"
  ' - "$keys_file"
}
"""
_READ = """find_keys_file; [ ! -e "$keys_file" ] || grep -v '^[[:space:]]*#' "$keys_file" || true"""


def read_keys(shell: Shell) -> set[str]:
    """Every word of the file, among which is each key's base64."""
    return set(output_of(shell, Script("read_keys", AUTHORIZED_KEYS + _READ, writes=False)).split())


def change_keys(shell: Shell, *, add: Sequence[str], remove: Sequence[str]) -> None:
    """`add` has whole lines, `remove` the base64 of keys."""
    variables = {"ADD": "".join(f"{line}\n" for line in add), "REMOVE": "\n".join(remove)}
    output_of(shell, Script("change_keys", AUTHORIZED_KEYS + 'change_keys "$ADD" "$REMOVE"', variables))
