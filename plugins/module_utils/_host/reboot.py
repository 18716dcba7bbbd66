"""System updates, and restarting a machine from inside, which no backend's power switch does as gently."""

from __future__ import annotations

from .preparation import BASICS, PACKAGE_MANAGER
from .script import Script
from .shell import Shell, output_of

# Debian's kernel packages leave no flag unless unattended-upgrades is installed, so a new kernel counts by itself.
_IS_REQUIRED = r"""
booted=$(sed -n 's/^btime //p' /proc/stat)
if [ -e /run/reboot-required ]; then
  echo "it has /run/reboot-required"
elif [ -d /boot ] && [ -n "$(find /boot -maxdepth 1 -type f -name 'vmlinuz-*' -newerct "@$booted")" ]; then
  echo "a kernel was installed after its boot"
elif command -v dnf > /dev/null && [[ $(dnf -C needs-restarting -r 2>&1 < /dev/null) == *"Reboot is required"* ]]; then
  echo "dnf needs-restarting says so"
fi
"""
_REBOOT = r"""
[ "$(</proc/sys/kernel/random/boot_id)" = "$BOOT" ] || exit 0
setsid -f bash -c 'sleep 2; systemctl reboot' </dev/null >/dev/null 2>&1
"""
_UPDATE = r"""
# The node is drained, so packages may restart their own services.
unattended() { with_proxy env NEEDRESTART_SUSPEND=1 DEBIAN_FRONTEND=noninteractive "$@" < /dev/null; }
require_family "a way to update"
if [ $family = debian ]; then
  unattended dpkg --force-confold --configure -a || true
  patiently apt-get -q -o APT::Update::Error-Mode=any update || fail "A source of apt failed, so nothing was updated."
  holds=''
  for name in kubeadm kubelet kubectl; do
    [ "$(dpkg-query -W -f '${db:Status-Want}' $name 2>/dev/null)" != install ] || holds+=" $name"
  done
  trap '[ -z "$holds" ] || patiently apt-mark unhold $holds' EXIT
  [ -z "$holds" ] || patiently apt-mark hold $holds
  patiently apt-get -qy -o Dpkg::Options::=--force-confold --with-new-pkgs upgrade
else
  unattended dnf -y --refresh --exclude=kubeadm --exclude=kubelet --exclude=kubectl upgrade
fi
"""


def why_reboot(shell: Shell) -> str:
    """Empty unless the system asks for one."""
    return output_of(shell, Script("reboot_required", _IS_REQUIRED, writes=False)).strip()


def reboot_script(boot_id: str) -> Script:
    """It does nothing on a machine that has left that boot."""
    return Script("reboot", _REBOOT, {"BOOT": boot_id})


def update_script() -> Script:
    return Script("system_updates", BASICS + PACKAGE_MANAGER + _UPDATE)
