"""What the user puts on nodes beside Kubernetes: files, kernel settings and containerd's."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import InvalidInput
from .fields import Choice, Document, Kind, ListOf, Section, Text, describe, join_path, require_mapping, setting
from .values import LocalPath, ScriptText

MAX_FILES = 200
MAX_FILE_BYTES = 1 << 20
MAX_BYTES_OF_FILES = 8 << 20

MODULE = Text(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", "a kernel module's name")
PACKAGE = Text(r"[A-Za-z0-9](?:[A-Za-z0-9+._-]{0,126}[A-Za-z0-9+])?", "a package's name, without a version")
SYSCTL = Text(r"[a-z][a-z0-9_]*(?:[./][A-Za-z0-9_@:-]+){1,15}", "a kernel setting's name, as in vm.max_map_count")

_UNIT = Text(r"[A-Za-z0-9_][A-Za-z0-9_.@:-]{0,254}", "a systemd unit's name")
_NOT_YOURS = {
    r"/var/lib/(machinist|etcd)(/.*)?|.*/(\d\d-)?(z+-)?machinist[^/]*\.conf": "Choose another path.",
    r"/(proc|sys|dev|run)/.*": "Choose one that outlives a reboot; for /proc/sys, use sysctl.",
    r"/etc/containerd/config\.toml": "Use containerd.",
    r"/etc/kubernetes/(patches/.*|manifests/(etcd|kube-apiserver|kube-controller-manager|kube-scheduler)\.yaml.*)"
    r"|/var/lib/kubelet/(config\.yaml|kubeadm-flags\.env|pki/.*)": "Use kubeadm's settings.",
    r"/etc/kubernetes/((admin|super-admin|kubelet|controller-manager|scheduler)\.conf"
    r"|pki/(etcd/.*|(ca|sa|apiserver[a-z-]*|front-proxy-[a-z]*)\.(crt|key|pub)|machinist.*))": "kubeadm makes it.",
}


class _Path(Kind):
    def parse(self, value: Any, path: str) -> str:
        text = Text().parse(value, path).strip()
        if not (text.startswith("/") and text.isprintable() and "\\" not in text and len(text) < 1024) or text.endswith(
            "/"
        ):
            raise InvalidInput(path, f"{describe(value)} is not the absolute path of a file.")
        text = "/" + posixpath.normpath(text).lstrip("/")
        for pattern, hint in _NOT_YOURS.items():
            if re.fullmatch(pattern, text):
                raise InvalidInput(path, f"{text} cannot be declared as a file.", hint=hint)
        return text

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class _Mode(Kind):
    _text = Text(r"(?:0o?)?[0-7]{3}", 'a mode, as in "0600"')

    def parse(self, value: Any, path: str) -> str:
        if not isinstance(value, str):
            raise InvalidInput(path, f"YAML read it as {describe(value)}.", hint='Put it in quotes, as in "0600".')
        return self._text.parse(value, path)[-3:]

    def schema(self) -> dict[str, Any]:
        return {**self._text.schema(), "type": "string"}


@dataclass(frozen=True, kw_only=True)
class File:
    """Once it is loaded, `data` is its content, and `stamp` stands for that in digests."""

    path: str = setting(_Path(), "Where it is on the machine. It belongs to root.")
    content: str = setting(ScriptText(), "Its text.", "")
    src: str = setting(LocalPath(), "A file on the controller, copied byte for byte.", "")
    secret: str = setting(Text(), "A name in credentials.secrets.", "")
    mode: str = setting(_Mode(), 'In quotes; "0644", or "0600" for a secret.', "")
    role: str = setting(Choice("control_plane", "worker"), "Only on machines of this role.", "")
    restart: tuple[str, ...] = setting(ListOf(_UNIT), "systemd units to restart when it changes.", ())
    stamp: str = ""
    data: bytes = field(default=b"", compare=False, repr=False)


class Files(ListOf):
    def __init__(self) -> None:
        super().__init__(Section(File))

    def parse(self, value: Any, path: str) -> tuple[File, ...]:
        files: tuple[File, ...] = super().parse(value, path)
        if len(files) > MAX_FILES:
            raise InvalidInput(path, f"has {len(files)} files; the limit is {MAX_FILES}.")
        for index, file in enumerate(files):
            given = sum(map(bool, (file.content, file.src, file.secret)))
            if given > 1 or not (given or "content" in value[index]):
                raise InvalidInput(f"{path}[{index}]", "needs one of content, src and secret.")
            earlier = [other.role for other in files[:index] if other.path == file.path]
            if earlier and (not file.role or {"", file.role} & {*earlier}):
                raise InvalidInput(f"{path}[{index}].path", f"{file.path} is given twice.", hint="Keep one.")
        return files


class SysctlValue(Kind):
    _text = Text(r"[ -~\t]{1,1000}", "a value on one line")

    def parse(self, value: Any, path: str) -> str:
        return " ".join(self._text.parse(int(value) if isinstance(value, bool) else value, path).split())

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "integer", "boolean"]}


class Toml(Kind):
    """A mapping, or the text of a config.toml."""

    def parse(self, value: Any, path: str) -> dict[str, Any]:
        if isinstance(value, str):
            import tomllib

            try:
                value = tomllib.loads(ScriptText().parse(value, path))
            except (ValueError, RecursionError) as error:
                raise InvalidInput(path, f"is not TOML: {error}.") from None
        document: dict[str, Any] = Document().parse(require_mapping(value, path), path)
        if "version" in document:
            hint = "Remove it, and name the plugins as the machines' containerd does."
            raise InvalidInput(f"{path}.version", "is the machine's own.", hint=hint)
        _require_values(document, path)
        return document

    def schema(self) -> dict[str, Any]:
        return {"type": ["object", "string"]}


def _require_values(value: Any, path: str) -> None:
    if value is None:
        raise InvalidInput(path, "has no value, which TOML cannot say.", hint="Give one, or remove the key.")
    items = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        _require_values(item, join_path(path, str(key)))
