"""Downloads that are checked against a checksum and kept under it."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from .._base.errors import InvalidInput, MachinistError, TimedOut, Unreachable, require_library
from .._base.folders import cache_folder
from .._base.progress import Progress
from .._model.values import CHECKSUM
from .cache import build_once

if TYPE_CHECKING:
    import urllib3

DEADLINE_SECONDS = 3600
SILENCE_SECONDS = 60
REPORT_SECONDS = 15
MAX_REDIRECTS = 10
MAX_BYTES = 64 * 2**30
MAX_TEXT_BYTES = 2**20


def fetch(url: str, checksum: str, progress: Progress) -> Path:
    """The read-only file with that checksum, which is sha256:HEX or sha512:HEX."""
    algorithm, digest = CHECKSUM.parse(checksum.strip().lower(), "checksum").split(":")

    def download(draft: Path) -> None:
        progress.say(_shown(url), "downloading")
        actual = hashlib.new(algorithm)
        with (draft / "content").open("wb") as file:
            for chunk in _chunks(url, MAX_BYTES, progress):
                actual.update(chunk)
                file.write(chunk)
        if actual.hexdigest() != digest:
            raise MachinistError(
                f"{_shown(url)} has the checksum {algorithm}:{actual.hexdigest()}, not {algorithm}:{digest}.",
                hint="Compare both with the publisher's list; the file may have been replaced by a newer one.",
            )
        (draft / "content").chmod(0o444)

    return build_once(cache_folder() / "downloads" / f"{algorithm}-{digest}", download, progress) / "content"


def fetch_text(url: str, progress: Progress) -> str:
    """A small text, such as a published checksum. It is not cached."""
    return b"".join(_chunks(url, MAX_TEXT_BYTES, progress)).decode(errors="replace")


def _chunks(url: str, limit: int, progress: Progress) -> Iterator[bytes]:
    require_library("urllib3", "urllib3")
    from urllib3.exceptions import HTTPError

    started = reported = time.monotonic()
    size = 0
    try:
        with _open(url) as response:
            while chunk := response.read1(2**20):
                size += len(chunk)
                now = time.monotonic()
                if size > limit:
                    raise MachinistError(f"{_shown(url)} is larger than the limit of {limit // 2**20} MiB.")
                if now - started > DEADLINE_SECONDS:
                    raise TimedOut(f"Waited {DEADLINE_SECONDS} s for the download of {_shown(url)}.")
                if now - reported > REPORT_SECONDS:
                    reported = now
                    progress.say(_shown(url), f"{size // 2**20} MiB so far")
                yield chunk
    except HTTPError as error:
        # The outer error repeats the query, which may hold a signature.
        raise Unreachable(f"Cannot download {_shown(url)}: {getattr(error, 'reason', error)}.") from error


def _open(url: str) -> urllib3.BaseHTTPResponse:
    import urllib3

    location = url
    # Redirects are followed here, because each host may need another proxy and must not see another's password.
    for _ in range(MAX_REDIRECTS):
        if urlsplit(location).scheme not in ("http", "https"):
            raise InvalidInput("url", f"{_shown(location)} is not an http or https address.")
        response = _pool(location).request(
            "GET",
            _without_credentials(location),
            headers=urllib3.make_headers(basic_auth=_credentials(location)),
            preload_content=False,
            decode_content=False,
            redirect=False,
            retries=urllib3.Retry(2, backoff_factor=0.2, respect_retry_after_header=False),
            timeout=SILENCE_SECONDS,
        )
        if response.status == 200:
            return response
        response.close()
        target = response.get_redirect_location()
        if not target:
            failure = Unreachable if response.status >= 500 else MachinistError
            raise failure(f"Cannot download {_shown(url)}: the server answered {response.status}.")
        location = urljoin(location, target)
    raise MachinistError(f"Cannot download {_shown(url)}: more than {MAX_REDIRECTS} redirects.")


def _pool(url: str) -> urllib3.PoolManager:
    import urllib3

    parts = urlsplit(_without_credentials(url))
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return urllib3.PoolManager()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    headers = urllib3.make_headers(proxy_basic_auth=_credentials(proxy))
    return urllib3.ProxyManager(_without_credentials(proxy), proxy_headers=headers)


def _credentials(url: str) -> str | None:
    return unquote(urlsplit(url).netloc.rpartition("@")[0]) or None


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _shown(url: str) -> str:
    return _without_credentials(url).partition("?")[0]
