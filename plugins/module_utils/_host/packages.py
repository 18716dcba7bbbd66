"""The phase `packages`: kubeadm, the kubelet, kubectl, and the programs that they need."""

from __future__ import annotations

from .._image.guest_files import KUBELET_DROP_IN, KUBELET_UNIT
from .._model.sections import Packages
from .._model.values import Version
from .preparation import BASICS, IMPORT_IMAGES, PACKAGE_MANAGER, SERVICES, VERSIONS
from .script import Script

_CONTAINERD_UNIT = """\
[Unit]
Description=containerd
After=network.target local-fs.target

[Service]
Type=notify
ExecStart=/usr/bin/containerd
Restart=always
RestartSec=5
Delegate=yes
KillMode=process
OOMScoreAdjust=-999
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"""

_REPOSITORIES = r"""
add_apt_repositories() {
  local list=/etc/apt/sources.list.d/machinist-kubernetes.list lines='' url key number=0 others
  others=$(grep -rhsv '^[[:space:]]*#' /etc/apt/sources.list /etc/apt/sources.list.d \
    --include='*.list' --include='*.sources' --exclude="${list##*/}" || true)
  mkdir -p /etc/apt/keyrings
  while read -r url; do
    # apt refuses a repository that is listed twice with different keys.
    [[ $others != *"$url/deb"* ]] || continue
    key=/etc/apt/keyrings/machinist-kubernetes-$((++number)).asc
    # Keys expire, so each installation fetches them anew.
    with_proxy curl -gfsSL --connect-timeout 30 --max-time 120 --retry 2 -o "$key.new" "$url/deb/Release.key" ||
      fail "Could not fetch $url/deb/Release.key. Check the version, packages.repository, proxy and trusted_cas."
    mv -f "$key.new" "$key"
    lines+="deb [signed-by=$key] $url/deb/ /"$'\n'
  done <<< "$REPOSITORIES"
  set_file $list "$lines" 644
}
# Disabled, so that only our own dnf commands see it. That is what holds the versions.
rpm_repository() { printf '[%s]\nname=%s\nbaseurl=%s\ngpgkey=%s\ngpgcheck=1\nenabled=0\n' "$1" "$1" "$2" "$3"; }
add_rpm_repositories() {
  local url number=0 sections=
  while read -r url; do
    number=$((number + 1))
    sections+=$(rpm_repository machinist-kubernetes-$number "$url/rpm/" "$url/rpm/repodata/repomd.xml.key")$'\n'
  done <<< "$REPOSITORIES"
  set_file /etc/yum.repos.d/machinist-kubernetes.repo "$sections" 644
  # The names stay when the minor changes, and dnf would go on using what it has cached for them.
  unattended dnf -q '--enablerepo=machinist-*' clean expire-cache
}
want_containerd() {
  local system base
  system=$(. /etc/os-release; echo "${ID:-}")
  if [ "$family" != redhat ] || [[ $system =~ ^(fedora|amzn)$ ]]; then wanted+=(containerd); return; fi
  [ "$system" = rhel ] || system=centos
  base=$CONTAINERD_REPOSITORY/linux/$system
  set_file /etc/yum.repos.d/machinist-containerd.repo \
    "$(rpm_repository machinist-containerd "$base/\$releasever/\$basearch/stable" "$base/gpg")"$'\n' 644
  wanted+=(containerd.io)
}
"""

_FILES = r"""
place() { # FILE PATH; by renaming, so that a running program is left alone
  install -D -m 755 "$1" "$2.machinist-new"
  mv -f "$2.machinist-new" "$2"
}
install_staged() { # NAME VERSION
  local file=$STAGED/bin/$1 path
  [ -f "$file" ] || fail "$1 $2 has not been copied to this machine. Run again."
  path=$(command -v "$1") || path=/usr/bin/$1
  # Tried at its destination, as /var may be mounted noexec.
  install -m 755 "$file" "$path.machinist-new"
  ask_version "$1" "$path.machinist-new"
  if [ "$found" != "$2" ]; then
    rm -f "$path.machinist-new" "$file"
    fail "bin/$1 of packages.directory is ${found:-not a program for this machine}, but $2 is needed."
  fi
  set_file "$STATE/versions/$1" "$(identity_of "$path.machinist-new")=$2" 600
  mv -f "$path.machinist-new" "$path"
}
has_cni() { [ -x "$1/bridge" ] && [ -x "$1/host-local" ] && [ -x "$1/loopback" ] && [ -x "$1/portmap" ]; }
copy_cni() {
  local folder file
  for folder in $STAGED/cni /usr/lib/cni /usr/libexec/cni; do
    if has_cni /opt/cni/bin && ! is_due cni; then return; fi
    [ -f $folder/bridge ] || continue
    make_due cni
    for file in $folder/*; do [ -e "/opt/cni/bin/${file##*/}" ] || place "$file" "/opt/cni/bin/${file##*/}"; done
    settle cni
  done
}
has_unit() { [ -e "/etc/systemd/system/$1" ] || [ -e "/usr/lib/systemd/system/$1" ] ||
  [ -e "/lib/systemd/system/$1" ] || [ -e "/usr/local/lib/systemd/system/$1" ]; }
add_unit() { # NAME CONTENT PROGRAM; where packages put it, so that one can take over later
  has_unit "$1" || set_file "/usr/lib/systemd/system/$1" "${2//"/usr/bin/$3"/$(command -v "$3")}" 644 units
}
"""

_PACKAGES = r"""
wanted=() from_repository=() programs=("kubeadm=$KUBEADM")
[ -z "$KUBELET" ] || programs+=("kubelet=$KUBELET" "kubectl=$KUBELET")

for program in "${programs[@]}"; do
  name=${program%=*} version=${program#*=}
  find_version $name
  case $SOURCE in
    preinstalled)
      [ "$found" = "$version" ] || { [ $name = kubectl ] && [ -n "$found" ]; } ||
        fail "This machine has ${found:+$name }${found:-no $name}, but $version is needed and packages.source is" \
          "preinstalled. Use an image of that version, or another source." ;;
    files) [ "$found" = "$version" ] || install_staged $name $version ;;
    *) if [ "$found" != "$version" ] || is_due kubernetes; then from_repository+=("$program"); fi ;;
  esac
done

if [ -n "$KUBELET" ]; then
  if [ "$SOURCE" = files ]; then
    for name in runc ctr containerd-shim-runc-v2 containerd crictl; do
      if [ -f $STAGED/bin/$name ] && ! has $name; then place $STAGED/bin/$name /usr/bin/$name; fi
    done
  fi
  copy_cni
  has containerd || want_containerd
  has curl || wanted+=(curl)
  has iptables || wanted+=(iptables)
  if [ "$family" = redhat ]; then
    has ip || wanted+=(iproute)
    has conntrack || wanted+=(conntrack-tools)
  else
    has ip || wanted+=(iproute2)
    has conntrack || wanted+=(conntrack)
  fi
  if ! has_cni /opt/cni/bin; then
    if [ -n "${from_repository:-}" ]; then wanted+=(kubernetes-cni); else wanted+=(containernetworking-plugins); fi
  fi
fi

if [ -n "${from_repository:-}" ]; then
  require_family "${from_repository[@]}"
  if [ $family = debian ]; then
    has curl && [ -s /etc/ssl/certs/ca-certificates.crt ] || install_packages curl ca-certificates
    add_apt_repositories
    wanted+=("${from_repository[@]/%/-*}")
  else
    add_rpm_repositories
    wanted+=("${from_repository[@]/=/-}")
  fi
  make_due kubernetes
fi
if [ -n "${wanted:-}" ]; then
  install_packages "${wanted[@]}"
elif is_due packages; then
  [ "$family" != debian ] || install_packages
  make_due units
  settle packages
fi
for program in "${from_repository[@]}"; do
  find_version ${program%=*}
  [ "$found" = "${program#*=}" ] ||
    fail "The package $program is installed, but $(command -v ${program%=*} || echo its program) is" \
      "${found:-unusable}. Remove that file."
done
if is_due kubernetes; then settle kubernetes; fi

for name in kubeadm kubelet kubectl; do
  if [ -f /var/lib/dpkg/info/$name.md5sums ] || [ -s /var/lib/dpkg/info/$name.list ]; then
    if [ "$(dpkg-query -W -f '${db:Status-Want}' $name)" = install ]; then
      note_change held:$name yes
      patiently apt-mark hold $name
    fi
  fi
done

if [ -n "$KUBELET" ]; then
  copy_cni
  has_cni /opt/cni/bin || fail "/opt/cni/bin lacks one of the CNI plugins bridge, host-local, loopback and portmap."
  add_unit containerd.service "$CONTAINERD_UNIT" containerd
  add_unit kubelet.service "$KUBELET_UNIT" kubelet
  add_unit kubelet.service.d/10-kubeadm.conf "$KUBELET_DROP_IN" kubelet
  enable_unit kubelet.service
fi
reload_units

if [ "$SOURCE" = files ] && [ -d $STAGED ]; then
  if systemctl -q is-active containerd.service; then import_images; fi
  if [ -f $STAGED/image.json ]; then
    install -D -m 644 $STAGED/image.json $IMAGE_DESCRIPTION.new
    # Far from the date of any program, so that find_version does not take it for a node image's.
    touch -d 2001-01-01 $IMAGE_DESCRIPTION.new
    mv -f $IMAGE_DESCRIPTION.new $IMAGE_DESCRIPTION
  fi
  rm -rf "${STAGED:?}"/{bin,cni,image.json}
fi
# It names images that go with another kubeadm.
described_version
if [ -n "$described" ] && [ "$described" != "$KUBEADM" ]; then rm -f $IMAGE_DESCRIPTION; fi
"""

UNDO_PACKAGES = r"""
undo_packages() {
  local name
  undo_enable kubelet.service
  notes held | while read -r name _; do apt-mark unhold "$name" < /dev/null; done
  rm -f /etc/apt/sources.list.d/machinist-kubernetes.list /etc/apt/keyrings/machinist-kubernetes-* \
    /etc/yum.repos.d/machinist-{kubernetes,containerd}.repo
}
"""


def packages_script(packages: Packages, *, kubeadm: Version, kubelet: Version | None, source: str) -> Script:
    """`source` is preinstalled, repository, files (after `stage_files`) or auto. A running kubelet is left running.

    Without `kubelet`, only kubeadm and the images change: the first step of an upgrade.
    """
    minors = (f"{version.major}.{version.minor}" for version in (kubeadm, kubelet) if version)
    repositories = dict.fromkeys(packages.repository.replace("{minor}", minor).rstrip("/") for minor in minors)
    variables = {
        "SOURCE": source,
        "KUBEADM": str(kubeadm),
        "KUBELET": str(kubelet or ""),
        "REPOSITORIES": "\n".join(repositories),
        "CONTAINERD_REPOSITORY": packages.containerd_repository.rstrip("/"),
        "CONTAINERD_UNIT": _CONTAINERD_UNIT,
        "KUBELET_UNIT": KUBELET_UNIT,
        "KUBELET_DROP_IN": KUBELET_DROP_IN,
    }
    functions = BASICS + PACKAGE_MANAGER + SERVICES + VERSIONS + IMPORT_IMAGES + _REPOSITORIES + _FILES
    return Script("packages", functions + _PACKAGES, variables)
