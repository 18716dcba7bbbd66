"""Waiting with a deadline, and working on many things side by side."""

from __future__ import annotations

import random
import textwrap
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from .errors import TimedOut, Unanswered, Unreachable
from .progress import REMINDER_SECONDS, Progress

T = TypeVar("T")
R = TypeVar("R")
LOAD_SHEDDING_SECONDS = 30  # How long one request is repeated after 429.


@dataclass(frozen=True)
class NotYet:
    """What a check returns while the wait must go on."""

    reason: str = ""


def wait_for(
    check: Callable[[], T | NotYet],
    *,
    subject: str,
    what: str,
    timeout: float,
    progress: Progress,
    interval: float = 2,
) -> T:
    """Call `check` until it returns something other than NotYet. Unreachable counts as not yet."""
    started = reminded = time.monotonic()
    pause = min(0.1, interval)
    while True:
        try:
            outcome, failure = check(), TimedOut
        except Unreachable as error:
            outcome, failure = NotYet(str(error)), Unanswered
        if not isinstance(outcome, NotYet):
            return outcome
        now = time.monotonic()
        reason = outcome.reason.rstrip(".")
        if now - started >= timeout:
            raise failure(f"Waited {timeout:g} s for {what} of {subject}{f': {reason}' if reason else ''}.")
        if now - reminded >= REMINDER_SECONDS:
            reminded = now
            why = f": {textwrap.shorten(progress.mask(reason), 90, placeholder=' ...')}" if reason else ""
            progress.say(subject, f"waiting for {what}, {now - started:.0f} of at most {timeout:g} s{why}")
        time.sleep(min(pause, started + timeout - now))
        pause = min(pause * 2, interval)


def backing_off() -> Iterator[float]:
    """Pauses for a server that sheds load. They double, and differ, so that threads do not all return at once."""
    pause = 0.25
    while True:
        yield pause * random.uniform(1, 1.5)
        pause = min(pause * 2, 8)


def side_by_side(work: Callable[[T], R], items: Iterable[T], *, limit: int) -> list[R]:
    """Results in the order of `items`. Every item is tried before the first exception is raised."""
    items = list(items)
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(max_workers=min(limit, len(items))) as pool:
        futures = [pool.submit(work, item) for item in items]
    return [future.result() for future in futures]


def answers_by_name(ask: Callable[[str], R], names: Collection[str], *, limit: int) -> dict[str, R]:
    return dict(zip(names, side_by_side(ask, names, limit=limit), strict=True))
