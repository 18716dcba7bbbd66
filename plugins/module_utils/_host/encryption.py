"""A control plane's file of keys, and what etcd holds under them."""

from __future__ import annotations

import base64
import secrets

from .._base.errors import Refused
from .._model.encryption import FLAG, FLAGS, KEY_FILE, Keys
from .._model.stored import Damaged
from .preparation import BASICS
from .script import Script
from .shell import Shell, output_of
from .transaction import CHANGING

RELOAD_SECONDS = 150  # The API server looks at the file once a minute.

_LOAD = r"""
read_file "$KEY_FILE"
before=$content
set_file "$KEY_FILE" "$KEYS" 600
sync
read_file $K/manifests/kube-apiserver.yaml
if [[ $content != *"--$FLAG=$KEY_FILE"* ]]; then
  [[ $content != *"--$FLAG="* ]] || fail "The API server has an --$FLAG that is not ours."
  command=$'\n    - kube-apiserver\n'
  [[ $content == *"$command"* ]] || fail "The API server's manifest has no command that we can add a flag to."
  restart_component kube-apiserver "${content/"$command"/"$command$FLAG_LINES"}"
  exit
fi
[ "$before" != "$KEYS" ] || exit 0

login=$(mktemp /run/machinist-login.XXXXXX)
trap 'rm -f "$login"' EXIT
for part in certificate key; do sed -n "s/^ *client-$part-data: //p" $K/admin.conf | base64 -d; done > "$login"
loads() {
  ask_api /metrics --cert "$login" |
    grep -E '^(process_start_time_seconds|apiserver_encryption_config_controller_automatic_reloads_total.*"success")'
}
# So that a failure from here on restarts it with the old file.
echo none > "$UNDO/containers-kube-apiserver"
echo "Waiting for the API server to read its keys."
started=$SECONDS
if first=$(loads); then
  while ((SECONDS < started + RELOAD_SECONDS)); do
    sleep 5
    if now=$(loads) && [ "$now" != "$first" ]; then await_component kube-apiserver ''; exit; fi
  done
fi
restart_component kube-apiserver
"""


def new_key() -> str:
    """A name that no other key has had."""
    return f"key-{secrets.token_hex(8)}"


def new_secret() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def read_key_file(shell: Shell) -> str:
    """Empty where there is none."""
    return output_of(shell, Script("read_key_file", '[ ! -e "$KEY_FILE" ] || cat "$KEY_FILE"', _FILE, writes=False))


def read_keys(shell: Shell, name: str) -> Keys:
    try:
        return Keys.decode(read_key_file(shell))
    except Damaged as error:
        hint = "Put it back, or copy it from another control plane."
        raise Refused(f"{KEY_FILE} on {name} is left alone, as {error}.", hint=hint) from None


def keys_script(name: str, keys: Keys, patience: int) -> Script:
    """For `transaction`. It ends when the API server has read them."""
    variables = {"NODE": name, "PATIENCE": str(patience), "RELOAD_SECONDS": str(RELOAD_SECONDS), "FLAG": FLAG}
    variables["FLAG_LINES"] = "".join(f"    - --{flag}={value}\n" for flag, value in FLAGS.items())
    return Script("encryption", BASICS + CHANGING + _LOAD, {**variables, **_FILE, "KEYS": keys.encode()})


_FILE = {"KEY_FILE": KEY_FILE}
