"""The connection options of kubernetes.core, for modules that work on any cluster. See the kube_auth doc fragment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.common.parameters import env_fallback

from .._base.errors import InvalidInput
from .._kube.client import KubeClient
from .._kube.credentials import client_for, find_context
from .._kube.kubeconfig import KubeContext, default_paths, is_content

_concealed: dict[str, Any] = {}


def raw(kubeconfig: Any) -> Any:
    """An option type that swaps a kubeconfig's content for a placeholder before Ansible logs or echoes the options.

    `no_log` would mask every value of a mapping wherever it occurs, and turn `default/web` into `********/web`.
    """
    if kubeconfig is None or not is_content(kubeconfig):
        return kubeconfig
    placeholder = f"<hidden kubeconfig {len(_concealed) + 1}>"
    _concealed[placeholder] = kubeconfig
    return placeholder


def _option(kind: Any, *variables: str, **settings: Any) -> dict[str, Any]:
    return {"type": kind, "fallback": (env_fallback, [f"K8S_AUTH_{name}" for name in variables]), **settings}


KUBE_AUTH_OPTIONS = {
    "kubeconfig": _option(raw, "KUBECONFIG"),
    "context": _option("str", "CONTEXT"),
    "host": _option("str", "HOST"),
    "api_key": _option("str", "API_KEY", no_log=True),
    "ca_cert": _option("path", "SSL_CA_CERT", "CA_CERT", aliases=["ssl_ca_cert"]),
    "client_cert": _option("path", "CERT_FILE", "CLIENT_CERT", aliases=["cert_file"]),
    "client_key": _option("path", "KEY_FILE", "CLIENT_KEY", aliases=["key_file"], no_log=False),
    "validate_certs": _option("bool", "VERIFY_SSL", "VALIDATE_CERTS", aliases=["verify_ssl"]),
    "proxy": _option("str", "PROXY", no_log=True),
    "no_proxy": _option("str", "NO_PROXY"),
    "impersonate_user": _option("str", "IMPERSONATE_USER"),
    "impersonate_groups": _option("list", "IMPERSONATE_GROUPS", elements="str"),
}

# The kubeconfig key that each option overrides.
CLUSTER_KEYS = {"host": "server", "ca_cert": "certificate-authority", "proxy": "proxy-url", "no_proxy": "no-proxy"}
IDENTITY_KEYS = {"api_key": "token", "client_cert": "client-certificate", "client_key": "client-key"}
IMPERSONATION_KEYS = {"impersonate_user": "as", "impersonate_groups": "as-groups"}


def refuse_beside_declaration(params: Mapping[str, Any]) -> None:
    """Two ways to a cluster may lead to two clusters. Variables of the environment are for other tasks."""
    for name, option in KUBE_AUTH_OPTIONS.items() if params["cluster"] is not None else ():
        if params[name] not in (None, "") and os.environ.keys().isdisjoint(option["fallback"][1]):
            raise InvalidInput(name, "does not go with cluster.", hint="Give one of them.")


def connect_with_options(params: Mapping[str, Any]) -> KubeClient:
    """The single options override what the kubeconfig says."""
    kubeconfig = _concealed.get(params["kubeconfig"], params["kubeconfig"] or None)
    identity = _given(params, IDENTITY_KEYS)
    if params["host"] and kubeconfig is None and not params["context"] and (identity or not default_paths()):
        context = KubeContext()
    else:
        context = find_context(kubeconfig, params["context"], "kubeconfig")
    context.cluster.update(_given(params, CLUSTER_KEYS))
    if params["host"] and "://" not in params["host"]:
        context.cluster["server"] = f"https://{params['host']}"
    if params["ca_cert"]:
        context.cluster.pop("certificate-authority-data", None)
    if params["validate_certs"] is not None:
        context.cluster["insecure-skip-tls-verify"] = not params["validate_certs"]
    # Replaced as a whole, because a certificate left over from the kubeconfig would win over a token.
    context.user = {**(identity or context.user), **_given(params, IMPERSONATION_KEYS)}
    overriding = _given(params, {name: name for name in CLUSTER_KEYS | IDENTITY_KEYS})
    return client_for(context, ", ".join(["kubeconfig", *overriding]))


def _given(params: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: params[option] for option, key in keys.items() if params[option]}
