"""The one family of exceptions that a module turns into a failure."""

from __future__ import annotations

import importlib
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

MOST_PROBLEMS = 20

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class MachinistError(Exception):
    """Names the thing and the cause; `hint` is the way out, `details` become results of the failed task.

    shown: as a ModuleResult's.
    """

    def __init__(self, message: str, *, hint: str = "", details: Mapping[str, Any] | None = None) -> None:
        super().__init__(f"{message} {hint}".strip())
        self.details = dict(details or {})
        self.shown: Sequence[str] = ()


class InvalidInput(MachinistError):
    """The user wrote something wrong. Nothing has changed."""

    def __init__(self, field: str, problem: str, *, hint: str = "") -> None:
        super().__init__(f"{field}: {problem}", hint=hint)
        self.field = field
        self.problems = [str(self)]


def refuse_all(errors: Iterable[InvalidInput]) -> None:
    """Raises them as one, a line each, if there are any. It has the field of the first."""
    if found := list(errors):
        first = found[0]
        first.problems = list(dict.fromkeys(problem for error in found for problem in error.problems))
        more = len(first.problems) - MOST_PROBLEMS
        first.args = ("\n".join(first.problems[:MOST_PROBLEMS]) + f"\nAnd {more} more." * (more > 0),)
        raise first


def each(check: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Like map, but goes on after invalid input, so that the user learns of all of it at once."""
    results, errors = [], []
    for item in items:
        try:
            results.append(check(item))
        except InvalidInput as error:
            errors.append(error)
    refuse_all(errors)
    return results


class Refused(MachinistError):
    """A safety rule forbids the step."""


class Stale(Refused):
    """The world is no longer what the plan was made for."""

    def __init__(self, message: str) -> None:
        super().__init__(message, hint="Run again, for a new plan.")


class LeaseLost(Refused):
    """Another run has taken over, so this one writes nothing more."""


class Unreachable(MachinistError):
    """A system did not answer, so what it holds, and whether it acted, is unknown. Trying again may help."""


class Denied(MachinistError):
    """A system rejected our credentials."""


class TimedOut(MachinistError):
    """A wait reached its deadline."""


class Unanswered(TimedOut):
    """A wait ended while what it asked was unreachable, so nothing was learned."""


def require_library(module: str, package: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise MachinistError(
            f"The Python library {package} cannot be imported ({error}).",
            hint=f"Install it: {shlex.quote(sys.executable)} -m pip install {package}",
        ) from error
