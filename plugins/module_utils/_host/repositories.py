"""Bash functions that add the package repositories of Kubernetes and containerd, and find their keys."""

from __future__ import annotations

_KEYS = r"""
fetch() { with_proxy curl -gfsSL --connect-timeout 30 --max-time 900 --retry 2 -o "$2" "$1"; } # URL FILE
require_curl() {
  [ "$family" != debian ] || { has curl && [ -s /etc/ssl/certs/ca-certificates.crt ]; } ||
    install_packages curl ca-certificates
}
# All minors share one key, but its renewal reaches only those that are still published. Sets `newest`, if there is one.
find_newest_key() { # PATH in a repository
  local minor url
  newest=
  [[ -z $KEY$KEY_URL && $REPOSITORY == *"{minor}"* ]] || return 0
  IFS=. read -r _ minor _ <<< "$KUBEADM"
  for _ in {1..30}; do
    url=${REPOSITORY//"{minor}"/1.$((++minor))}/$1
    fetch "$url" /dev/null 2> /dev/null || break
    newest=$url
  done
}
"""

_APT = r"""
APT_LIST=/etc/apt/sources.list.d/machinist-kubernetes.list
save_key() { # URL FILE
  mkdir -p /etc/apt/keyrings
  fetch "$1" "$2.new" || fail "Could not fetch $1. Check the version, packages.repository, proxy and trusted_cas."
  mv -f "$2.new" "$2"
}
# apt refuses a repository that is listed twice with different keys.
is_listed_by_others() {
  [[ $(grep -rhsv '^[[:space:]]*#' /etc/apt/sources.list /etc/apt/sources.list.d \
    --include='*.list' --include='*.sources' --exclude='machinist-*' || true) == *"$1"* ]]
}
# Keys expire, so each installation fetches them anew. Sets `rejection` to what apt has against a signature.
list_apt_repositories() { # [KEY_URL]
  local lines='' url key number=0 output
  for url in $REPOSITORIES; do
    ! is_listed_by_others "$url/deb" || continue
    key=/etc/apt/keyrings/machinist-kubernetes-$((++number)).asc
    if [ -n "$KEY" ]; then set_file $key "$KEY" 644; else save_key "${1:-$url/deb/Release.key}" $key; fi
    lines+="deb [signed-by=$key] $url/deb/ /"$'\n'
  done
  set_file $APT_LIST "$lines" 644
  update_lists
  rejection=$(for url in $REPOSITORIES; do grep -F "${url#*://}/" <<< "$output"; done |
    grep -iE '^[EW]: .*(signature|not signed)' || true)
}
add_apt_repositories() {
  local rejection newest way_out="Give a valid key in packages.key, or use packages.source: download."
  list_apt_repositories "$KEY_URL"
  if [ -n "$rejection" ] && [ -f $APT_LIST ]; then
    find_newest_key deb/Release.key
    [ -z "$newest" ] || list_apt_repositories "$newest"
  fi
  [ -f $APT_LIST ] || way_out="It is listed in a file of your own: renew the key that you name there, or remove it."
  [[ $rejection != *"Packet v3"* ]] ||
    way_out="It is signed in a format that this apt no longer takes. Use packages.source: download."
  [ -z "$rejection" ] || fail "apt rejects the repository: $rejection"$'\n'"$way_out"
  lists_are_fresh=yes
}
add_dockers_apt_repository() {
  local key=/etc/apt/keyrings/machinist-containerd.asc base suite
  base=$(. /etc/os-release; echo "$CONTAINERD_REPOSITORY/linux/$ID")
  suite=$(. /etc/os-release; echo "$VERSION_CODENAME")
  ! is_listed_by_others "$base" || return 0
  require_curl
  save_key "$base/gpg" $key
  set_file /etc/apt/sources.list.d/machinist-containerd.list "deb [signed-by=$key] $base $suite stable"$'\n' 644
}
"""

_DNF = r"""
# Disabled, so that only our own dnf commands see it. That is what holds the versions.
rpm_repository() { printf '[%s]\nname=%s\nbaseurl=%s\ngpgkey=%s\ngpgcheck=1\nenabled=0\n' "$1" "$1" "$2" "$3"; }
add_rpm_repositories() {
  local url keys newest number=0 sections='' file=/etc/pki/rpm-gpg/machinist-kubernetes.asc
  set_file $file "$KEY" 644
  # First, as rpm keeps the first copy of a key that it is given.
  find_newest_key rpm/repodata/repomd.xml.key
  for url in $REPOSITORIES; do
    number=$((number + 1)) keys=${KEY_URL:-${newest:+$newest }$url/rpm/repodata/repomd.xml.key}
    [ -z "$KEY" ] || keys=file://$file
    sections+=$(rpm_repository machinist-kubernetes-$number "$url/rpm/" "$keys")$'\n'
  done
  set_file /etc/yum.repos.d/machinist-kubernetes.repo "$sections" 644
  # The names stay when the minor changes, and dnf would go on using what it has cached for them.
  unattended dnf -q '--enablerepo=machinist-*' clean expire-cache
}
add_dockers_rpm_repository() { # SYSTEM
  local base=$CONTAINERD_REPOSITORY/linux/centos
  [[ ! $1 =~ ^(rhel|fedora)$ ]] || base=$CONTAINERD_REPOSITORY/linux/$1
  set_file /etc/yum.repos.d/machinist-containerd.repo \
    "$(rpm_repository machinist-containerd "$base/\$releasever/\$basearch/stable" "$base/gpg")"$'\n' 644
}
"""

_CONTAINERD = r"""
want_containerd() {
  local system
  system=$(. /etc/os-release; echo "${ID:-}")
  if [ "$family" = redhat ] && [[ $CONTAINERD = docker || ! $system =~ ^(fedora|amzn)$ ]]; then
    add_dockers_rpm_repository "$system"
  elif [ "$family" = debian ] && [ "$CONTAINERD" = docker ]; then
    add_dockers_apt_repository
  else
    wanted+=(containerd)
    return
  fi
  wanted+=(containerd.io)
}
"""

REPOSITORIES = _KEYS + _APT + _DNF + _CONTAINERD

UNDO_REPOSITORIES = r"""
undo_repositories() {
  rm -f /etc/apt/sources.list.d/machinist-{kubernetes,containerd}.list /etc/apt/keyrings/machinist-* \
    /etc/yum.repos.d/machinist-{kubernetes,containerd}.repo /etc/pki/rpm-gpg/machinist-kubernetes.asc
}
"""
