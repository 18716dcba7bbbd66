"""A change of a running node that the machine itself takes back unless all is healthy after it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .checksums import CHECKSUMS
from .components import CONTAINERS, HEALTH
from .extras import SETTLE_EXTRAS
from .preparation import BASICS, COPY_OVER, PACKAGE_MANAGER
from .script import STATE, Script

PUT_BACK = 3  # The status of a change that failed, and left the machine as it was.
UNDO = f"{STATE}/undo"
BOOT_UNITS = "/etc/systemd/system/{,sysinit.target.wants/}machinist-undo.service"

# For a change: `keep` and `make_due` note the rest of what it takes to undo it.
CHANGING = (
    CONTAINERS
    + HEALTH
    + r"""
restart_component() { # NAME [MANIFEST]
  local old content
  old=$(containers "$1")
  echo "$old" > "$UNDO/containers-$1"
  read_file "$K/manifests/$1.yaml"
  if [ "${2:-$content}" = "$content" ]; then stop_containers "$old"; else set_file "$K/manifests/$1.yaml" "$2" 600; fi
  await_component "$1" "$old" 2
}
"""
)

_RESTORE_FILES = rf"""{COPY_OVER}
restore_files() {{
  local path old
  while IFS= read -r path; do
    old={UNDO}/files$path
    if [ -e "$old" ] || [ -L "$old" ]; then copy_over "$old" "$path"; else rm -f "$path"; fi
  done < {UNDO}/paths
  sync
}}
drop_undo() {{ rm -rf {UNDO}.over; mv {UNDO} {UNDO}.over; sync; rm -rf {UNDO}.over {BOOT_UNITS}; }}
"""

# A machine that loses power in the middle must not come up with what was never proved.
_AT_BOOT = f"""{_RESTORE_FILES}
restore_files
sysctl -q --system
drop_undo
"""
_BOOT_UNIT = f"""\
[Unit]
Description=Undo a change of settings that was cut off
DefaultDependencies=no
ConditionPathExists={UNDO}
After=local-fs.target
Before=sysinit.target

[Service]
Type=oneshot
ExecStart=/bin/bash {UNDO}/at-boot
"""

_ROLL_BACK = r"""
was_due() { grep -qxF -- "$1" "$UNDO/due"; }
declare -A manifests=() newer=()
for name in $COMPONENTS; do
  [ -f "$UNDO/containers-$name" ] || continue
  manifests[$name]=$(cat "$K/manifests/$name.yaml" 2> /dev/null || true)
  newer[$name]=$(containers "$name" | grep -vxFf "$UNDO/containers-$name" || true)
done
if was_due kubelet; then systemctl stop kubelet; fi
restore_files
[ ! -s "$UNDO/sysctl" ] || sysctl -q -e -p "$UNDO/sysctl" || true
if was_due certificates; then
  find /etc/ssl/certs -xtype l \( -name 'machinist-*' -o -lname 'machinist-*' \) -delete || true
  if has update-ca-trust; then update-ca-trust extract; else update-ca-certificates; fi || true
fi
systemctl daemon-reload
status=0
for unit in containerd $(sed -n 's/^unit://p' "$UNDO/due" | sort -u) kubelet; do
  if was_due "$unit" || { was_due "unit:$unit" && grep -qsxF -- "$unit" "$UNDO/active"; }; then
    systemctl reset-failed -- "$unit" 2> /dev/null || true
    systemctl restart -- "$unit" || status=1
  elif was_due "unit:$unit"; then
    systemctl stop -- "$unit" 2> /dev/null || true
  fi
  rm -f "$STATE/due/$unit" "$STATE/due/unit:$unit"
done
settle files
for name in $COMPONENTS; do
  [[ -f $UNDO/containers-$name && -f $K/manifests/$name.yaml ]] || continue
  [ "${manifests[$name]}" != "$(< "$K/manifests/$name.yaml")" ] || stop_containers "${newer[$name]}"
  await_component "$name" "${newer[$name]}"
done
await_kubelet
exit $status
"""

_TRANSACTION = rf"""
export UNDO={UNDO} HAD_LEASE=''
roll_back() {{
  local status=0
  bash <(printf %s "$ROLL_BACK") > $STATE/logs/undo 2>&1 ||
    {{ status=$?; restore_files; systemctl --no-block start kubelet || true; }}
  drop_undo
  return $status
}}
settle_extras() {{ if [ -d $OWN ]; then drop_other_packages; settle_keys $OWN/had-keys; fi; }}
if [ -d $UNDO ]; then
  echo "Undoing a change that was cut off."
  roll_back || true
fi
if lease > /dev/null; then HAD_LEASE=yes; fi
rm -rf $UNDO.new
install -d -m 700 $UNDO.new
printf %s "$UNDO_AT_BOOT" > $UNDO.new/at-boot
touch $UNDO.new/{{begun,paths,due}}
mv $UNDO.new $UNDO
UNDO='' set_file /etc/systemd/system/machinist-undo.service "$BOOT_UNIT" 644
mkdir -p /etc/systemd/system/sysinit.target.wants
ln -sf ../machinist-undo.service /etc/systemd/system/sysinit.target.wants/
sync
if ! bash <(printf %s "$CHANGE"); then
  echo "Putting the old files back."
  if roll_back; then
    settle_extras > /dev/null || true
    echo "The old files are back, and the node is healthy."
    exit {PUT_BACK}
  fi
  fail "The old files are back, but the node is not healthy yet: see $STATE/logs/undo."
fi
sync
drop_undo
settle_extras
[ -z "$NOTED" ] || note_sums "$(sums_now)" "$NOTED"
while read -r phase digest; do
  [ -z "$phase" ] || UNDO='' set_file "$STATE/phases/$phase" "Done $digest"$'\n' 600
done <<< "$DIGESTS"
"""


def transaction(
    change: Script, digests: Mapping[str, str], *, noted: Collection[str] = (), in_use: Collection[str] = ()
) -> Script:
    """`change` has the variables NODE and PATIENCE. Once it has ended well, the phases in `digests` count as done.

    noted: files that count as ours again, as they are then. in_use: the public keys that we log in with.
    """
    shared = {name: change.variables[name] for name in ("NODE", "PATIENCE")}
    functions = BASICS + CONTAINERS + HEALTH + _RESTORE_FILES
    variables = {
        **shared,
        "CHANGE": change.text(),
        "ROLL_BACK": Script("roll_back", functions + _ROLL_BACK, shared).text(),
        "UNDO_AT_BOOT": _AT_BOOT,
        "BOOT_UNIT": _BOOT_UNIT,
        "DIGESTS": "".join(f"{phase} {stamp}\n" for phase, stamp in digests.items()),
        "NOTED": "\n".join(noted),
        "IN_USE": " ".join(in_use),
    }
    return Script(change.name, functions + PACKAGE_MANAGER + SETTLE_EXTRAS + CHECKSUMS + _TRANSACTION, variables)
