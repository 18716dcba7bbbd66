"""Copying programs and image archives from a folder on the controller to a machine that lacks them."""

from __future__ import annotations

import hashlib
import json
import re
import tarfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from .._base.errors import InvalidInput
from .._model.sections import Packages
from .._model.values import Version
from .preparation import BASICS, STAGED, VERSIONS
from .script import Script
from .shell import Shell, output_of

FIELD = "packages.directory"
PROGRAMS = ("kubeadm", "kubelet", "kubectl")
RUNTIME_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr", "runc")
MAX_INDEX_BYTES = 1 << 20
_CONTROL_PLANE_IMAGE = re.compile(r"registry\.k8s\.io/(etcd|kube-(apiserver|controller-manager|scheduler))[:@].*")

# Prints what the machine has, a word or an image's name on each line.
_SURVEY = r"""
mkdir -p $STAGED/bin $STAGED/cni $STAGED/images
rm -f $STAGED/image.json
while read -r name version size digest; do
  path=$(command -v "$name") || continue
  if [ "$version" != - ]; then
    find_version "$name"
    [ "$found" != "$version" ] || echo "$name"
  elif [ "$(stat -L -c %s "$path")" = "$size" ] && [ "$(sha256sum < "$path")" = "$digest  -" ]; then
    echo "$name"
  fi
done <<< "$PROGRAMS"
for name in $OPTIONAL; do if has "$name"; then echo "$name"; fi; done
cni=cni
for name in bridge host-local loopback portmap; do [ -x /opt/cni/bin/$name ] || cni=; done
echo "$cni"
read_file $IMAGE_DESCRIPTION
if [ -n "$DESCRIPTION" ] && [ "$content" = "$DESCRIPTION" ]; then echo image.json; fi
# A node image has all that it describes. A description that we copied is dated 2001, and a worker got only a part.
if [ -n "$ONLY_DESCRIBED" ] && [ "$content" = "$DESCRIPTION" ] && [[ $(stat -c %y $IMAGE_DESCRIPTION) != 2001* ]]; then
  echo images
elif has ctr && systemctl -q is-active containerd.service; then
  ctr --connect-timeout 2m -n k8s.io images list -q
fi
"""


def packages_folder(packages: Packages, version: Version) -> Path:
    """The folder of one version, once it is seen to hold what a machine needs."""
    if not packages.directory:
        raise InvalidInput(FIELD, "is needed with source: files.", hint="Name a folder with bin/ and images/.")
    folder = Path(packages.directory.replace("{version}", str(version)))
    try:
        needed = [*PROGRAMS, *(RUNTIME_PROGRAMS if (folder / "bin/containerd").exists() else ())]
        if missing := [f"bin/{name}" for name in needed if not (folder / "bin" / name).is_file()]:
            problem = f"lacks {', '.join(missing)}" if folder.is_dir() else "is not a folder"
            raise InvalidInput(FIELD, f"{folder} {problem}.", hint=f"Put the files of Kubernetes {version} there.")
        described = _described_version(folder)
        for archive in _archives(folder):
            image_names(archive)
    except OSError as error:
        raise InvalidInput(FIELD, f"{error.filename} cannot be read: {error.strerror}.") from error
    if described not in (None, version):
        hint = "Keep a folder for each version, and write {version} in the path."
        raise InvalidInput(FIELD, f"{folder} holds Kubernetes {described}, but {version} is needed.", hint=hint)
    return folder


def stage_files(
    shell: Shell, *, kubeadm_folder: Path, kubelet_folder: Path | None, control_plane: bool, timeout: float
) -> None:
    """For `packages_script` to install. Images come from kubeadm's folder, as they follow the cluster's version."""
    folders = {"kubeadm": kubeadm_folder}
    if kubelet_folder:
        folders |= {"kubelet": kubelet_folder, "kubectl": kubelet_folder}
    description = kubeadm_folder / "image.json"
    archives = {archive: image_names(archive) for archive in _archives(kubeadm_folder)}
    if not control_plane:
        archives = {archive: names for archive, names in archives.items() if not _is_for_control_planes(names)}
    variables = {
        "PROGRAMS": "\n".join(_program_line(name, folder) for name, folder in folders.items()),
        "OPTIONAL": " ".join((*RUNTIME_PROGRAMS, "crictl")),
        "DESCRIPTION": description.read_text("utf-8-sig") if description.is_file() else "",
        "ONLY_DESCRIBED": "yes" if description.is_file() and not _has_later_archive(description) else "",
    }
    survey = Script("the survey of installed files", BASICS + VERSIONS + _SURVEY, variables)
    present = set(output_of(shell, survey, timeout=timeout).split())

    files = [(folder / "bin" / name, f"bin/{name}") for name, folder in folders.items() if name not in present]
    if kubelet_folder:
        files += _runtime_files((kubelet_folder, kubeadm_folder), present)
    absent = {
        archive: names
        for archive, names in archives.items()
        if "images" not in present and not (names and present.issuperset(names))
    }
    files += [(archive, f"images/{archive.name}") for archive in absent]
    if description.is_file() and "image.json" not in present:
        files.append((description, "image.json"))
    if absent:
        lists = {
            f"{STAGED}/images/{archive.name}.names": "".join(f"{name}\n" for name in names)
            for archive, names in absent.items()
        }
        output_of(shell, Script("the list of images", "", files=lists), timeout=timeout)
    if files:
        shell.upload([(file, f"{STAGED}/{name}") for file, name in files], timeout=timeout)


def image_names(archive: Path) -> tuple[str, ...]:
    """The names that containerd gives to the images of an OCI or Docker archive."""
    return _image_names(archive, archive.stat().st_mtime_ns)


@lru_cache(maxsize=1024)
def _image_names(archive: Path, _modified: int) -> tuple[str, ...]:
    try:
        with tarfile.open(archive, "r:") as content:
            members = {member.name.removeprefix("./"): member for member in content}
            is_oci = "index.json" in members
            stream = content.extractfile(members["index.json" if is_oci else "manifest.json"])
            index = json.loads(stream.read(MAX_INDEX_BYTES) if stream else b"")
        if is_oci:
            names = [entry.get("annotations", {}).get("io.containerd.image.name") for entry in index["manifests"]]
        else:
            names = [_qualified(tag) for entry in index for tag in entry.get("RepoTags") or ()]
        return tuple(dict.fromkeys(name for name in names if name))
    except (tarfile.TarError, ValueError, KeyError, TypeError, AttributeError) as error:
        hint = "Make it with `docker save` or `ctr images export`, and do not compress it."
        raise InvalidInput(FIELD, f"{archive} is not an image archive.", hint=hint) from error


def _is_for_control_planes(names: tuple[str, ...]) -> bool:
    return bool(names) and all(_CONTROL_PLANE_IMAGE.fullmatch(name) for name in names)


def _qualified(name: str) -> str:
    first, slash, _ = name.partition("/")
    if not slash:
        return f"docker.io/library/{name}"
    return name if "." in first or ":" in first or first == "localhost" else f"docker.io/{name}"


def _archives(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("images/*.tar") if not file.name.startswith("."))


def _has_later_archive(description: Path) -> bool:
    """An equal description vouches for the images of a bundle, but not for those that were added to it."""
    return any(file.stat().st_mtime > description.stat().st_mtime for file in _archives(description.parent))


def _runtime_files(folders: tuple[Path, ...], present: set[str]) -> Iterator[tuple[Path, str]]:
    for name in ("crictl",) if "containerd" in present else (*RUNTIME_PROGRAMS, "crictl"):
        file = next((folder / "bin" / name for folder in folders if (folder / "bin" / name).is_file()), None)
        if file and name not in present:
            yield file, f"bin/{name}"
    plugins = next((folder / "cni" for folder in folders if (folder / "cni").is_dir()), None)
    if plugins and "cni" not in present:
        yield from ((file, f"cni/{file.name}") for file in sorted(plugins.iterdir()) if file.is_file())


def _program_line(name: str, folder: Path) -> str:
    if version := _described_version(folder):
        return f"{name} {version}"
    file = folder / "bin" / name
    return f"{name} - {file.stat().st_size} {_digest(file, file.stat().st_mtime_ns)}"


@lru_cache(maxsize=64)
def _digest(file: Path, _modified: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _described_version(folder: Path) -> Version | None:
    file = folder / "image.json"
    if not file.is_file():
        return None
    try:
        with file.open("rb") as stream:
            return Version.find(json.loads(stream.read(MAX_INDEX_BYTES))["kubernetes_version"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidInput(
            FIELD, f"{file} is not JSON with a kubernetes_version.", hint="Mend or remove it."
        ) from error
