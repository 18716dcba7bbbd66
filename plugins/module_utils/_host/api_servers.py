"""Which API servers are ready, as one control plane sees them."""

from __future__ import annotations

from collections.abc import Collection

from .._model.values import API_PORT
from .script import Script
from .shell import Shell, output_of

# Everybody who can log in may read /readyz, and anonymous requests may be turned off.
_READY = r"""
pki=/etc/kubernetes/pki
for address in $ADDRESSES; do
  curl --silent --fail --output /dev/null --noproxy '*' --connect-timeout 5 --max-time 20 --cacert "$pki/ca.crt" \
    --cert "$pki/apiserver-kubelet-client.crt" --key "$pki/apiserver-kubelet-client.key" \
    --connect-to "kubernetes:443:$address:$PORT" https://kubernetes/readyz && echo "$address" &
done
wait
"""


def ready_api_servers(shell: Shell, addresses: Collection[str]) -> set[str]:
    variables = {"ADDRESSES": " ".join(addresses), "PORT": str(API_PORT)}
    return set(output_of(shell, Script("api_servers", _READY, variables, writes=False)).split())
