"""Writing tar files whose entries belong to root, and container images made of them."""

from __future__ import annotations

import hashlib
import io
import json
import struct
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

OCI = "application/vnd.oci.image"
SEARCH_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The kernel's vfs_cap_data, revision 2: CAP_NET_BIND_SERVICE (bit 10) is permitted and effective.
BIND_CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0).decode("ascii")


@dataclass(frozen=True)
class File:
    content: str | Path
    mode: int = 0o644
    binds_low_ports: bool = False


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


Tree = Mapping[str, File | Link | Folder]


def write_tree(path: Path, tree: Tree) -> Path:
    """Equal trees give equal bytes. Folders that are not named are left to whoever unpacks it."""
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, entry in sorted(tree.items()):
            header = tarfile.TarInfo(str(PurePosixPath(name.lstrip("/"))))
            if isinstance(entry, Link):
                header.type, header.linkname, header.mode = tarfile.SYMTYPE, entry.target, 0o777
                archive.addfile(header)
            elif isinstance(entry, Folder):
                header.type, header.mode = tarfile.DIRTYPE, entry.mode
                archive.addfile(header)
            else:
                _add_file(archive, header, entry)
    return path


def _add_file(archive: tarfile.TarFile, header: tarfile.TarInfo, file: File) -> None:
    header.mode = file.mode
    if file.binds_low_ports:
        header.pax_headers = {"SCHILY.xattr.security.capability": BIND_CAPABILITY}
    with file.content.open("rb") if isinstance(file.content, Path) else io.BytesIO(file.content.encode()) as content:
        header.size = content.seek(0, io.SEEK_END)
        content.seek(0)
        archive.addfile(header, content)


def write_container_image(
    path: Path, names: Sequence[str], layers: Sequence[Path], config: Mapping[str, Any], architecture: str
) -> None:
    """An OCI archive. Its layers are not compressed, which spares an emulated processor most of the import."""
    tree = {"oci-layout": File('{"imageLayoutVersion": "1.0.0"}')}

    def blob(kind: str, content: Path | Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(content, Path):
            with content.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            file, size = File(content), content.stat().st_size
        else:
            text = json.dumps(content)
            file, size, digest = File(text), len(text), hashlib.sha256(text.encode()).hexdigest()
        tree[f"blobs/sha256/{digest}"] = file
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": size}

    layer_blobs = [blob("layer.v1.tar", layer) for layer in layers]
    platform = {"architecture": architecture, "os": "linux"}
    root = {"type": "layers", "diff_ids": [layer["digest"] for layer in layer_blobs]}
    config_blob = blob("config.v1+json", {**platform, "config": {"Env": [SEARCH_PATH], **config}, "rootfs": root})
    manifest = blob(
        "manifest.v1+json",
        {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "config": config_blob, "layers": layer_blobs},
    )
    manifests = [{**manifest, "platform": platform, "annotations": {"io.containerd.image.name": n}} for n in names]
    tree["index.json"] = File(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    write_tree(path, tree)
