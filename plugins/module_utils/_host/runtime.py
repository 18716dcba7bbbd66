"""The phase `runtime`: containerd's configuration, registry mirrors and logins."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from .._base.errors import InvalidInput
from .._image.bundle import PAUSE_IMAGES
from .._model.containerd import FIRST_WITHOUT_VERSION_1, NEWER_CONTAINERD
from .._model.credentials import Credentials
from .._model.sections import Registry
from .._model.spec import ClusterSpec
from .._model.values import Version
from .preparation import BASICS, IMPORT_IMAGES, SERVICES
from .script import Script

MARK = "# Written by machinist.k8s; changes here are lost."
_DOCKER_HUB = "registry-1.docker.io"

# Prints config.toml with EDITS made and without our logins. An edit is a line "MODE TABLE KEY VALUE", where the mode
# is set, default (only if absent) or replace (only if present and not empty). Imports are no way out: in containerd 1
# an imported file replaces a plugin's whole table. Plain POSIX, for mawk.
_EDITOR = r"""
function plain(text) { gsub(/["' \t\r]/, "", text); return text }
function add_missing(table,    i) {
  for (i = 1; i <= count; i++)
    if (tables[i] == table && !seen[i] && modes[i] != "replace") { print "  " keys[i] " = " values[i]; seen[i] = 1 }
}
BEGIN {
  count = split(ENVIRON["EDITS"], edits, "\n")
  for (i = 1; i <= count; i++) {
    split(edits[i], part, " ")
    modes[i] = part[1]; keys[i] = part[3]; values[i] = part[4]
    headers[i] = "[" part[2] "]"; tables[i] = plain(headers[i])
  }
}
$0 == "# machinist.k8s: logins" { ours = 1 }
ours { ours = $0 != "# machinist.k8s: end"; next }
{ bare = $0; sub(/#.*/, "", bare); bare = plain(bare) }
table == "" && bare ~ /^disabled_plugins=/ { disabling = 1 }
disabling {
  disabling = bare !~ /\]/
  gsub(/["'](cri|io\.containerd\.(grpc\.v1\.cri|cri\.v1\.(runtime|images)))["'][ \t]*,?[ \t]*/, "")
  print; next
}
bare ~ /^\[.*\]$/ { add_missing(table); table = bare; print; next }
{
  for (i = 1; i <= count; i++) {
    if (tables[i] != table || index(bare, keys[i] "=") != 1) continue
    seen[i] = 1
    old = substr(bare, length(keys[i]) + 2)
    if (old == plain(values[i]) || modes[i] == (old == "" ? "replace" : "default")) continue
    match($0, /^[ \t]*/)
    $0 = substr($0, 1, RLENGTH) keys[i] " = " values[i]
  }
  print
}
END {
  add_missing(table)
  for (j = 1; j <= count; j++)
    if (!seen[j] && modes[j] != "replace") { print "\n" headers[j]; add_missing(tables[j]) }
}
"""

# Prints config.toml with the lines "TABLE<tab>KEY<tab>VALUE" of EDITS in it. What they replace becomes a comment.
_DECLARER = r"""
function plain(text) { gsub(/["' \t\r]/, "", text); return text }
function add(table,    i) {
  for (i = 1; i <= count; i++)
    if (tables[i] == table && !done[i]++) print keys[i] " = " values[i] " # machinist.k8s: declared"
}
BEGIN {
  count = split(ENVIRON["EDITS"], edits, "\n")
  for (i = 1; i <= count; i++) {
    split(edits[i], part, "\t")
    headers[i] = "[" part[1] "]"; tables[i] = plain(headers[i]); keys[i] = part[2]; values[i] = part[3]
    declared[tables[i], plain(keys[i])]
  }
  add(table = "[]")
}
{ bare = $0; gsub(/"([^"\\]|\\.)*"|'[^']*'/, "", bare); sub(/#.*/, "", bare) }
!depth && plain(bare) ~ /^\[.*\]$/ { table = $0; sub(/#.*/, "", table); table = plain(table); print; add(table); next }
!depth { key = $0; sub(/=.*/, "", key); hidden = (table, plain(key)) in declared }
{ depth += gsub(/\[/, "", bare) - gsub(/\]/, "", bare); print (hidden ? "# machinist.k8s: was " : "") $0 }
END { for (j = 1; j <= count; j++) if (!done[j]) { print headers[j] " # machinist.k8s: declared"; add(tables[j]) } }
"""

_SHARED = rf"""
MARK='{MARK}'
config=/etc/containerd/config.toml line=$'\n[ \t]*' quote=$'["\']' unquoted=$'[^"\'\n]'
UNDECLARE='/ # machinist.k8s: declared$/d; s/^# machinist.k8s: was //'
find_hosts_folder() {{ # TEXT
  hosts=/etc/containerd/certs.d
  if [[ $1 =~ ${{line}}config_path\ *=\ *$quote(/$unquoted*) ]]; then hosts=${{BASH_REMATCH[1]%%:*}}; fi
}}
drop_other_hosts_files() {{ # Those of ours whose registry is not among REGISTRIES.
  local file folder content
  for file in "$hosts"/*/hosts.toml; do
    folder=${{file%/*}}
    read_file "$file"
    if [[ $content == "$MARK"* && " $REGISTRIES " != *" ${{folder##*/}} "* ]]; then
      keep "$file"
      keep "$file.before-machinist"
      if [ -f "$file.before-machinist" ]; then mv -f "$file.before-machinist" "$file"; else rm -f "$file"; fi
      rmdir --ignore-fail-on-non-empty "$folder"
    fi
  done
}}
is_as_we_wrote_it() {{ has_note "config:$(sha256sum < $config | cut -c 1-64)"; }}
"""

# A file that somebody else has edited since keeps our settings, which cannot be told from theirs, but not our logins.
UNDO_RUNTIME = (
    _SHARED
    + r"""
undo_runtime() {
  local REGISTRIES='' content
  read_file $config
  find_hosts_folder "$content"
  drop_other_hosts_files
  if [ -f "$STATE/found/config.toml" ] && [ -f $config ] && is_as_we_wrote_it; then
    make_due containerd
    if has_note no-config; then rm $config; else cp -p "$STATE/found/config.toml" $config; fi
  fi
  if grep -qsx '# machinist.k8s: logins' $config; then
    make_due containerd
    sed -i --follow-symlinks '/^# machinist.k8s: logins$/,/^# machinist.k8s: end$/d' $config
  fi
  if grep -qs ' # machinist.k8s: declared$' $config; then
    make_due containerd
    sed -i --follow-symlinks "$UNDECLARE" $config
  fi
  if ! has dockerd; then
    undo_enable containerd.service
    if has_note started:containerd; then systemctl stop containerd.service; fi
  fi
}
"""
)

_RUNTIME = r"""
has containerd || fail "containerd is not installed. Install it, or do not skip the phase packages."
if [ -n "$NEEDS_VERSION_2" ] && [[ $(containerd --version) =~ \ v?1\.[0-9]+\.[0-9] ]]; then
  fail "Kubernetes $KUBERNETES does not run on containerd 1. $NEEDS_VERSION_2"
fi
read_file $config
before=$content text=$content
[[ $text != *"# machinist.k8s: declared"* ]] || text=$(printf %s "$text" | sed "$UNDECLARE")$'\n'
with_declared() { if [ -n "$DECLARED" ]; then EDITS=$DECLARED awk "$DECLARER_PROGRAM"; else cat; fi; }

if [[ $'\n'$text =~ ${line}version\ *=\ *([0-9]+) ]]; then
  format=${BASH_REMATCH[1]}
elif [[ $'\n'$text =~ ${line}\[plugins\. ]]; then
  format=1
else
  format=3
  if [[ $(containerd --version) =~ \ v?1\.[0-9]+\.[0-9] ]]; then format=2; fi
  text="version = $format"$'\n'$text
  # With a version, disabled_plugins takes no short names.
  for name in aufs btrfs devmapper zfs; do text=${text//\"$name\"/\"io.containerd.snapshotter.v1.$name\"}; done
fi
[ "$format" != 1 ] || fail "$config has the format of version 1. Convert it to version 2 or later, or remove it."
if [[ -n $FORMAT && $((format > 2)) != $((FORMAT > 2)) ]]; then
  fail "containerd: its plugins have the names of format $FORMAT, which $config of format $format would pass over."
fi
if [ "$format" = 2 ]; then
  runtime='plugins."io.containerd.grpc.v1.cri"'
  images=$runtime pause_key="$runtime sandbox_image" cni_mode=set
else
  runtime='plugins."io.containerd.cri.v1.runtime"' images='plugins."io.containerd.cri.v1.images"'
  # The default is right, and bin_dir may not stand beside bin_dirs.
  pause_key="$images.pinned_images sandbox" cni_mode=replace
fi

pause=
if [ -z "$IMAGE_REPOSITORY" ] && [ -f $IMAGE_DESCRIPTION ]; then
  for image in $BUNDLED_PAUSE_IMAGES; do
    if [[ $text =~ ${line}sandbox(_image)?\ *=\ *$quote"$image"$quote ]]; then pause=$image; fi
  done
fi
if [ -z "$pause" ]; then
  read_file $STATE/pause-image
  pause=${content##*=}
  if [ "${content%=*}" != "$KUBERNETES $IMAGE_REPOSITORY" ]; then
    pause=$(kubeadm config images list --kubernetes-version "$KUBERNETES" \
      ${IMAGE_REPOSITORY:+--image-repository "$IMAGE_REPOSITORY"} | grep /pause:) ||
      fail "kubeadm did not name the pause image of Kubernetes $KUBERNETES."
    set_file $STATE/pause-image "$KUBERNETES $IMAGE_REPOSITORY=$pause" 600
  fi
fi

edits="set $pause_key \"$pause\"
$cni_mode $runtime.cni bin_dir \"/opt/cni/bin\"
default $runtime.containerd.runtimes.runc runtime_type \"io.containerd.runc.v2\"
set $runtime.containerd.runtimes.runc.options SystemdCgroup true"
find_hosts_folder "$(with_declared <<< "$text")"
if [ -n "$REGISTRIES" ]; then
  old_style='\[plugins[^]]*\.registry\.(mirrors\.|configs\.[^]]*\.tls)'
  if [[ $text =~ $line$old_style ]]; then
    fail "$config has registry.mirrors or TLS settings, which containerd refuses beside hosts.toml files." \
      "Move them to the declaration's registries."
  fi
  # containerd 2 pulls through a service that takes a list of folders for the name of one.
  hosts_mode=set
  [ "$format" != 2 ] || hosts_mode=default
  edits+=$'\n'"$hosts_mode $images.registry config_path \"$hosts\""
fi
text=$(printf %s "$text" | EDITS=$edits awk "$EDITOR_PROGRAM" | with_declared)$'\n'
if [ -n "$LOGINS" ]; then
  text+=$'# machinist.k8s: logins\n'${LOGINS//$'\n[registry.'/$'\n['$images.registry.}$'# machinist.k8s: end\n'
fi

if [ "${text%$'\n'}" != "${before%$'\n'}" ]; then
  set_file $STATE/containerd.toml "$text" 600
  if ! dump=$(containerd --config $STATE/containerd.toml config dump); then
    rm -f $STATE/containerd.toml
    fail "containerd rejects $config with our settings, so it is unchanged." \
      "${DECLARED:+Check the key containerd. }Write its CRI settings as [tables], or add runtime to skip_phases."
  fi
  rm -f $STATE/containerd.toml
  [[ -z $LOGINS || $dump =~ registry\.configs\.[^]]*\.auth\] ]] ||
    fail "This containerd no longer reads logins from $config. Take username out of registries, and use pull secrets."
  mode=644
  if [ -n "$LOGINS" ]; then mode=600; elif [ -f $config ]; then mode=$(stat -L -c %a $config); fi
  if [ -d "$STATE/found" ] && is_given; then
    if [ ! -f $config ]; then
      note_change no-config yes
      : > "$STATE/found/config.toml"
    elif [ -z "$(notes config)" ]; then
      cp -p $config "$STATE/found/config.toml"
    elif ! is_as_we_wrote_it && [ "$(< $config)" != "$(cat "$STATE/found/config.toml" 2>/dev/null)" ]; then
      rm -f "$STATE/found/config.toml"
    fi
    note_change "config:$(printf %s "$text" | sha256sum | cut -c 1-64)" written
  fi
  set_file $config "$text" "$mode" containerd
fi

# containerd reads these at every pull. A file of the user's is put aside for as long as we have one.
drop_other_hosts_files
number=0
for registry in $REGISTRIES; do
  file=$hosts/$registry/hosts.toml variable=HOSTS_$((number++))
  read_file "$file"
  if [[ -n $content && $content != "$MARK"* ]]; then
    keep "$file.before-machinist"
    cp -p "$file" "$file.before-machinist"
  fi
  set_file "$file" "${!variable}" 644
done

reload_units
enable_unit containerd.service
if is_given && ! systemctl -q is-active containerd.service; then note_change started:containerd yes; fi
action=start
if is_due containerd; then action=restart; fi
systemctl $action containerd.service || fail "containerd does not start: $(journalctl -u containerd -n 15 -o cat)"
if is_due containerd; then settle containerd; fi
import_images
"""


# Only the name that kubeadm gave is changed: a node image keeps its own, and other settings wait for their plan.
_NEW_PAUSE = r"""
read_file $STATE/pause-image
before=${content##*=} repository=${content%=*}
repository=${repository#* }
[ -n "$before" ] && grep -qsF "\"$before\"" $config || [ -e $STATE/due/containerd ] || exit 0
pause=$(kubeadm config images list --kubernetes-version "$KUBERNETES" \
  ${repository:+--image-repository "$repository"} | grep /pause:)
read_file $config
text=${content//"\"$before\""/\"$pause\"}
if is_as_we_wrote_it; then note_change "config:$(printf %s "$text" | sha256sum | cut -c 1-64)" written; fi
set_file $config "$text" "$(stat -L -c %a $config)" containerd
set_file $STATE/pause-image "$KUBERNETES $repository=$pause" 600
if is_due containerd; then systemctl restart containerd.service; settle containerd; fi
"""


def pause_image_script(kubernetes: Version) -> Script:
    """For a drained node that has just got this version of kubeadm."""
    return Script("pause_image", BASICS + _SHARED + _NEW_PAUSE, {"KUBERNETES": str(kubernetes)})


def runtime_script(
    cluster: ClusterSpec, credentials: Credentials, kubernetes: Version, declared: Mapping[str, Any] | None = None
) -> Script:
    """Edits config.toml in place, so the user's other settings stay. `declared` is a pool's `containerd`."""
    hosts = {
        name: _hosts_file(name, registry)
        for name, registry in sorted(cluster.registries.items())
        if registry.mirrors or registry.insecure
    }
    variables = {
        "KUBERNETES": str(kubernetes),
        "IMAGE_REPOSITORY": str(cluster.kubeadm.cluster_configuration.get("imageRepository") or ""),
        "BUNDLED_PAUSE_IMAGES": " ".join(PAUSE_IMAGES),
        "NEEDS_VERSION_2": NEWER_CONTAINERD * (kubernetes >= FIRST_WITHOUT_VERSION_1),
        "EDITOR_PROGRAM": _EDITOR,
        "DECLARER_PROGRAM": _DECLARER * bool(declared),
        "DECLARED": "\n".join(_declared(declared or {})),
        "FORMAT": _format_of(declared or {}),
        "LOGINS": _logins(cluster, credentials),
        "REGISTRIES": " ".join(hosts),
        **{f"HOSTS_{number}": text for number, text in enumerate(hosts.values())},
    }
    return Script("runtime", BASICS + SERVICES + IMPORT_IMAGES + _SHARED + _RUNTIME, variables)


def _declared(table: Mapping[str, Any], *names: str) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _declared(value, *names, _key(key))
        else:
            yield "\t".join((".".join(names), _key(key), _value(value)))


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return _string(value) if isinstance(value, str) else json.dumps(value)


def _format_of(declared: Mapping[str, Any]) -> str:
    """Which one its names are of; empty if both know them."""
    plugins = declared.get("plugins")
    names = plugins if isinstance(plugins, Mapping) else {}
    if any(name.startswith("io.containerd.cri.v1.") for name in names):
        return "3"
    cri = names.get("io.containerd.grpc.v1.cri")
    return "2" * (
        isinstance(cri, Mapping) and not cri.keys().isdisjoint(("containerd", "cni", "registry", "sandbox_image"))
    )


def _hosts_file(name: str, registry: Registry) -> str:
    unverified = ["skip_verify = true"] if registry.insecure else []
    lines = [MARK]
    if name != "_default":
        lines.append(f"server = {_string('https://' + _api_host(name))}")
    lines += unverified
    for mirror in dict.fromkeys(url.rstrip("/") for url in registry.mirrors):
        lines += ["", f"[host.{_string(mirror)}]", 'capabilities = ["pull", "resolve"]', *unverified]
        # Otherwise containerd appends /v2 to a path such as /v2/project.
        if urlsplit(mirror).path.startswith("/v2/"):
            lines.append("override_path = true")
    return "\n".join(lines) + "\n"


def _logins(cluster: ClusterSpec, credentials: Credentials) -> str:
    """The script puts the plugin's name, which depends on containerd's version, before each table."""
    tables = {}
    for name, registry in sorted(cluster.registries.items()):
        if not registry.username:
            continue
        password = credentials.registry_passwords.get(name)
        if not password:
            hint = f"Add {name} to credentials.registry_passwords or MACHINIST_REGISTRY_PASSWORDS."
            raise InvalidInput(f"registries.{name}.username", "has no password.", hint=hint)
        tables[_api_host(name)] = f"username = {_string(registry.username)}\npassword = {_string(password)}\n"
    return "".join(f"\n[registry.configs.{_string(host)}.auth]\n{table}" for host, table in tables.items())


def _api_host(name: str) -> str:
    return _DOCKER_HUB if name == "docker.io" else name


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
