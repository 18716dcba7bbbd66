"""Credentials from a kubeconfig's exec plugin.

The kubernetes library's own runner has no deadline, carries on anonymously when the plugin fails, never renews
a certificate, and runs the plugin for every request in a token's last five minutes.
"""

from __future__ import annotations

import json
import math
import os
import subprocess
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .._errors import Denied
from .endpoint import Identity
from .key_files import key_file

PLUGIN_SECONDS = 120
EXPIRY_MARGIN_SECONDS = 10
CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")


class ExecPlugin:
    def __init__(self, plugin: Mapping[str, Any], cluster: Mapping[str, Any], field: str) -> None:
        self._field = field
        self._command = [str(plugin["command"]), *map(str, plugin.get("args") or ())]
        spec: dict[str, Any] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = {key: cluster[key] for key in CLUSTER_KEYS if key in cluster}
            for extension in cluster.get("extensions") or ():
                if extension["name"] == "client.authentication.k8s.io/exec":
                    spec["cluster"]["config"] = extension["extension"]
        self._environment = {str(item["name"]): str(item["value"]) for item in plugin.get("env") or ()}
        self._environment["KUBERNETES_EXEC_INFO"] = json.dumps(
            {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        )
        self._identity = Identity()
        self._expiry = 0.0
        self._lock = threading.Lock()

    def expire(self) -> None:
        self._expiry = 0.0

    def identity(self) -> Identity:
        with self._lock:
            if time.time() >= self._expiry - EXPIRY_MARGIN_SECONDS:
                self._identity, self._expiry = self._read(self._run())
            return self._identity

    def _read(self, output: bytes) -> tuple[Identity, float]:
        try:
            status = json.loads(output)["status"]
            files = []
            if status.get("clientCertificateData") or not status.get("token"):
                files = [key_file(status[key].encode()) for key in ("clientCertificateData", "clientKeyData")]
            identity = Identity(f"Bearer {status['token']}" if status.get("token") else "", *files)
            expiry = status.get("expirationTimestamp")
            return identity, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self._failure("printed no ExecCredential with a token or a certificate") from None

    def _run(self) -> bytes:
        try:
            result = subprocess.run(
                self._command,
                env={**os.environ, **self._environment},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PLUGIN_SECONDS,
                check=False,
            )
        except OSError as error:
            raise self._failure(f"cannot be started: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish in {PLUGIN_SECONDS} s") from None
        if result.returncode:
            complaint = result.stderr.decode(errors="replace").strip()[-500:].rstrip(".")
            raise self._failure(f"exited with {result.returncode}: {complaint}")
        return result.stdout

    def _failure(self, problem: str) -> Denied:
        return Denied(f"{self._field}: the credential plugin {self._command[0]} {problem}.")
