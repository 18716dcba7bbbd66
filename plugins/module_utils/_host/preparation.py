"""Bash functions that the scripts of host preparation share."""

from __future__ import annotations

from .script import STATE, WARNING

PROXY_FILE = f"{STATE}/proxy.env"
STAGED = f"{STATE}/staged"
IMAGE_DESCRIPTION = "/usr/share/machinist/image.json"

# Whole or not at all. The kubelet would read a half-written manifest whose name has no leading dot.
COPY_OVER = r"""
copy_over() { # FILE PATH
  local new=${2%/*}/.${2##*/}.machinist-new
  mkdir -p "${2%/*}/" && cp -aT "$1" "$new" && mv -fT "$new" "$2"
}
"""

# Within a transaction, UNDO is the folder that has the old files and what was restarted.
# A follow-up, such as a restart, is noted on disk before the change that calls for it. So a run that is killed between
# the two leaves it to the next. A machine that is right needs only builtins here, which matters under emulation.
BASICS = rf"""
STATE={STATE} STAGED={STAGED} PROXY_FILE={PROXY_FILE} IMAGE_DESCRIPTION={IMAGE_DESCRIPTION}
shopt -s nullglob
[ -d $STATE/due ] || install -d -m 700 $STATE $STATE/due
fail() {{ echo "$*" >&2; exit 1; }}
warn() {{ echo "{WARNING}$*"; }}
has() {{ command -v "$1" > /dev/null; }}
{COPY_OVER}
keep() {{ # PATH
  if [ -z "${{UNDO:-}}" ] || grep -qxF -- "$1" "$UNDO/paths"; then return 0; fi
  if [ -e "$1" ] || [ -L "$1" ]; then copy_over "$1" "$UNDO/files$1"; fi
  echo "$1" >> "$UNDO/paths"
  sync -f "$UNDO/paths"
}}
make_due() {{
  : > "$STATE/due/$1"
  [ -n "${{UNDO:-}}" ] || return 0
  echo "$1" >> "$UNDO/due"
  if [[ $1 == unit:* ]] && systemctl -q is-active -- "${{1#unit:}}"; then echo "${{1#unit:}}" >> "$UNDO/active"; fi
}}
is_due() {{ [ -e "$STATE/due/$1" ]; }}
settle() {{ rm -f "$STATE/due/$1"; }}
# What a reset has to take back is noted before the change, on a given host alone. The first note of a key stands.
is_given() {{ [ -e "$STATE/machine.json" ]; }}
has_note() {{ grep -qs -- "^$1 " "$STATE/changes"; }}
note_change() {{ ! is_given || has_note "$1" || echo "$1 $2" >> "$STATE/changes"; }} # KEY VALUE
notes() {{ [ ! -f "$STATE/changes" ] || sed -n "s/^$1://p" "$STATE/changes"; }} # The rest of those with this prefix.
read_file() {{ content=; [ ! -f "$1" ] || IFS= read -r -d '' content < "$1" || true; }}
set_file() {{ # PATH CONTENT MODE [FOLLOW_UP]; no content removes the file
  local content new=${{1%/*}}/.${{1##*/}}.machinist-new
  read_file "$1"
  [ "$content" != "$2" ] || return 0
  [ -z "${{4:-}}" ] || make_due "$4"
  keep "$1"
  if [ -z "$2" ]; then rm -f "$1"; return; fi
  mkdir -p "${{1%/*}}"
  (umask 077; printf %s "$2" > "$new")
  chmod "$3" "$new"
  mv -f "$new" "$1"
}}
"""

PACKAGE_MANAGER = r"""
family=
if has apt-get; then family=debian; elif has dnf; then family=redhat; fi
with_proxy() ( if [ -f $PROXY_FILE ]; then set -a; . $PROXY_FILE; fi; "$@" )
# These keep the packages' own scripts, and needrestart, from restarting services.
unattended() {
  with_proxy env SYSTEMD_OFFLINE="${offline:-1}" NEEDRESTART_SUSPEND=1 DEBIAN_FRONTEND=noninteractive "$@" < /dev/null
}
require_family() { [ -n "$family" ] || fail "This machine lacks $*, and has neither apt-get nor dnf."; }
# apt waits for only one of its locks, and a fresh host's unattended upgrade holds each in turn. Sets `output`.
patiently() {
  local status told='' deadline=$((SECONDS + 1800)) locked='Could not get lock|locked by another process'
  while true; do
    status=0
    output=$(LC_ALL=C unattended "$@" 2>&1) || status=$?
    [[ $status != 0 && $output =~ $locked ]] || break
    [ $SECONDS -lt $deadline ] || fail "Waited 1800 s for another apt or dpkg to end: $output"
    [ -n "$told" ] || echo "Waiting for another apt or dpkg to end."
    told=yes
    sleep 5
  done
  echo "$output"
  return $status
}
# A broken source of no concern to us is no reason to stop. Sets `output`.
update_lists() { patiently apt-get -q update || true; }
install_packages() { # NAME...; those in `extras` too, if a repository has them
  local name advice="Check the version, packages.repository, proxy and trusted_cas."
  require_family "$@"
  if [ $family = debian ]; then
    if is_due packages; then unattended dpkg --force-confold --configure -a || true; fi
    [ -n "${lists_are_fresh:-}" ] || update_lists
    for name in ${extras:-}; do [ -z "$(apt-cache madison "$name")" ] || set -- "$@" "$name"; done
    make_due packages
    patiently apt-get -qy -o Dpkg::Options::=--force-confold --no-install-recommends \
      --fix-broken --no-remove --allow-downgrades --allow-change-held-packages install "$@"
  else
    make_due packages
    local ours=(/etc/yum.repos.d/machinist-*.repo)
    local dnf=(unattended dnf -y ${ours:+"--enablerepo=machinist-*"})
    for name in ${extras:-}; do ! "${dnf[@]}" -q list "$name" &> /dev/null || set -- "$@" "$name"; done
    advice+=" If a key or signature is rejected, give packages.key, or use packages.source: download."
    "${dnf[@]}" install "$@"
  fi || fail "Could not install $*. $advice"
  make_due units
  settle packages
}
"""

SERVICES = r"""
reload_units() { if is_due units; then systemctl daemon-reload; settle units; fi; }
enable_unit() {
  [ ! -L "/etc/systemd/system/multi-user.target.wants/$1" ] || return 0
  note_change "enabled:$1" yes
  systemctl -q enable "$1"
}
undo_enable() { ! has_note "enabled:$1" || systemctl -q disable "$1" 2>/dev/null || true; }
"""

# Pinned, because the kubelet deletes unused images from a full disk and these cannot be pulled again.
IMPORT_IMAGES = r"""
import_images() {
  local archive name
  for archive in $STAGED/images/*.tar; do
    ctr --connect-timeout 2m -n k8s.io images import "$archive" ||
      fail "containerd could not import ${archive##*/} of packages.directory."
    if [ -f "$archive.names" ]; then
      while read -r name; do
        ctr -n k8s.io images label "$name" io.cri-containerd.pinned=pinned > /dev/null < /dev/null
      done < "$archive.names"
    fi
    rm -f "$archive" "$archive.names"
  done
}
"""

# Sets `found` to a program's version, or to nothing. Starting one is slow, so the answer is kept while the file stays.
VERSIONS = r"""
described_version() {
  local content pattern='"kubernetes_version": *"v?([0-9.]+)"'
  read_file $IMAGE_DESCRIPTION
  described=
  if [[ $content =~ $pattern ]]; then described=${BASH_REMATCH[1]}; fi
}
ask_version() { # NAME PATH
  local answer
  case $1 in
    kubeadm) answer=$("$2" version -o short) ;;
    kubelet) answer=$("$2" --version) ;;
    kubectl) answer=$("$2" version --client) ;;
  esac < /dev/null || true
  found=
  if [[ $answer =~ v([0-9]+\.[0-9]+\.[0-9]+) ]]; then found=${BASH_REMATCH[1]}; fi
}
identity_of() { stat -L -c '%Y %i %s' "$1"; }
find_version() { # NAME
  local path identity content described age
  found=
  hash -r
  path=$(command -v "$1") || return 0
  identity=$(identity_of "$path")
  read_file "$STATE/versions/$1"
  if [ "${content%=*}" = "$identity" ]; then found=${content##*=}; return; fi
  described_version
  [ -z "$described" ] || : "${described_at:=$(stat -c %Y $IMAGE_DESCRIPTION)}"
  # The description holds for programs that were written with it, when the node image was made.
  if [ -n "$described" ] && ((age = ${identity%% *} - described_at, age > -60 && age < 60)); then
    found=$described
    [ -d $STAGED ] || return 0
  else
    ask_version "$1" "$path"
  fi
  [ -z "$found" ] || set_file "$STATE/versions/$1" "$identity=$found" 600
}
"""
