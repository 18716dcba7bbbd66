"""From a kubeconfig, or the service account of the pod that we run in, to a client."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from .._base.errors import InvalidInput, MachinistError, require_library
from .client import KubeClient
from .kubeconfig import KubeContext, default_paths, read_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
OLDEST_LIBRARY = 37


def connect(
    kubeconfig: str | Mapping[str, Any] | None, *, context: str | None = None, field: str = "kubeconfig"
) -> KubeClient:
    """`kubeconfig` is a path, YAML text, a mapping, or None for the default. Sends no request."""
    return client_for(find_context(kubeconfig, context, field), field)


def connect_explicitly(
    kubeconfig: str | Mapping[str, Any] | None, *, context: str | None = None, field: str = "kubeconfig"
) -> KubeClient:
    """For a cluster in which we make or destroy things: the one that was named, or that of the pod we run in."""
    kubeconfig = kubeconfig or (None if context else pod_kubeconfig())
    if kubeconfig is None:
        raise InvalidInput(
            field, "is required.", hint="Give its path or content; $KUBECONFIG and ~/.kube are not read."
        )
    return client_for(read_context(kubeconfig, context, field, explicit=True), field)


def find_context(kubeconfig: str | Mapping[str, Any] | None, name: str | None, field: str) -> KubeContext:
    if kubeconfig is not None or default_paths():
        return read_context(kubeconfig, name, field)
    own = None if name else pod_kubeconfig()
    if own is None:
        raise InvalidInput(
            field,
            "is not set, and there is no file at $KUBECONFIG or ~/.kube/config.",
            hint="Give a kubeconfig's path or content.",
        )
    return read_context(own, None, field)


def pod_kubeconfig() -> dict[str, Any] | None:
    """For the service account of the pod that we run in, if we do."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").is_file()):
        return None
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    file = SERVICE_ACCOUNT / "namespace"
    namespace = file.read_text(encoding="utf-8").strip() if file.is_file() else "default"
    return {
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": str(SERVICE_ACCOUNT / "token")}}],
    }


def client_for(context: KubeContext, field: str) -> KubeClient:
    """Broken credentials fail here, before anything has changed."""
    require_library("kubernetes", f"'kubernetes>={OLDEST_LIBRARY}'")
    if int(import_module("kubernetes").__version__.partition(".")[0]) < OLDEST_LIBRARY:
        hint = f"Upgrade it: {shlex.quote(sys.executable)} -m pip install 'kubernetes>={OLDEST_LIBRARY}'"
        raise MachinistError("The Python library kubernetes is too old.", hint=hint)
    from .endpoint import Endpoint

    try:
        return KubeClient(Endpoint(context, field), namespace=context.namespace)
    except (KeyError, TypeError, ValueError, AttributeError):
        # These messages may quote the content.
        raise InvalidInput(field, "the context's cluster or user section is malformed.") from None
