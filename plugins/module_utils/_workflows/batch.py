"""Working on many machines at once, where one's failure does not stop the others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from .._errors import MachinistError
from .._model.plan import some
from .._waiting import side_by_side
from .session import ClusterSession

DETAILED_FAILURES = 5


class PhaseFailed(MachinistError):
    def __init__(self, phase: str, cause: MachinistError) -> None:
        super().__init__(str(cause), details=cause.details)
        self.phase = phase


class Abandoned(MachinistError):
    """The machine is fine, but what it waited for failed."""


def for_each(
    session: ClusterSession, names: Sequence[str], verb: str, work: Callable[[str], None], *, limit: int | None = None
) -> None:
    """Raises at the end, naming each machine, phase and cause."""
    limits = session.cluster.limits
    tolerated = limits.max_failures.of(len(names))
    failures: list[dict[str, str]] = []
    untouched: list[str] = []
    lock = threading.Lock()

    def attempt(name: str) -> None:
        try:
            if len(failures) > tolerated:
                raise Abandoned("Too many have failed.")
            work(name)
        except Abandoned:
            untouched.append(name)
        except MachinistError as error:
            phase = error.phase if isinstance(error, PhaseFailed) else verb
            with lock:
                failures.append({**error.details, "machine": name, "phase": phase, "message": str(error)})
            session.progress.say(name, f"failed in phase {phase}")

    side_by_side(attempt, names, limit=min(limit or limits.parallel, limits.parallel))
    if not failures and not untouched:
        return
    failures.sort(key=lambda failure: names.index(failure["machine"]))
    lines = [f"{f['machine']} failed in phase {f['phase']}: {f['message']}" for f in failures[:DETAILED_FAILURES]]
    if rest := [failure["machine"] for failure in failures[DETAILED_FAILURES:]]:
        lines.append(f"Also failed: {some(rest, 50)}; see `failures`.")
    if untouched:
        lines.append(f"Left unfinished: {some(sorted(untouched))}.")
    raise MachinistError("\n".join(lines), details={"failures": failures})
