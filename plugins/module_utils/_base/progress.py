"""Lines for the person who watches a long task."""

from __future__ import annotations

import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

REMINDER_SECONDS = 30
NEWS_WIDTH = 120


class Progress:
    """Thread-safe. Without a `write` function it discards its lines."""

    def __init__(self, write: Callable[[str], None] | None = None, secrets: Iterable[str] = ()) -> None:
        self._write = write
        self._secrets = {secret for secret in secrets if secret}
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def say(self, subject: str, message: str) -> None:
        if self._write is None:
            return
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        line = self.mask(f"{minutes:3d}:{seconds:02d}  {subject}: {message}")
        with self._lock:
            self._write(" ".join(line.splitlines()))

    def show(self, lines: Iterable[str]) -> None:
        """Several lines as they are, such as a table."""
        if self._write is not None and (text := self.mask("\n".join(lines))):
            with self._lock:
                self._write(text)

    @contextmanager
    def reminding(self, subject: str, message: str, news: Callable[[], str] = str) -> Iterator[None]:
        """Repeat `message` during one long call, with the `news` if there are any."""
        finished = threading.Event()

        def remind() -> None:
            while not finished.wait(REMINDER_SECONDS):
                latest = textwrap.shorten(self.mask(news()), NEWS_WIDTH, placeholder=" ...")
                if not finished.is_set():
                    self.say(subject, f"{message}: {latest}" if latest else message)

        if self._write is not None:
            threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def hide(self, secret: str) -> None:
        """Keep a secret that was made or read during the run out of progress lines and failure messages."""
        if secret:
            with self._lock:
                self._secrets = self._secrets | {secret}

    def mask(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "********")
        return text
