"""The phase `packages`: kubeadm, the kubelet, kubectl, and the programs that they need."""

from __future__ import annotations

from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._image.guest_files import KUBELET_DROP_IN, KUBELET_UNIT
from .._model.sections import Packages
from .._model.values import Version, is_url
from .preparation import BASICS, IMPORT_IMAGES, PACKAGE_MANAGER, SERVICES, VERSIONS
from .repositories import REPOSITORIES, UNDO_REPOSITORIES
from .script import Script

MAX_KEY_BYTES = 1 << 20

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

_FILES = r"""
place() { # FILE PATH; by renaming, so that a running program is left alone
  install -D -m 755 "$1" "$2.machinist-new"
  mv -f "$2.machinist-new" "$2"
}
install_staged() { # NAME VERSION [ORIGIN]
  local file=$STAGED/bin/$1 path
  [ -f "$file" ] || fail "$1 $2 has not been copied to this machine. Run again."
  path=$(command -v "$1") || path=/usr/bin/$1
  # Tried at its destination, as /var may be mounted noexec.
  install -m 755 "$file" "$path.machinist-new"
  ask_version "$1" "$path.machinist-new"
  if [ "$found" != "$2" ]; then
    rm -f "$path.machinist-new" "$file"
    fail "${3:-bin/$1 of packages.directory} is ${found:-not a program for this machine}, but $2 is needed."
  fi
  set_file "$STATE/versions/$1" "$(identity_of "$path.machinist-new")=$2" 600
  mv -f "$path.machinist-new" "$path"
}
install_download() { # NAME VERSION
  local file=$STAGED/bin/$1 machine url published actual
  machine=$(uname -m)
  case $machine in x86_64) machine=amd64 ;; aarch64) machine=arm64 ;; esac
  url=$DOWNLOAD_URL/release/v$2/bin/linux/$machine/$1
  require_curl
  mkdir -p $STAGED/bin
  published=$(fetch "$url.sha256" -) && fetch "$url" "$file" ||
    fail "Could not fetch $url or its checksum. Check the version, packages.download_url, proxy and trusted_cas."
  actual=$(sha256sum < "$file")
  if [ "${actual:0:64}" != "${published:0:64}" ]; then
    rm -f "$file"
    fail "$url does not have the checksum that is published beside it, so it was not installed."
  fi
  install_staged "$1" "$2" "$url"
  rm -f "$file"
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
# It may be the very source that apt rejects, and would go on warning of.
[ "$SOURCE" != download ] || [ ! -f $APT_LIST ] || rm $APT_LIST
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
    download) [ "$found" = "$version" ] || install_download $name $version ;;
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
    require_curl
    add_apt_repositories
    wanted+=("${from_repository[@]/%/-*}")
  else
    add_rpm_repositories
    wanted+=("${from_repository[@]/=/-}")
  fi
  [ -z "$KUBELET" ] || has crictl || extras=cri-tools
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

# Docker's package takes the place of the distribution's, and keeps our config.toml.
_NEWER_CONTAINERD = r"""
is_old() { hash -r; [[ $(containerd --version) =~ \ v?1\.[0-9]+\.[0-9] ]]; }
if is_old; then
  require_family containerd 2
  wanted=()
  want_containerd
  make_due containerd
  if [ $family = debian ]; then
    update_lists
    patiently apt-get -qy -o Dpkg::Options::=--force-confold --no-install-recommends install "${wanted[@]}"
  else
    unattended dnf -y '--enablerepo=machinist-containerd' --refresh --best --allowerasing install "${wanted[@]}"
  fi || fail "Could not install containerd 2. Check packages.containerd_repository, proxy and trusted_cas."
  ! is_old || fail "$(command -v containerd) is still containerd 1. Remove that file, or install containerd 2."
fi
if is_due containerd; then
  systemctl daemon-reload
  enable_unit containerd.service
  systemctl restart containerd.service || fail "containerd does not start: $(journalctl -u containerd -n 15 -o cat)"
  settle containerd
fi
"""

UNDO_PACKAGES = (
    UNDO_REPOSITORIES
    + r"""
undo_packages() {
  local name
  undo_enable kubelet.service
  notes held | while read -r name _; do apt-mark unhold "$name" < /dev/null; done
  undo_repositories
}
"""
)


def packages_script(packages: Packages, *, kubeadm: Version, kubelet: Version | None, source: str) -> Script:
    """`source` is that of `packages`, or files after `stage_files`. A running kubelet is left running.

    Without `kubelet`, only kubeadm and the images change: the first step of an upgrade.
    """
    minors = (f"{version.major}.{version.minor}" for version in (kubeadm, kubelet) if version)
    repositories = dict.fromkeys(packages.repository.replace("{minor}", minor).rstrip("/") for minor in minors)
    variables = {
        "SOURCE": source,
        "KUBEADM": str(kubeadm),
        "KUBELET": str(kubelet or ""),
        "REPOSITORY": packages.repository.rstrip("/"),
        "REPOSITORIES": "\n".join(repositories),
        "KEY": read_key(packages),
        "KEY_URL": packages.key if is_url(packages.key) else "",
        "DOWNLOAD_URL": packages.download_url.rstrip("/"),
        "CONTAINERD": packages.containerd,
        "CONTAINERD_REPOSITORY": packages.containerd_repository.rstrip("/"),
        "CONTAINERD_UNIT": _CONTAINERD_UNIT,
        "KUBELET_UNIT": KUBELET_UNIT,
        "KUBELET_DROP_IN": KUBELET_DROP_IN,
    }
    functions = BASICS + PACKAGE_MANAGER + SERVICES + VERSIONS + IMPORT_IMAGES + REPOSITORIES + _FILES
    return Script("packages", functions + _PACKAGES, variables)


def newer_containerd_script(packages: Packages) -> Script:
    """For a drained node."""
    variables = {"CONTAINERD": "docker", "CONTAINERD_REPOSITORY": packages.containerd_repository.rstrip("/")}
    return Script("containerd", BASICS + PACKAGE_MANAGER + SERVICES + REPOSITORIES + _NEWER_CONTAINERD, variables)


def read_key(packages: Packages) -> str:
    """Empty unless `packages.key` is a file."""
    if not packages.key or is_url(packages.key):
        return ""
    data = read_file(packages.key, "packages.key", MAX_KEY_BYTES)
    text = "\n".join(data.decode("utf-8-sig", errors="replace").splitlines())
    if len(data) > MAX_KEY_BYTES or "PRIVATE KEY" in text or "-----BEGIN PGP PUBLIC KEY BLOCK-----" not in text:
        hint = "Give the repository's Release.key, or what `gpg --export --armor` prints."
        raise InvalidInput("packages.key", f"{packages.key} is not a public key as text.", hint=hint)
    return text.strip() + "\n"
