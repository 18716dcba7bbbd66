"""Running kubeadm on a machine."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection

from .._model.encryption import KEY_FILE
from .._model.survey import PATCHES
from .._model.values import Version
from .checksums import DECLARED_FILES
from .holding import data_folder
from .kubeadm_config import (
    MADE_UP,
    PATCH_LIST,
    Invitation,
    NodeInputs,
    init_documents,
    join_document,
    kube_vip_manifest,
    patch_files,
    render,
    upgrade_document,
)
from .preparation import COPY_OVER
from .probe import SENTINEL
from .script import STATE, Script
from .undo_kubeadm import NOTE_NETWORK, UNDO_KUBEADM, UNDO_NETWORK

_WITH_CONFIG = r"""
config=$(mktemp /run/machinist-kubeadm.XXXXXX)
trap 'rm -f "$config"' EXIT
printf %s "$CONFIG" > "$config"
mkdir -p "$PATCHES"
"""

# `intent` is on the disk before kubeadm starts and `joined` after it has ended well: all that a later run needs.
_BEGIN = r"""
[ ! -e "$STATE/joined" ] || exit 0
if [ -e "$STATE/intent" ]; then
  echo "Undoing an attempt that did not finish."
  # The user's files are in place already, and some may be in the folders that this empties.
  copies=$STATE/extras/copies declared=()
  [ ! -f "$DECLARED_FILES" ] || mapfile -t declared < <(cut -f 1 "$DECLARED_FILES")
  for path in "${declared[@]}"; do [ ! -f "$path" ] || copy_over "$path" "$copies$path"; done
  undo_kubeadm
  undo_network
  for path in "${declared[@]}"; do [ -f "$path" ] || copy_over "$copies$path" "$path"; done
  rm -rf "$copies"
elif [ -e /etc/kubernetes/kubelet.conf ] || [ -e /var/lib/etcd/member ]; then
  echo "This machine has Kubernetes files that we did not make."
  exit 1
else
  note_network
fi
echo "$INTENT" > "$STATE/intent"
sync
"""
_STARTUP = r"""
[ ! -e "$STATE/joined" ] || exit 0
[ -e "$STATE/intent" ] || note_network
echo "$INTENT" > "$STATE/intent"
sync
bash <(printf %s "$STARTUP")
"""
_END = r"""
mkdir -p "${SENTINEL%/*}"
echo success > "$SENTINEL"
sync
: > "$STATE/joined"
"""
# admin.conf has no rights until init has ended, and init waits for the virtual address.
_RUN = r"""
if [ -n "$KEYS" ]; then mkdir -p "${KEY_FILE%/*}"; (umask 077; printf %s "$KEYS" > "$KEY_FILE"); sync; fi
vip=/etc/kubernetes/manifests/kube-vip.yaml
[ -z "$FIRST_VIP" ] || put_file "$vip" "$FIRST_VIP"
if [ "$INTENT" = init ]; then
  kubeadm init --config "$config" --skip-token-print
else
  kubeadm join --config "$config"
fi
[ -z "$VIP" ] || put_file "$vip" "$VIP"
"""
_FIND_ADDRESS = r"""
read -r _ _ _ address _ < <(ip -o -4 address show to "$SUBNET") || { echo "No address is in $SUBNET."; exit 1; }
CONFIG=${CONFIG/'"@NODE_ADDRESS@"'/\"${address%/*}\"}
"""
_VALIDATE = 'kubeadm config validate --config <(printf %s "$CONFIG")'

_UPLOAD_CERTIFICATES = 'kubeadm init phase upload-certs --upload-certs --skip-certificate-key-print --config "$config"'
_UPLOAD_CONFIGURATION = r"""
kubeadm init phase upload-config kubeadm --config "$config"
kubeadm init phase upload-config kubelet --config "$config"
for name in $ADD_ONS; do kubeadm init phase addon "$name" --config "$config"; done
"""
_REGISTER = r"""
systemctl restart kubelet
kubeadm init phase upload-config kubelet --config "$config"
kubeadm init phase mark-control-plane --config "$config"
"""

_UPGRADE = r"""
kubeadm upgrade "$COMMAND" --config "$config"
rm -rf /etc/kubernetes/tmp/kubeadm-backup-manifests-*
"""
_RESTART_KUBELET = r"""
# Newer kubelets reject this flag, and kubeadm does not write the file again.
sed -i 's/ *--pod-infra-container-image=[^ "]*//' /var/lib/kubelet/kubeadm-flags.env
systemctl daemon-reload
systemctl restart kubelet
"""
_UNANSWERED = re.compile(
    r'(error execution phase|\[ERROR ).*"https://[^"/]*/apis?/.*(Client\.Timeout exceeded|context deadline exceeded)'
)
BUSY_API_TRIES = 3


def met_a_busy_api(output: str) -> bool:
    """Some of kubeadm's requests get 10 s and no second try, whatever its configuration says."""
    return bool(_UNANSWERED.search(output))


def init_script(
    node: NodeInputs, version: Version, endpoint: str, interface: str, keys: str = "", *, restores: str = ""
) -> Script:
    """`keys` is the file of them for the API server, if it is to encrypt.

    `restores` is bash that puts CAs and etcd's data in place first. The add-ons are then in that data.
    """
    init, *others = init_documents(dataclasses.replace(node, encrypts=bool(keys)), version, endpoint)
    if restores:
        data, registration = data_folder(node.cluster), init["nodeRegistration"]
        ignored = [*registration["ignorePreflightErrors"], f"DirAvailable-{data.replace('/', '-')}"]
        init["nodeRegistration"] = {**registration, "ignorePreflightErrors": ["all"] if "all" in ignored else ignored}
        init["skipPhases"] = sorted({*init["skipPhases"], "addon", "bootstrap-token"})
    return _first_run("init", node, render([init, *others]), interface, keys, restores)


def registration_script(node: NodeInputs, version: Version, endpoint: str) -> Script:
    """For a control plane whose Node was deleted after its init."""
    return _script("register", _REGISTER, render(init_documents(node, version, endpoint)))


def join_script(node: NodeInputs, invitation: Invitation, interface: str = "", keys: str = "") -> Script:
    return _first_run("join", node, render([join_document(node, invitation)]), interface, keys)


def unattended_join_script(node: NodeInputs, invitation: Invitation, subnet: str) -> Script:
    """For a machine that does not exist yet, and so must find its own address in `subnet`."""
    if not subnet:
        return join_script(node, invitation)
    script = join_script(dataclasses.replace(node, address="@NODE_ADDRESS@"), invitation)
    return dataclasses.replace(
        script, body=_FIND_ADDRESS + script.body, variables={**script.variables, "SUBNET": subnet}
    )


def in_place_of_kubeadm(startup: Script, intent: str) -> Script:
    """A user's startup script, leaving the records that kubeadm's phase leaves."""
    variables = {"STATE": STATE, "SENTINEL": SENTINEL, "INTENT": intent, "STARTUP": startup.text()}
    return Script("kubeadm", NOTE_NETWORK + _STARTUP + _END, variables)


def upload_certificates_script(node: NodeInputs, version: Version, endpoint: str, key: str) -> Script:
    init, *others = init_documents(node, version, endpoint)
    return _script("upload_certificates", _UPLOAD_CERTIFICATES, render([{**init, "certificateKey": key}, *others]))


def upload_configuration_script(
    node: NodeInputs, version: Version, endpoint: str, add_ons: Collection[str] = ()
) -> Script:
    config = render(init_documents(node, version, endpoint))
    return _script("upload_configuration", _UPLOAD_CONFIGURATION, config, ADD_ONS=" ".join(add_ons))


def upgrade_script(node: NodeInputs, version: Version, *, whole_cluster: bool) -> Script:
    config = render([upgrade_document(node, version)])
    return _script("upgrade", _UPGRADE, config, COMMAND="apply" if whole_cluster else "node", VERSION=str(version))


def validation_script(node: NodeInputs, version: Version | None) -> Script:
    """It changes nothing. The address and the invitation are made up."""
    node = dataclasses.replace(node, address="192.0.2.1")
    shared = init_documents(node, version, MADE_UP.endpoint) if version and not node.cluster.join else []
    return Script("validate", _VALIDATE, {"CONFIG": render([*shared, join_document(node, MADE_UP)])}, writes=False)


def restart_kubelet_script() -> Script:
    return Script("restart_kubelet", _RESTART_KUBELET)


def _first_run(intent: str, node: NodeInputs, config: str, interface: str, keys: str, first: str = "") -> Script:
    vip = node.cluster.kube_vip if node.spec.pool.is_control_plane else None
    script = _script(
        "kubeadm",
        COPY_OVER + NOTE_NETWORK + UNDO_KUBEADM + UNDO_NETWORK + _BEGIN + first + _RUN + _END,
        config,
        STATE=STATE,
        SENTINEL=SENTINEL,
        INTENT=intent,
        DECLARED_FILES=DECLARED_FILES,
        KEY_FILE=KEY_FILE,
        KEYS=keys,
        VIP=kube_vip_manifest(vip, interface, "/etc/kubernetes/admin.conf") if vip else "",
        FIRST_VIP=kube_vip_manifest(vip, interface, "/etc/kubernetes/super-admin.conf")
        if vip and intent == "init"
        else "",
    )
    patches = patch_files(node)
    names = " ".join(path.rpartition("/")[2] for path in patches)
    return dataclasses.replace(script, files={**patches, PATCH_LIST: f"{names}\n"})


def _script(name: str, body: str, config: str, **variables: str) -> Script:
    return Script(name, _WITH_CONFIG + body, {"CONFIG": config, "PATCHES": PATCHES, **variables})
