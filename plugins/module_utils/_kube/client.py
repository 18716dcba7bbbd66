"""A thin, thread-safe Kubernetes client over plain dicts and URL paths. `credentials.connect` makes one."""

from __future__ import annotations

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

from .._base.errors import Denied, MachinistError, Unreachable
from .._base.waiting import LOAD_SHEDDING_SECONDS, backing_off
from .._model.stored import json_object
from .selectors import Labels, selector_query

if TYPE_CHECKING:
    from .endpoint import Endpoint

Json = dict[str, Any]

FIELD_MANAGER = "machinist"
PAGE_SIZE = 500
CONNECT_SECONDS = 30  # It covers the TLS handshake, which a busy server is slow to answer.
PARALLEL_REQUESTS = 8  # For work on many objects.
REQUEST_SECONDS = 60
READ_RETRY_PAUSES = (0.1, 0.4)
SERVER_ERROR_PAUSES = (0.2, 1, 3)
LIST_RESTARTS = 3
GATEWAY_STATUSES = (502, 503, 504)
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(MachinistError):
    """The API server answered with an error. `body` is its Status object."""

    def __init__(
        self,
        status: int,
        reason: str = "",
        body: Mapping[str, Any] | None = None,
        *,
        action: str = "a request",
        retry_after: float | None = None,
    ) -> None:
        self.status = status
        self.reason = reason
        self.body: Json = dict(body or {})
        self.retry_after = retry_after
        message = str(self.body.get("message") or "no explanation").rstrip(".")
        super().__init__(f"Kubernetes answered {action} with {f'{status} {reason}'.strip()}: {message}.")

    @property
    def causes(self) -> dict[str, str]:
        """The message of each cause, by its reason."""
        causes = (self.body.get("details") or {}).get("causes") or []
        return {cause.get("reason", ""): cause.get("message", "") for cause in causes}


def segment(name: str) -> str:
    """A name as one segment of a URL path, whatever it contains."""
    return quote(name, safe="")


class KubeClient:
    """All traffic goes through `request` and `watch`. `before_write` gets the path of each write, and may forbid it."""

    def __init__(self, endpoint: Endpoint, *, namespace: str = "default") -> None:
        self.endpoint = endpoint
        self.namespace = namespace
        self.before_write: Callable[[str], None] = lambda path: None
        self._date = ("", 0.0)
        self._lock = threading.Lock()
        self._streams: set[Any] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop all connections, and end the watches that other threads are reading."""
        with self._lock:
            for stream in self._streams:
                with contextlib.suppress(ValueError, RuntimeError, OSError):  # It has just ended.
                    stream.shutdown()
        self.endpoint.close()

    def now(self) -> float:
        """The server's time, up to a second behind. Ours is never compared with what the cluster has stamped."""
        date, since = self._date
        try:
            return parsedate_to_datetime(date).timestamp() + time.monotonic() - since
        except ValueError:
            return time.time()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout: float | None = None,
    ) -> Json:
        """Raises Unreachable, Denied (401) or ApiError. A plain-text answer comes back as {"text": ...}."""
        payload = None if body is None else json.dumps(body).encode()
        response = self._exchange(method, path, query, payload, content_type, timeout or REQUEST_SECONDS)
        if not response.data:
            return {}
        answer = json_object(response.data)
        if answer is not None:
            return answer
        if response.headers.get("Content-Type", "").startswith("text/plain"):
            return {"text": response.data.decode(errors="replace")}
        raise self._unreachable(method, path, "the answer is not from a Kubernetes API server")

    def get(self, path: str) -> Json | None:
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def pages(
        self,
        path: str,
        *,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
        timeout: float | None = None,
        only_metadata: bool = False,
    ) -> Iterator[Json]:
        """Whole list objects, for the caller who needs their resourceVersion to start a watch."""
        query = {"limit": PAGE_SIZE, **selector_query(labels, fields)}
        wanted = METADATA_LIST if only_metadata else "application/json"
        restarts, given = 0, set[tuple[str, str]]()
        while True:
            try:
                page = self.request("GET", path, query=query, timeout=timeout, content_type=wanted)
            except ApiError as error:
                if error.status != 410 or (restarts := restarts + 1) > LIST_RESTARTS:
                    raise
                query.pop("continue", None)  # The list's version has been compacted away.
                continue
            if "items" not in page:
                # What cannot be read must not pass for an empty list.
                raise self._unreachable("GET", path, "the answer is not from a Kubernetes API server")
            token = page.get("metadata", {}).get("continue")
            page["items"] = [item for item in page["items"] or () if _identity(item) not in given]
            given.update(map(_identity, page["items"]))
            yield page
            if not token:
                return
            del page
            query = {**query, "continue": token}

    def list(
        self,
        path: str,
        *,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
        only_metadata: bool = False,
    ) -> Iterator[Json]:
        for page in self.pages(path, labels=labels, fields=fields, only_metadata=only_metadata):
            yield from page["items"]
            del page

    def create(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._write("POST", path, body, "application/json")

    def replace(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._write("PUT", path, body, "application/json")

    def patch(self, path: str, body: Mapping[str, Any]) -> Json:
        """A JSON merge patch."""
        return self._write("PATCH", path, body, "application/merge-patch+json")

    def apply(self, path: str, body: Mapping[str, Any], *, dry: bool = False) -> Json:
        """Server-side apply, taking over fields that conflict."""
        query = {"force": "true", **({"dryRun": "All"} if dry else {})}
        return self._write("PATCH", path, body, "application/apply-patch+yaml", **query)

    def delete(self, path: str, *, uid: str | None = None) -> bool:
        """False if it was not there. With `uid`, a namesake is left alone: ApiError 409."""
        body = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}} if uid else None
        try:
            self.request("DELETE", path, body=body)
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return True

    def watch(
        self,
        path: str,
        *,
        resource_version: str,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
        timeout: float,
    ) -> Iterator[Json]:
        """Events ({"type", "object"}) until `timeout`. Raises Unreachable if cut, ApiError 410 if too far behind."""
        from urllib3.exceptions import HTTPError

        seconds = max(1, round(timeout))
        query = {"watch": "true", "resourceVersion": resource_version, "timeoutSeconds": seconds}
        query.update(selector_query(labels, fields))
        response = self._exchange("GET", path, query, None, "", seconds + CONNECT_SECONDS, stream=True)
        with self._lock:
            self._streams.add(response)
        try:
            pending = b""
            for chunk in response.stream(65536):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = json_object(line)
                    if event is None:
                        raise self._unreachable("WATCH", path, "an event is not JSON")
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise self._failure("WATCH", path, status.get("code", 500), status, None)
                    yield event
        except (HTTPError, OSError) as error:
            raise self._unreachable("WATCH", path, _cause(error)) from None
        finally:
            with self._lock:
                self._streams.discard(response)
            response.close()

    def _write(self, method: str, path: str, body: Mapping[str, Any], content_type: str, **query: str) -> Json:
        query.update(fieldManager=FIELD_MANAGER, fieldValidation="Strict")
        return self.request(method, path, query=query, body=body, content_type=content_type)

    def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        payload: bytes | None,
        content_type: str,
        timeout: float,
        *,
        stream: bool = False,
    ) -> Any:
        """A successful response. A write is repeated only after an answer that says it was not carried out."""
        from urllib3.exceptions import HTTPError

        target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        started = time.monotonic()
        reads = method == "GET"
        pauses, error_pauses = iter(READ_RETRY_PAUSES * reads), iter(SERVER_ERROR_PAUSES * reads)
        renews, back_off, was_ready = self.endpoint.renews, backing_off(), False
        while True:
            failure: MachinistError
            if not (reads or "dryRun" in (query or ())):
                self.before_write(path)
            try:
                response = self._send(method, target, payload, content_type, timeout, stream)
                if (date := response.headers.get("Date", "")) != self._date[0]:
                    self._date = (date, time.monotonic())
                if 200 <= response.status < 300:
                    return response
                body = json_object(response.data) or {"message": response.data[:200].decode(errors="replace").strip()}
                failure = self._failure(method, path, response.status, body, response.headers.get("Retry-After"))
            except (HTTPError, OSError) as error:
                failure = self._unreachable(method, path, _cause(error))
            if isinstance(failure, Denied) and renews:
                self.endpoint.renew()
                renews = False
                continue
            if _lacks_rights(failure) and not was_ready:
                if self._is_starting(timeout):
                    raise self._unreachable(method, path, f"it is not ready, and may not know its roles yet. {failure}")
                was_ready = True  # Perhaps only since it refused.
                continue
            elapsed = time.monotonic() - started
            if isinstance(failure, Unreachable):
                # A quick failure may be one dead connection; after a slow one the caller decides.
                pause = next(pauses, None) if elapsed < 1 else None
            elif isinstance(failure, ApiError) and failure.status == 500:
                pause = next(error_pauses, None)
            else:
                pause = _load_shedding_pause(failure, path, back_off)
            if pause is None or elapsed + pause > min(timeout, LOAD_SHEDDING_SECONDS):
                raise failure
            time.sleep(pause)

    def _is_starting(self, timeout: float) -> bool:
        """Until a server has loaded its roles it forbids everything, even /readyz, which everybody may read."""
        from urllib3.exceptions import HTTPError

        try:
            response = self._send("GET", "/readyz", None, "", timeout, stream=False)
        except (HTTPError, OSError):
            return True
        return bool(response.status >= 500 or (response.status == 403 and b"cannot get path" in response.data))

    def _send(
        self, method: str, target: str, payload: bytes | None, content_type: str, timeout: float, stream: bool
    ) -> Any:
        from urllib3 import Timeout
        from urllib3._collections import HTTPHeaderDict

        identity = self.endpoint.identity()
        accepted = content_type if content_type == METADATA_LIST else "application/json"
        headers = HTTPHeaderDict([("Accept", accepted), ("User-Agent", "machinist.k8s"), *self.endpoint.headers])
        if payload is not None:
            headers["Content-Type"] = content_type
        if identity.authorization:
            headers["Authorization"] = identity.authorization
        try:
            return identity.pool.request(
                method,
                self.endpoint.url + target,
                body=payload,
                headers=headers,
                timeout=Timeout(connect=min(timeout, CONNECT_SECONDS), read=timeout),
                retries=False,
                redirect=False,
                preload_content=not stream,
            )
        except ValueError:
            # Its message would quote the header, which may be the token.
            raise MachinistError("The Kubernetes address or credentials hold a character that HTTP forbids.") from None

    def _failure(self, method: str, path: str, status: int, body: Json, retry_after: str | None) -> MachinistError:
        if status == 401:
            return Denied(
                f"The Kubernetes API at {self.endpoint.url} rejected the credentials.",
                hint="Check that they belong to this cluster and have not expired.",
            )
        if status in GATEWAY_STATUSES:
            return self._unreachable(method, path, f"{status} {body.get('message', '')}")
        pause = float(retry_after) if retry_after and retry_after.isdecimal() else None
        return ApiError(status, body.get("reason", ""), body, action=f"{method} {path}", retry_after=pause)

    def _unreachable(self, method: str, path: str, cause: str) -> Unreachable:
        host = self.endpoint.url
        return Unreachable(f"The Kubernetes API at {host} did not answer {method} {path}: {cause.rstrip('. ')}.")


def _identity(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _lacks_rights(failure: MachinistError) -> bool:
    """Admission and quotas answer 403 too, in other words."""
    return isinstance(failure, ApiError) and failure.status == 403 and '" cannot ' in str(failure)


def _load_shedding_pause(failure: MachinistError, path: str, back_off: Iterator[float]) -> float | None:
    """An eviction's 429 is left to the drain, which has a pace and a deadline of its own."""
    if isinstance(failure, ApiError) and failure.status == 429 and not path.endswith("/eviction"):
        return (failure.retry_after or 0) + next(back_off)
    return None


def _cause(error: Exception) -> str:
    """urllib3's message without the connection object that it starts with."""
    return re.sub(r"<[^>]* object at 0x\w+>[:,] |HTTPS?Connection(Pool)?\([^)]*\): ", "", str(error))
