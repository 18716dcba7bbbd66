"""Reading a machine's certificates, and renewing them. No step needs the API."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Collection

import yaml

from .._model.certificates import CertificateEnds
from .._model.values import API_PORT, with_api_port
from .components import CONTAINERS
from .kubeadm_config import NodeInputs, init_documents, render
from .preparation import BASICS, VERSIONS
from .script import STATE, Script
from .shell import Shell, output_of

# Only builtins touch the files, for speed, and no line of a key is printed.
_READ = r"""
printf 'now %(%s)T\n' -1
[ ! -e "$STATE/due/restart_components" ] || echo unfinished
echo "boot $(</proc/sys/kernel/random/boot_id)"
for file in $K/pki/{ca,front-proxy-ca,etcd/ca,apiserver{,-kubelet-client,-etcd-client},front-proxy-client}.crt \
    $K/pki/etcd/{server,peer,healthcheck-client}.crt $K/{admin,super-admin,controller-manager,scheduler,kubelet}.conf \
    $KUBELET_PEM; do
  [ -f "$file" ] || continue
  inside='' text=''
  while read -r line || [ -n "$line" ]; do
    case $line in
      client-certificate-data:*) echo "pem $file ${line##* }"; break ;;
      "-----BEGIN CERTIFICATE-----"*) inside=yes ;;
      "-----END CERTIFICATE-----"*) echo "der $file $text"; break ;;
      *) [ -z "$inside" ] || text+=${line%$'\r'} ;;
    esac
  done < "$file"
done
for address in $PEERS; do
  for port in $API_PORT 2379; do
    {
      end=$(curl --silent --verbose --insecure --output /dev/null --noproxy '*' --max-time 20 \
        --cert $K/pki/etcd/healthcheck-client.crt --key $K/pki/etcd/healthcheck-client.key \
        "https://$address:$port/version" 2>&1 | sed -n 's/^\*.*expire date: //p') || true
      [ -z "$end" ] || echo "served $address $(date -d "$end" +%s)"
    } &
  done
done
wait
"""

# Without a configuration kubeadm would wait for the API, and then take a year and RSA.
_CONFIGURED = r"""
with_config=()
if [ -n "$CONFIG" ]; then
  find_version kubeadm
  config=$(mktemp /run/machinist-kubeadm.XXXXXX)
  trap 'rm -f "$config"' EXIT
  printf %s "${CONFIG/\"kubernetesVersion\": \"v$DECLARED\"/\"kubernetesVersion\": \"v$found\"}" > "$config"
  with_config=(--config "$config")
fi
require_keys() {
  local key
  for key; do [ -s "$K/pki/$key" ] || fail "$K/pki/$key is missing. With an external CA, renew by your own means."; done
}
"""
_SIGN = r"""
require_keys ca.key
kubeadm kubeconfig user "${with_config[@]}" --org system:nodes --client-name "system:node:$NODE"
"""

# The kubelet's own store has a link to its latest file, and it goes on from there by rotation.
_KUBELET = r"""
if [ -n "$CREDENTIAL" ]; then
  file=${KUBELET_PEM%-current.pem}-$(date +%Y-%m-%d-%H-%M-%S).pem
  make_due kubelet_login
  set_file "$file" "$CREDENTIAL" 600
  sed -i -E "s#^( *client-(certificate|key))-data: .*#\1: $KUBELET_PEM#" $K/kubelet.conf
  ln -sfn "$file" $KUBELET_PEM
fi
restart_kubelet() {
  systemctl reset-failed kubelet 2>/dev/null || true
  systemctl restart kubelet
  settle kubelet_login
}
"""
_RENEW = r"""
require_keys ca.key front-proxy-ca.key etcd/ca.key
has ctr || fail "This machine lacks containerd's ctr, by which the components are restarted."
before=$STATE/certificates-before
put_back() { cp -a $before/. $K/; sync; }
if is_due renewal; then
  echo "Undoing a renewal that was cut off."
  put_back
else
  rm -rf $before
  install -d -m "$(stat -c %a $K)" $before
  cp -a $K/pki $K/{admin,controller-manager,scheduler}.conf $K/[s]uper-admin.conf $before/
  rm -f $before/pki/machinist-*  # Keys of encryption may have changed by the time that this is put back.
  sync
  make_due renewal
fi
make_due restart_components
status=0
kubeadm certs renew all "${with_config[@]}" || { status=$?; put_back; }
sync
settle renewal
rm -rf $before
[ $status = 0 ] || fail "kubeadm could not renew the certificates. The old ones are in place."

declare -A old=()
for name in $COMPONENTS; do [ ! -f "$K/manifests/$name.yaml" ] || old[$name]=$(containers "$name"); done
started=$SECONDS
stop_containers "${old[*]}"
echo "The components have stopped."
# After an outage the kubelet waits minutes between their starts, until it is itself restarted.
if [ -n "$REVIVES" ] || is_due kubelet_login; then restart_kubelet; fi
for name in "${!old[@]}"; do
  until [ -n "$(containers "$name" | grep -vxF -e "${old[$name]}" || true)" ]; do
    ((SECONDS < started + PATIENCE)) || fail "Waited $PATIENCE s for the kubelet to start $name again."
    sleep 2
  done
  echo "$name has started again."
done
settle restart_components
"""


def read_certificates(shell: Shell) -> CertificateEnds:
    return read_with_peers(shell, ())[0]


def read_with_peers(shell: Shell, peers: Collection[str]) -> tuple[CertificateEnds, dict[str, float]]:
    """Also the first end of those that the API server and etcd serve at each address, as far as they answer.

    A file that holds no certificate is passed over.
    """
    from cryptography import x509

    variables = {"STATE": STATE, "PEERS": " ".join(peers), "API_PORT": str(API_PORT)}
    script = Script("certificates", CONTAINERS + _READ, variables, writes=False)
    ends, served, facts = dict[str, float](), dict[str, float](), dict[str, str]()
    for kind, subject, value, *_ in ([*line.split(), "", "", ""] for line in output_of(shell, script).splitlines()):
        with contextlib.suppress(ValueError, x509.InvalidVersion):
            if kind == "served":
                served[subject] = min(float(value), served.get(subject, float(value)))
            elif kind in ("pem", "der"):
                load = x509.load_pem_x509_certificate if kind == "pem" else x509.load_der_x509_certificate
                ends[subject] = load(base64.b64decode(value)).not_valid_after_utc.timestamp()
            else:
                facts[kind] = subject
    return CertificateEnds(ends, float(facts["now"]), facts["boot"], "unfinished" in facts), served


def sign_for_kubelet(shell: Shell, signer: NodeInputs | None, name: str) -> str:
    """A certificate for a year and its key, as PEM. `signer` is None where a setup script made that control plane."""
    script = Script("sign_for_kubelet", _PRELUDE + _SIGN, {**_configuration(signer), "NODE": name}, writes=False)
    user = yaml.safe_load(output_of(shell, script))["users"][0]["user"]
    return "".join(base64.b64decode(user[f"client-{part}-data"]).decode() for part in ("certificate", "key"))


def kubelet_login_script(credential: str) -> Script:
    return Script("kubelet_login", BASICS + CONTAINERS + _KUBELET + "restart_kubelet", {"CREDENTIAL": credential})


def renewal_script(node: NodeInputs | None, name: str, *, credential: str, revives: bool, patience: int) -> Script:
    """With a `credential`, the kubelet gets that too. It ends when the components have started, healthy or not."""
    variables = {"NODE": name, "CREDENTIAL": credential, "REVIVES": "yes" * revives, "PATIENCE": str(patience)}
    return Script("renewal", _PRELUDE + _KUBELET + _RENEW, {**_configuration(node), **variables})


def _configuration(node: NodeInputs | None) -> dict[str, str]:
    """The machine puts in its own version, which may lag behind the declared one."""
    version = node.cluster.kubernetes_version if node else None
    documents = init_documents(node, version, with_api_port("127.0.0.1"))[:2] if node and version else []
    return {"CONFIG": render(documents) if documents else "", "DECLARED": str(version)}


_PRELUDE = BASICS + VERSIONS + CONTAINERS + _CONFIGURED
