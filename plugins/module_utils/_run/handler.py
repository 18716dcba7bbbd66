"""What the executor knows of a kind of operation, and what becomes of one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from .._base.errors import Denied, InvalidInput, MachinistError, Refused, Unanswered, Unreachable
from .._base.waiting import NotYet
from .._kube.client import ApiError
from .._plan.operation import Operation
from .context import RunContext


class Verdict(Enum):
    """A check may also answer NotYet, or raise Stale."""

    READY = auto()
    DONE = auto()
    NEEDLESS = auto()  # Nor is what comes after it needed.


@dataclass(frozen=True, kw_only=True)
class Handler:
    """`check` reads the few facts that it needs afresh; `act` makes the change and may be repeated.

    Neither chooses a machine, and neither plans. With `owns`, the machine's marks and UID are read before `act`.
    `waits` gives what a check that answers NotYet waits for, and for how many seconds.
    `preflight` raises for what would stop it, before the run's first change.
    """

    act: Callable[[RunContext, Operation], None] = lambda context, operation: None
    check: Callable[[RunContext, Operation], Verdict | NotYet] = lambda context, operation: Verdict.READY
    waits: Callable[[RunContext, Operation], tuple[str, float]] | None = None
    preflight: Callable[[RunContext, Operation], None] | None = None
    owns: bool = False


class Ending(StrEnum):
    DONE = auto()
    FAILED = auto()
    COULD_NOT_TRY = auto()
    SKIPPED = auto()  # Because of a failure.
    NEEDLESS = auto()
    PAUSED = auto()


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    error: MachinistError | None = None

    @classmethod
    def of(cls, error: MachinistError) -> Outcome:
        untried = isinstance(error, Denied | Unreachable | Unanswered | Refused | InvalidInput | ApiError)
        return cls(Ending.COULD_NOT_TRY if untried else Ending.FAILED, error)
