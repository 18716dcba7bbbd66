"""The phase `extras`: the user's files, packages, kernel modules and settings, and SSH keys."""

from __future__ import annotations

import base64
from collections.abc import Collection

from .._model.spec import PoolSpec
from .authorized_keys import AUTHORIZED_KEYS
from .checksums import DECLARED_FILES
from .preparation import BASICS, PACKAGE_MANAGER, SERVICES
from .script import Script

# The list has a line "PATH<tab>UNITS" for each file of ours. What was at its path before is kept among the originals.
_FILES = rf"""
OWN=$STATE/extras
follow_file() {{ # PATH UNITS
  local unit
  make_due files
  [[ $1 != */systemd/* ]] || make_due units
  for unit in $2; do make_due "unit:$unit"; done
  keep "$1"
}}
put_declared() {{ # PATH MODE UNITS BASE64
  local new=${{1%/*}}/.${{1##*/}}.machinist-new content
  [ ! -d "$1" ] || fail "files: $1 is a folder on this machine."
  read_file {DECLARED_FILES}
  if [[ $'\n'$content != *$'\n'"$1"$'\t'* ]]; then
    keep "$OWN/originals$1"
    if [ -e "$1" ] || [ -L "$1" ]; then copy_over "$1" "$OWN/originals$1"; fi
    set_file {DECLARED_FILES} "$content$1"$'\t'"$3"$'\n' 600
  fi
  mkdir -p "${{1%/*}}/"
  (umask 077; base64 -d <<< "$4" > "$new")
  if [ -f "$1" ] && [ "$(stat -c %03a:%u "$1"; sha256sum < "$1")" = "$(echo "$2:0"; sha256sum < "$new")" ]; then
    rm "$new"
  else
    chmod "$2" "$new"
    follow_file "$1" "$3"
    mv -f "$new" "$1"
  fi
}}
drop_other_files() {{ # LIST
  local path units content
  read_file {DECLARED_FILES}
  while IFS=$'\t' read -r path units; do
    [[ -n $path && $'\n'$1 != *$'\n'"$path"$'\t'* ]] || continue
    follow_file "$path" "$units"
    if [ -e "$OWN/originals$path" ] || [ -L "$OWN/originals$path" ]; then
      copy_over "$OWN/originals$path" "$path"
    else
      rm -f "$path"
    fi
  done <<< "$content"
  set_file {DECLARED_FILES} "$1" 600
  while IFS=$'\t' read -r path _; do
    [[ -n $path && $'\n'$1 != *$'\n'"$path"$'\t'* ]] || continue
    keep "$OWN/originals$path"
    rm -f "$OWN/originals$path"
  done <<< "$content"
}}
restart_units() {{
  local due unit action wanted
  wanted=$(cat {DECLARED_FILES} 2> /dev/null || true)$'\n'
  reload_units
  for due in "$STATE"/due/unit:*; do
    unit=${{due#*unit:}} action=try-restart
    # One whose files have gone is not started, nor are those that later phases set up.
    if [[ ! $unit =~ ^(kubelet|containerd)(\.service)?$ && $wanted == *[[:space:]]"$unit"[[:space:]]* ]]; then
      action=restart
    fi
    systemctl $action -- "$unit" || [ $action = try-restart ] ||
      fail "$unit does not restart: $(journalctl -u "$unit" -n 15 -o cat)"
    settle "unit:$unit"
  done
}}
"""

_KERNEL = r"""
keep_sysctl() { [ -z "${UNDO:-}" ] || grep -qs "^$1 = " "$UNDO/sysctl" || echo "$1 = $2" >> "$UNDO/sysctl"; }
set_sysctls() { # LINES of "NAME = VALUE"
  local name value now content originals=''
  read_file $OWN/sysctl
  while read -r name _ value; do
    [ -n "$name" ] || continue
    now=$(sysctl -n "$name") || fail "sysctl: this kernel has no $name. It may need one of kernel_modules."
    keep_sysctl "$name" "$now"
    [[ $'\n'$content == *$'\n'"$name = "* ]] || content+="$name = $now"$'\n'
  done <<< "$1"
  set_file $OWN/sysctl "$content" 600
  while read -r name _ value; do
    if [[ $'\n'$1 == *$'\n'"$name = "* ]]; then
      originals+="$name = $value"$'\n'
    elif [ -n "$name" ] && now=$(sysctl -n "$name" 2> /dev/null); then
      keep_sysctl "$name" "$now"
      sysctl -q -w "$name=$value" || warn "sysctl: $name keeps its value until the next boot."
    fi
  done <<< "$content"
  set_file /etc/sysctl.d/99-zzz-machinist.conf "$1" 644
  set_file $OWN/sysctl "$originals" 600
  while read -r name _ value; do
    [ -z "$name" ] || sysctl -q -w "$name=$value" || fail "sysctl: the kernel does not take $value for $name."
  done <<< "$1"
}
"""

# These follow their lists only when all else has worked or has been put back, as they could not be put back themselves.
SETTLE_EXTRAS = (
    AUTHORIZED_KEYS
    + r"""
OWN=$STATE/extras
is_installed() {
  if [ "$family" = debian ]; then
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2> /dev/null)" = installed ]
  else
    rpm -q --whatprovides "$1" &> /dev/null
  fi
}
drop_other_packages() { # Only those that we installed, and never one that another needs.
  local marker name leaving=() remover=(unattended rpm -e)
  [ "$family" != debian ] || remover=(patiently dpkg --remove)
  for marker in "$OWN"/installed/*; do
    name=${marker##*/}
    if grep -qsxF -- "$name" $OWN/packages; then continue; fi
    if is_installed "$name"; then leaving+=("$name"); else rm "$marker"; fi
  done
  [ -n "${leaving:-}" ] || return 0
  offline=0 "${remover[@]}" "${leaving[@]}" ||
    warn "packages.extra: others need some of ${leaving[*]}, so those stay."
  for name in "${leaving[@]}"; do rm "$OWN/installed/$name"; done
}
settle_keys() { # LIST; the keys on it go unless they are declared. IN_USE are those that we log in with.
  local content wanted key line present add='' remove='' kept='' stays
  read_file $OWN/keys
  wanted=$content
  read_file "$1"
  [ -n "$wanted$content" ] || return 0
  find_keys_file
  present=$(grep -sv '^[[:space:]]*#' "$keys_file" || true)
  stays=$present
  while read -r line; do
    read -r _ key _ <<< "$line"
    [ -n "$key" ] || continue
    grep -qsxF -- "$key" $OWN/had-keys || echo "$key" >> $OWN/had-keys
    [[ $present == *"$key"* ]] || { add+=$line$'\n'; echo "$key" >> $OWN/added-keys; }
  done <<< "$wanted"
  for key in $content; do
    [[ $wanted != *"$key"* && $present == *"$key"* ]] || continue
    if [[ $IN_USE == *"$key"* || ! $add$(grep -vF -- "$key" <<< "$stays") =~ [^[:space:]] ]]; then
      warn "the key ...${key: -12} stays, as we log in with it. Once another does, ssh_keys removes it."
      kept+=$key$'\n'
    else
      remove+=$key$'\n' stays=$(grep -vF -- "$key" <<< "$stays" || true)
    fi
  done
  [ -z "$add$remove" ] || change_keys "$add" "${remove%$'\n'}"
  { printf %s "$kept"; while read -r _ key _; do echo "$key"; done <<< "$wanted"; } > $OWN/had-keys
}
"""
)

_EXTRAS = r"""
install -d -m 700 $OWN $OWN/installed
number=0
while IFS=$'\t' read -r path units; do
  mode=MODE_$number data=DATA_$((number++))
  [ -z "$path" ] || put_declared "$path" "${!mode}" "$units" "${!data}"
done <<< "$FILES"
drop_other_files "$FILES"

set_file $OWN/packages "$PACKAGES" 600
set_file $OWN/keys "$KEYS" 600
missing=()
for name in $PACKAGES; do is_installed "$name" || { missing+=("$name"); : > "$OWN/installed/$name"; }; done
[ -z "${missing:-}" ] || offline=0 install_packages "${missing[@]}"

set_file /etc/modules-load.d/machinist-extra.conf "$MODULES" 644
for module in $MODULES; do
  modprobe -- "$module" || fail "kernel_modules: $module cannot be loaded. Its package may belong in packages.extra."
done
set_sysctls "$SYSCTLS"
restart_units
if [ -z "${UNDO:-}" ]; then settle files; drop_other_packages; settle_keys $OWN/had-keys; fi
"""

UNDO_EXTRAS = (
    _FILES
    + _KERNEL
    + SETTLE_EXTRAS
    + r"""
undo_extras() {
  [ -d $OWN ] || return 0
  drop_other_files ''
  set_sysctls ''
  rm -f /etc/modules-load.d/machinist-extra.conf $OWN/keys
  restart_units
  settle_keys $OWN/added-keys
}
"""
)


def extras_script(pool: PoolSpec, in_use: Collection[str]) -> Script:
    """`in_use` are the public keys that we log in with; none of them is removed."""
    *_, keys = pool.extras
    variables = {
        "FILES": "".join(f"{file.path}\t{' '.join(file.restart)}\n" for file in pool.files),
        "PACKAGES": "".join(f"{name}\n" for name in pool.packages.extra),
        "MODULES": "".join(f"{name}\n" for name in pool.kernel_modules),
        "SYSCTLS": "".join(f"{name} = {value}\n" for name, value in sorted(pool.sysctl.items())),
        "KEYS": "".join(f"{line}\n" for line in keys),
        "IN_USE": " ".join(in_use),
    }
    for number, file in enumerate(pool.files):
        variables |= {f"MODE_{number}": file.mode, f"DATA_{number}": base64.b64encode(file.data).decode()}
    return Script("extras", BASICS + PACKAGE_MANAGER + SERVICES + _FILES + _KERNEL + SETTLE_EXTRAS + _EXTRAS, variables)
