"""Kubernetes and CoreDNS programs, from conda-forge or else from their projects' own releases."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import MachinistError, Unreachable, require_library
from .._base.folders import cache_folder
from .._base.progress import Progress
from .architectures import Architecture
from .download import fetch, fetch_text
from .programs import run_program

MIRROR_VARIABLE = "MACHINIST_KUBERNETES_MIRROR"
CHANNEL_VARIABLE = "MACHINIST_CONDA_CHANNEL"
COREDNS_MIRROR_VARIABLE = "MACHINIST_COREDNS_MIRROR"
COREDNS_RELEASE = "1.12.1"
NODE_PROGRAMS = ("kubeadm", "kubelet", "kubectl")
CONTAINER_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
KUBERNETES_PACKAGES = ("kubernetes-client", "kubernetes-node", "kubernetes-server")

# rattler gets a process of its own: that gives it a deadline, and its threads can abort an interpreter that is exiting.
QUERY = """
import asyncio, json, os, sys
from rattler import Gateway
answer, cache, channel, platform, *specs = sys.argv[1:]
groups = asyncio.run(Gateway(cache_dir=cache).query([channel], [platform], specs, recursive=False))
records = sorted((record for group in groups for record in group), key=lambda r: (r.version, r.build_number))
with open(answer, "w") as file:
    json.dump({r.name.normalized: [str(r.version), str(r.url), r.sha256.hex()] for r in records}, file)
os._exit(0)
"""
EXTRACT = """
import os, sys
from rattler.package_streaming import extract
extract(*sys.argv[1:])
os._exit(0)
"""


@dataclass(frozen=True)
class Package:
    version: str
    url: str
    sha256: str


def gather_programs(version: str, architecture: Architecture, folder: Path, progress: Progress) -> str:
    """Put every program into `folder`, and return the version of CoreDNS."""
    specs = [*(f"{name} =={version}" for name in KUBERNETES_PACKAGES), "coredns"]
    packages = _newest_packages(specs, architecture, folder, progress)
    if all(name in packages for name in KUBERNETES_PACKAGES):
        for name in KUBERNETES_PACKAGES:
            _unpack(packages[name], folder, progress)
    else:
        _download_release(version, architecture, folder, progress)
    if "coredns" not in packages:
        _download_coredns(architecture, folder, progress)
        return COREDNS_RELEASE
    _unpack(packages["coredns"], folder, progress)
    return packages["coredns"].version


def _newest_packages(
    specs: list[str], architecture: Architecture, folder: Path, progress: Progress
) -> dict[str, Package]:
    require_library("rattler", "py-rattler")
    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    answer = folder / "packages.json"
    run_program(
        [sys.executable, "-c", QUERY, answer, cache_folder() / "conda", channel, architecture.conda, *specs],
        subject="the conda channel",
        what="the search",
        timeout=600,
        progress=progress,
        hint=f"{CHANNEL_VARIABLE} names a mirror of conda-forge.",
    )
    return {name: Package(*fields) for name, fields in json.loads(answer.read_text()).items()}


def _unpack(package: Package, folder: Path, progress: Progress) -> None:
    # rattler tells the format by the name.
    archive = folder / Path(package.url).name
    archive.symlink_to(fetch(package.url, f"sha256:{package.sha256}", progress))
    unpacked = folder / package.sha256
    command: list[str | Path] = [sys.executable, "-c", EXTRACT, archive, unpacked]
    run_program(command, subject=archive.name, what="the unpacking", timeout=600, progress=progress)
    for program in (unpacked / "bin").iterdir():
        program.replace(folder / program.name)


def _download_release(version: str, architecture: Architecture, folder: Path, progress: Progress) -> None:
    mirror = (os.environ.get(MIRROR_VARIABLE) or "https://dl.k8s.io").rstrip("/")
    for name in (*NODE_PROGRAMS, *CONTAINER_PROGRAMS):
        url = f"{mirror}/release/v{version}/bin/linux/{architecture.debian}/{name}"
        try:
            checksum = _published_checksum(url, progress)
        except MachinistError as error:
            failure = Unreachable if isinstance(error, Unreachable) else MachinistError
            raise failure(
                f"conda-forge has no Kubernetes {version}, and its official release was not found. {error}",
                hint=f"Check the version, or name a mirror of dl.k8s.io in {MIRROR_VARIABLE}.",
            ) from error
        shutil.copyfile(fetch(url, checksum, progress), folder / name)


def _download_coredns(architecture: Architecture, folder: Path, progress: Progress) -> None:
    mirror = os.environ.get(COREDNS_MIRROR_VARIABLE) or "https://github.com/coredns/coredns/releases/download"
    url = f"{mirror.rstrip('/')}/v{COREDNS_RELEASE}/coredns_{COREDNS_RELEASE}_linux_{architecture.debian}.tgz"
    with tarfile.open(fetch(url, _published_checksum(url, progress), progress)) as archive:
        program = archive.extractfile("coredns") if "coredns" in archive.getnames() else None
        if program is None:
            raise MachinistError(f"The CoreDNS {COREDNS_RELEASE} archive holds no program named coredns.")
        (folder / "coredns").write_bytes(program.read())


def _published_checksum(url: str, progress: Progress) -> str:
    return "sha256:" + fetch_text(f"{url}.sha256", progress).strip().partition(" ")[0]
