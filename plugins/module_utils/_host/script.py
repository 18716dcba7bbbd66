"""Bash scripts for a machine. Values reach them as variables and files, never as part of their text."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._model.sections import Hook

STATE = "/var/lib/machinist"
STATE_FORMAT = 1
WARNING = "machinist warns: "  # Begins a line of a phase's log that the user must see although the phase ended well.

# Changes a file only if its content differs, and notes that in `changed_files`.
_PUT_FILE = """\
changed_files=
put_file() { # PATH CONTENT
  if [ -f "$1" ] && [ "$(cat "$1"; echo .)" = "$2." ]; then return 0; fi
  mkdir -p "${1%/*}"
  (umask 077; printf %s "$2" > "$1.machinist-new")
  case $1 in /var/lib/machinist/*) ;; *) chmod 644 "$1.machinist-new" ;; esac
  mv -f "$1.machinist-new" "$1"
  changed_files="$changed_files $1"
}
"""

_PRELUDE = """\
set -euo pipefail
umask 022
export LC_ALL=C PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""


@dataclass(frozen=True)
class Job:
    """Makes a script a phase: it runs under the machine's lock, outlives its connection and leaves a condition.

    A phase whose condition holds `digest` is not run again.
    """

    digest: str
    hook: Hook = field(default_factory=Hook)
    failure: str = "FailedInit"


@dataclass(frozen=True, repr=False)
class Script:
    """Runs as root and stops at the first error. `files` are written first: 0644, or 0600 below STATE."""

    name: str
    body: str
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    job: Job | None = None
    writes: bool = True  # Without it, a run that has lost its Lease may still send it.

    def text(self) -> str:
        """A whole program for bash. It may hold secrets, so it travels on standard input."""
        lines = [_PRELUDE + _PUT_FILE]
        lines += [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        lines += [f"put_file {shlex.quote(path)} {shlex.quote(content)}" for path, content in self.files.items()]
        return "\n".join([*lines, self.body]) + "\n"

    def __repr__(self) -> str:
        return f"Script({self.name})"
