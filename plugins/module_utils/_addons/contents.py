"""What add-ons consist of. Each is read once in a run, so what is applied is what was planned."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.errors import InvalidInput
from .._base.folders import read_file
from .._base.progress import Progress
from .._model.addons import Addon, Download, nested
from .._model.credentials import Credentials
from .._model.digest import digest
from .._model.manifests import Manifest, Reference, parse_manifests
from .._model.merge import merge
from .._model.yaml_text import MAX_BYTES

if TYPE_CHECKING:
    from .helm import Helm

MAX_OBJECTS = 5000
MAX_FILES = 5000
_SUFFIXES = (".yaml", ".yml", ".json")
_FIRST_AND_LAST = {"Namespace": -2, "CustomResourceDefinition": -1, "APIService": 1}
_FIRST_AND_LAST |= dict.fromkeys(("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"), 1)


class Contents:
    """Nothing is parsed, downloaded or started until it is asked for."""

    def __init__(self, credentials: Credentials, progress: Progress, kubernetes: object) -> None:
        self._credentials, self._progress, self._kubernetes = credentials, progress, kubernetes
        self._files: dict[str, list[tuple[str, bytes | Download]]] = {}
        self._objects: dict[str, list[Manifest]] = {}

    @cached_property
    def helm(self) -> Helm:
        from .helm import Helm

        return Helm(self._progress)

    def close(self) -> None:
        if "helm" in vars(self):
            self.helm.close()

    def sources(self, addon: Addon) -> str:
        """A digest that is quick to make. It may differ where `stamp` does not."""
        files = [hashlib.sha256(d).hexdigest() if isinstance(d, bytes) else d.checksum for _, d in self._read(addon)]
        chart = () if addon.archive else (addon.chart, addon.version)
        return digest((files, chart, addon.namespace, self.values(addon)), 32)

    def stamp(self, addon: Addon) -> str:
        return self.sources(addon) if addon.chart else digest((self.objects(addon), addon.namespace), 32)

    def target(self, addon: Addon) -> str:
        """As `stamp`, with too little of each secret to confirm a guess."""
        if addon.chart:
            files = [hashlib.sha256(data).hexdigest() for _, data in self._read(addon) if isinstance(data, bytes)]
            return digest((files, addon.chart.rpartition("/")[2], addon.version, addon.values, self.secrets(addon)))
        return digest([digest(each, 4) if each["kind"] == "Secret" else each for each in self.objects(addon)])

    def secrets(self, addon: Addon) -> dict[str, str]:
        return {key: digest(text, 4) for key, text in self._secret_values(addon).items()}

    def values(self, addon: Addon) -> Mapping[str, Any]:
        values = addon.values
        for key, text in self._secret_values(addon).items():
            values = merge(values, nested(key, text))
        return values

    def archive(self, addon: Addon) -> Path:
        password = self._credentials.registry_passwords.get(addon.host, "") if addon.username else ""
        if addon.username and not password:
            raise InvalidInput(f"credentials.registry_passwords.{addon.host}", f"is needed for {addon.field}.")
        return self.helm.archive(addon, password)

    def objects(self, addon: Addon) -> list[Manifest]:
        """Those that we apply ourselves, in that order. Of a release, that is its CRDs."""
        if addon.name not in self._objects:
            objects = sorted(self._parsed(addon), key=lambda each: _FIRST_AND_LAST.get(each["kind"], 0))
            if not (objects or addon.is_release) or len(objects) > MAX_OBJECTS:
                raise InvalidInput(addon.field, f"has {len(objects)} objects, not 1 to {MAX_OBJECTS}.")
            seen: dict[object, Manifest] = {}
            for manifest in objects:
                reference = Reference.of(manifest, addon.namespace)
                if seen.setdefault(reference.identity, manifest) != manifest:
                    raise InvalidInput(addon.field, f"has {reference} twice, in two forms.", hint="Keep one.")
            self._objects[addon.name] = list(seen.values())
        return self._objects[addon.name]

    def _parsed(self, addon: Addon) -> Iterator[Manifest]:
        if addon.chart:
            rendering = self.helm.render if addon.rendered else self.helm.definitions
            yield from rendering(addon, self.archive(addon), self.values(addon), self._kubernetes)
            return
        for field, data in self._read(addon):
            if isinstance(data, Download):
                from .._image.download import fetch

                data = read_file(fetch(data.url, data.checksum, self._progress), field, MAX_BYTES)
            yield from parse_manifests(data, field)

    def _secret_values(self, addon: Addon) -> dict[str, str]:
        """A file or a vault ends in a newline, which a password must not have."""
        secrets = self._credentials.secrets
        for key, name in addon.secret_values.items():
            if name not in secrets:
                problem = "is not in credentials.secrets."
                raise InvalidInput(f"{addon.field}.secret_values.{key}", problem, hint="Add it there.")
        texts = {key: secrets[name] for key, name in addon.secret_values.items()}
        return {key: text if "\n" in text.rstrip() else text.rstrip("\r\n") for key, text in texts.items()}

    def _read(self, addon: Addon) -> list[tuple[str, bytes | Download]]:
        if addon.name not in self._files:
            files: list[tuple[str, bytes | Download]] = []
            for index, source in enumerate([addon.archive] if addon.archive else addon.manifests):
                field = f"{addon.field}.{'chart' if addon.chart else f'manifests[{index}]'}"
                if isinstance(source, Download):
                    files.append((field, source))
                elif Path(source).is_dir():
                    files += [(f"{field}: {file}", read_file(file, field, MAX_BYTES)) for file in _below(source, field)]
                else:
                    files.append((field, read_file(source, field, MAX_BYTES)))
            self._files[addon.name] = files
        return self._files[addon.name]


def _below(folder: str, field: str) -> list[Path]:
    files = sorted(
        file
        for file in Path(folder).rglob("*")
        if file.suffix.lower() in _SUFFIXES and not any(part[0] == "." for part in file.relative_to(folder).parts)
    )
    if any(file.stem.lower() == "kustomization" or file.name == "Chart.yaml" for file in files):
        hint = "Give what `kubectl kustomize` prints, or as chart what `helm package` makes."
        raise InvalidInput(field, f"{folder} holds a kustomization or a chart.", hint=hint)
    if not 0 < len(files) <= MAX_FILES:
        raise InvalidInput(field, f"{folder} has {len(files)} files of {', '.join(_SUFFIXES)}, not 1 to {MAX_FILES}.")
    return files
