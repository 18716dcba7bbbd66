"""The calls of metal-api v1 that we use. All that is known of metal-python is here."""

from __future__ import annotations

import json
import re
import ssl
import threading
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from ..._base.errors import Denied, InvalidInput, MachinistError, Unreachable, require_library
from ..._base.waiting import LOAD_SHEDDING_SECONDS, backing_off
from ..._model.credentials import Credentials
from .settings import MetalSettings

CONNECT_SECONDS = 10

Record = Mapping[str, Any]


class ReplyLost(Unreachable):
    """The request may have arrived, so metal-api may have acted or may still act."""


class Overloaded(Unreachable):
    """metal-api, or its gateway, turned the request away without acting on it."""


class Rejected(MachinistError):
    """metal-api said no. Most refusals share one status, so `text` decides."""

    def __init__(self, action: str, status: int, text: str) -> None:
        super().__init__(f"metal-api refused to {action}: {text.rstrip('.')} (HTTP {status}).")
        self.status = status
        self.text = text

    @property
    def is_passing(self) -> bool:
        return self.status == 409 or "too many parallel" in self.text


class MetalClient:
    """Thread-safe. It repeats a request only after 429: whether else that is safe is for the caller to find out."""

    def __init__(self, settings: MetalSettings, credentials: Credentials) -> None:
        self._settings = settings
        self._token = credentials.metal_token.strip()
        self._key = credentials.metal_hmac_key.strip()
        self._lock = threading.Lock()
        self._connected: Any = None

    def allocated(self, hostname: str = "") -> list[Record]:
        """The project's machines with the reports of their BMCs."""
        query = {
            "allocation_project": self._settings.project,
            **({"allocation_hostname": hostname} if hostname else {}),
        }
        records = self._call("list machines", "find_ipmi_machines", query)
        if not isinstance(records, list):
            raise self._not_metal_api()
        for record in records:
            # The rest holds the BMC's password.
            record["ipmi"] = {key: (record.get("ipmi") or {}).get(key) for key in ("powerstate", "last_updated")}
        return records

    def hardware(self, hardware_id: str) -> Record | None:
        """Whoever has it now; None if it has left the inventory."""
        try:
            record: Record = self._call(f"show machine {hardware_id}", "find_machine", hardware_id)
        except Rejected as error:
            if error.status == 404 and "no machine with id" in error.text:
                return None
            raise
        return record

    def allocate(self, request: Record) -> Record:
        record: Record = self._call(f"allocate {request['hostname']}", "allocate_machine", request)
        return record

    def free(self, hardware_id: str) -> None:
        self._call(f"free machine {hardware_id}", "free_machine", hardware_id)

    def power(self, hardware_id: str, command: str) -> None:
        """`command` is on, off or reset."""
        self._call(f"send power {command} to machine {hardware_id}", f"machine_{command}", hardware_id, {})

    def _call(self, action: str, method: str, *arguments: Any) -> Any:
        deadline, pauses = time.monotonic() + LOAD_SHEDDING_SECONDS, backing_off()
        while True:
            try:
                return self._send(action, method, *arguments)
            except Overloaded:
                if time.monotonic() + (pause := next(pauses)) > deadline:
                    raise
                time.sleep(pause)

    def _send(self, action: str, method: str, *arguments: Any) -> Any:
        send = getattr(self._api(), method)
        from metal_python.rest import ApiException
        from urllib3 import exceptions

        seconds = self._settings.request_timeout
        failed = f"metal-api at {self._settings.base_url} did not answer the request to {action}"
        try:
            # Raw replies, as the library's models reject those of older servers, after the server has acted.
            reply = send(*arguments, _preload_content=False, _request_timeout=(min(seconds, CONNECT_SECONDS), seconds))
            body = reply.data
        except ApiException as error:
            if error.status:
                raise self._refusal(action, error.status, error.body or b"") from None
            if "CERTIFICATE_VERIFY_FAILED" in error.reason:
                problem = (
                    f"The certificate of {self._settings.base_url} is not trusted: {error.reason.split(chr(10))[-1]}."
                )
                raise Denied(problem, hint="Give its CA in metal.ca_file.") from None
            raise ReplyLost(f"{failed}: {' '.join(error.reason.split())}.") from None
        except (exceptions.ConnectTimeoutError, exceptions.NewConnectionError) as error:
            raise Unreachable(f"{failed}: {error.__cause__ or error}.", hint="Check metal.url.") from None
        except (exceptions.HTTPError, OSError) as error:
            raise ReplyLost(f"{failed}: {error}.") from None
        try:
            return json.loads(body)
        except ValueError:
            raise self._not_metal_api() from None

    def _not_metal_api(self) -> MachinistError:
        return ReplyLost(f"The reply of {self._settings.base_url} is not one of metal-api.", hint="Check metal.url.")

    def _refusal(self, action: str, status: int, body: bytes) -> MachinistError:
        try:
            parsed = json.loads(body)
            text = str(parsed if isinstance(parsed, str) else parsed["message"])[:500]
        except (ValueError, LookupError, TypeError):
            text = ""
        url = self._settings.base_url
        if status in (401, 403):
            return Denied(
                f"metal-api at {url} denied the request to {action}: {text or status}.", hint=self._hint(text)
            )
        if status == 429:
            return Overloaded(f"metal-api at {url} is too busy to {action}: HTTP 429 {text}".strip() + ".")
        if status >= 500 or status == 408:
            return ReplyLost(f"metal-api at {url} failed to {action}: HTTP {status} {text}".strip() + ".")
        if not text:
            return InvalidInput("metal.url", f"{url} answers HTTP {status}.", hint="Check its scheme and path prefix.")
        return Rejected(action, status, text)

    def _hint(self, denial: str) -> str:
        if "too old" in denial:
            return "Set the clock of this machine."
        if "not member" in denial:
            return "Changing machines takes the edit role."
        if self._token:
            return "Check credentials.metal_token; it may have expired."
        return f"Check that credentials.metal_hmac_key is the key of metal.hmac_role, {self._settings.hmac_role}."

    def _api(self) -> Any:
        with self._lock:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def _connect(self) -> Any:
        if bool(self._token) == bool(self._key):
            hint = "Their environment variables are MACHINIST_METAL_HMAC_KEY and MACHINIST_METAL_TOKEN."
            raise InvalidInput("credentials", "metal takes exactly one of metal_hmac_key and metal_token.", hint=hint)
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InvalidInput("credentials.metal_token", "holds a space or a character that no token has.")
        require_library("metal_python", "metal-python")
        from metal_python.api import MachineApi
        from metal_python.driver import Driver
        from metal_python.rest import RESTClientObject

        url = urlsplit(self._settings.base_url)
        driver = Driver(url.geturl(), self._token, self._key, f"Metal-{self._settings.hmac_role.title()}")
        # Left alone, the library prints credentials under DEBUG=1, ignores NO_PROXY and the system's CAs,
        # and repeats a DELETE that got no reply.
        driver.config.debug = False
        driver.config.proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)
        driver.config.ssl_ca_cert = self._ca_file()
        driver.client.rest_client = RESTClientObject(driver.config)
        driver.client.rest_client.pool_manager.connection_pool_kw["retries"] = False
        return MachineApi(driver.client)

    def _ca_file(self) -> str | None:
        path = self._settings.ca_file
        if not path:
            return ssl.get_default_verify_paths().cafile
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            raise InvalidInput("metal.ca_file", f"no certificate can be read from {path}: {error}.") from error
        return path
