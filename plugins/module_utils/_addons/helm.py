"""The helm program, with folders of its own. Neither it nor they outlive the controller's process."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.errors import InvalidInput, MachinistError, TimedOut
from .._base.folders import MEMORY_FOLDER, write_private
from .._base.progress import Progress
from .._model.addons import ADDON_LABEL, OCI, Addon
from .._model.manifests import Manifest, objects_in
from .._model.values import Version

OLDEST = Version(3, 13, 0)
CALL_SECONDS = 600
REVISIONS_KEPT = 10
# Its input ends when we do, however that happens. helm runs in its process group.
_JANITOR = 'read -r _; rm -rf "$@"; kill -s KILL 0'


class HelmFailed(MachinistError):
    pass


class Helm:
    """`values` reach it on standard input. `kubeconfig` is a document."""

    def __init__(self, progress: Progress) -> None:
        if not (program := shutil.which("helm")):
            raise MachinistError("A chart needs the program helm on the controller.", hint="Install Helm 4 or 3.")
        self._program, self._progress = program, progress
        self._work = Path(tempfile.mkdtemp(prefix="machinist-helm-"))
        self._private = Path(tempfile.mkdtemp(prefix="machinist-helm-", dir=MEMORY_FOLDER))
        janitor: list[str | Path] = ["sh", "-c", _JANITOR, "-", self._private, self._work]
        self._janitor = subprocess.Popen(janitor, stdin=subprocess.PIPE, process_group=0)
        self._archives: dict[tuple[str, str, str], Path] = {}
        self._version: Version | None = None

    def close(self) -> None:
        self._janitor.communicate()

    def archive(self, addon: Addon, password: str) -> Path:
        if self._version is None:
            said = self._run(addon.name, "version", "--template={{.Version}}")
            if (version := Version.find(said)) is None or version < OLDEST:
                raise MachinistError(f"helm is of version {said[:40]}.", hint=f"Install {OLDEST} or later.")
            self._version = version
        if addon.archive:
            return Path(addon.archive)
        key = (addon.repository, addon.chart, addon.version)
        if key not in self._archives:
            self._progress.say(addon.name, f"fetching the chart {addon.chart} {addon.version}")
            folder = Path(tempfile.mkdtemp(dir=self._work))
            self._run(addon.name, "pull", self._source(addon, password), f"--version={addon.version}", f"-d={folder}")
            self._archives[key] = next(folder.iterdir())
        return self._archives[key]

    def render(self, addon: Addon, archive: Path, values: Mapping[str, Any], kubernetes: object) -> list[Manifest]:
        """Without a cluster."""
        options = [f"--namespace={addon.namespace}", f"--kube-version={kubernetes}", "--include-crds", "--values=-"]
        return objects_in(self._run(addon.name, "template", addon.name, archive, *options, values=values), addon.field)

    def definitions(self, addon: Addon, archive: Path, values: Mapping[str, Any], kubernetes: object) -> list[Manifest]:
        """What is in crds/, also of the subcharts that these values enable. Helm itself would never upgrade those."""
        bare = self._work / "definitions.tgz"
        try:
            with tarfile.open(archive) as whole, tarfile.open(bare, "w:gz", compresslevel=1) as part:
                for member in whole:
                    if member.isfile() and "templates" not in member.name.split("/")[1:]:
                        part.addfile(member, whole.extractfile(member))
        except (tarfile.TarError, OSError, EOFError):
            raise InvalidInput(f"{addon.field}.chart", "is no chart's archive.", hint="Run helm package.") from None
        objects = self.render(addon, bare, values, kubernetes)
        return [each for each in objects if each["kind"] == "CustomResourceDefinition"]

    def try_out(self, addon: Addon, archive: Path, values: Mapping[str, Any], kubeconfig: Any) -> list[Manifest]:
        """The objects that `upgrade` would leave. It changes nothing."""
        options = [*self._upgrading(addon, archive), "--dry-run=server", "--output=json"]
        release = json.loads(self._run(addon.name, *options, values=values, kubeconfig=kubeconfig))
        return objects_in(release.get("manifest", ""), addon.field)

    def upgrade(self, addon: Addon, archive: Path, values: Mapping[str, Any], kubeconfig: Any, seconds: int) -> None:
        options = [*self._upgrading(addon, archive), f"--timeout={seconds}s", *["--wait"] * addon.waits]
        self._run(addon.name, *options, values=values, kubeconfig=kubeconfig, seconds=3 * seconds)

    def objects(self, name: str, namespace: str, revision: int, kubeconfig: Any) -> list[Manifest]:
        options = [f"--namespace={namespace}", f"--revision={revision}"]
        return objects_in(self._run(name, "get", "manifest", name, *options, kubeconfig=kubeconfig), f"addons[{name}]")

    def uninstall(self, name: str, namespace: str, kubeconfig: Any, seconds: int) -> None:
        options = [f"--namespace={namespace}", f"--timeout={seconds}s", "--ignore-not-found"]
        self._run(name, "uninstall", name, *options, kubeconfig=kubeconfig, seconds=3 * seconds)

    def _upgrading(self, addon: Addon, archive: Path) -> Sequence[str | Path]:
        options = [f"--namespace={addon.namespace}", "--values=-", "--reset-values", "--skip-crds"]
        options += [f"--history-max={REVISIONS_KEPT}", f"--labels={ADDON_LABEL}={addon.name}"]
        # So that controllers with Helm 3 and 4 can take turns.
        options += ["--server-side=false"] * (self._version is not None and self._version.major > 3)
        return ["upgrade", "--install", addon.name, archive, *options]

    def _source(self, addon: Addon, password: str) -> str:
        """A login goes into helm's own files, and so not into the process list."""
        if (addon.repository or addon.chart).startswith(OCI):
            login = {addon.host: {"auth": base64.b64encode(f"{addon.username}:{password}".encode()).decode()}}
            write_private(self._private / "registries.json", json.dumps({"auths": login if addon.username else {}}))
            return f"{addon.repository}/{addon.chart}".lstrip("/")
        entry = {"name": "declared", "url": addon.repository, "username": addon.username, "password": password}
        write_private(self._private / "repositories.yaml", json.dumps({"repositories": [entry]}))
        self._run(addon.name, "repo", "update", *["--fail-on-repo-update-fail"] * ((self._version or OLDEST).major < 4))
        return f"declared/{addon.chart}"

    def _run(
        self, subject: str, *words: str | Path, values: Any = None, kubeconfig: Any = None, seconds: int = 0
    ) -> str:
        write_private(self._private / "kubeconfig", json.dumps(kubeconfig or {}))
        own = {f"HELM_{kind}_HOME": self._work for kind in ("CACHE", "DATA")} | {
            "HELM_CONFIG_HOME": self._private,
            "HELM_REGISTRY_CONFIG": self._private / "registries.json",
            "KUBECONFIG": self._private / "kubeconfig",
            "KUBECACHEDIR": self._work,
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "MACHINIST_"))}
        deadline = CALL_SECONDS + seconds
        with (
            contextlib.suppress(subprocess.TimeoutExpired),
            self._progress.reminding(subject, f"helm {words[0]} is still running"),
        ):
            done = subprocess.run(
                [self._program, *words],
                input=json.dumps(values or {}),
                env={**inherited, **{name: str(path) for name, path in own.items()}},
                cwd=self._work,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=deadline,
                process_group=self._janitor.pid,
                check=False,
            )
            if done.returncode:
                lines = self._progress.mask(done.stdout * (words[0] == "repo") + done.stderr).strip().splitlines()
                raise HelmFailed(f"helm {words[0]} fails for {subject}: " + " ".join(lines[-10:])[-2000:])
            return done.stdout
        raise TimedOut(f"Waited {deadline} s for helm {words[0]} of {subject}.")
