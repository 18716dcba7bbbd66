"""Our entries in a kubeconfig file, which may hold others' too. Ours are those of the context with our extension."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .._base.errors import InvalidInput, MachinistError
from .._base.folders import locked, write_private
from .._base.progress import Progress
from .._model.stored import require_known_format
from .._model.yaml_text import AsKubectl, read_document

Kubeconfig = dict[str, Any]
EXTENSION = "machinist.k8s"
FORMAT = 2
LOCK_SECONDS = 30
_LISTS = ("clusters", "users", "contexts")


@dataclass(frozen=True, repr=False)
class Access:
    """The sections `cluster` and `user`. `source` has the machine and uid that they came from, and when they end."""

    cluster: Mapping[str, Any]
    user: Mapping[str, Any]
    source: Mapping[str, Any]

    @classmethod
    def of(cls, document: Kubeconfig, **source: Any) -> Access:
        return cls(document["clusters"][0]["cluster"], document["users"][0]["user"], source)

    def alone(self, name: str) -> Kubeconfig:
        return Entries({}, name, "").with_ours(self)


class Entries:
    """Of the cluster `name` in one kubeconfig. `where` names that in errors."""

    def __init__(self, document: Kubeconfig, name: str, where: str) -> None:
        self._document, self._name, self._where = document, name, where
        self._lists = {key: list(document.get(key) or ()) for key in _LISTS}
        self._context = next(filter(self._is_ours, self._lists["contexts"]), None)

    @classmethod
    def parse(cls, content: bytes, name: str, where: str) -> Entries:
        with contextlib.suppress(InvalidInput, ValueError, TypeError, AttributeError, LookupError):
            document = read_document(content, "kubeconfig", AsKubectl) or {"kind": "Config"}
            if document.get("kind") == "Config" or ("kind" not in document and "contexts" in document):
                entries = cls(document, name, where)
                if all(isinstance(entry["name"], str) for listed in entries._lists.values() for entry in listed):
                    entries.ours()
                    return entries
        raise InvalidInput("kubeconfig", f"{where} exists and is no kubeconfig.", hint="Move it away, or name another.")

    @classmethod
    def read(cls, path: Path, name: str) -> Entries:
        try:
            return cls.parse(path.read_bytes(), name, str(path))
        except FileNotFoundError:
            return cls({}, name, str(path))
        except OSError as error:
            raise InvalidInput("kubeconfig", f"{path} cannot be read: {error.strerror}.") from error

    def ours(self) -> Access | None:
        if self._context is None:
            return None
        context = self._context["context"]
        cluster, user = ((self._named(kind, context.get(kind)) or {}).get(kind) or {} for kind in ("cluster", "user"))
        source = _extension(context) or _extension(self._document)
        require_known_format(source.get("format", FORMAT), FORMAT, self._where)
        return Access(dict(cluster), dict(user), source)

    def ours_for(self, ca: str) -> Access | None:
        """Refuses the entries of another cluster with this name, which may be the only way in to it."""
        access = self.ours()
        if access and access.cluster and access.cluster.get("certificate-authority-data") != ca:
            problem = f"{self._where} is for another cluster (its CA differs) of the name {self._name}."
            raise InvalidInput("kubeconfig", problem, hint="Delete that context, move the file away, or name another.")
        return access

    def with_ours(self, access: Access) -> Kubeconfig:
        """What the user added to our context stays. It becomes the current one only where there is none."""
        old = self._context or {"name": self._free("context", f"kubernetes-admin@{self._name}"), "context": {}}
        names = {
            "cluster": old["context"].get("cluster") or self._free("cluster", self._name),
            "user": old["context"].get("user") or self._free("user", f"kubernetes-admin@{self._name}"),
        }
        source = {**access.source, "format": FORMAT, "cluster": self._name}
        extensions = [*_other_extensions(old["context"]), {"name": EXTENSION, "extension": source}]
        new = {
            "clusters": {"name": names["cluster"], "cluster": dict(access.cluster)},
            "users": {"name": names["user"], "user": dict(access.user)},
            "contexts": {"name": old["name"], "context": {**old["context"], **names, "extensions": extensions}},
        }
        lists = {key: [*(e for e in self._lists[key] if e["name"] != new[key]["name"]), new[key]] for key in _LISTS}
        return self._with(lists, self._document.get("current-context") or old["name"])

    def without_ours(self) -> Kubeconfig:
        """Empty if nothing else is left. A cluster or user that another context names stays."""
        ours = self._context["context"] if self._context else {}
        contexts = [entry for entry in self._lists["contexts"] if entry is not self._context]
        lists = {"contexts": contexts}
        for kind in ("cluster", "user"):
            unused = {ours.get(kind)} - {(entry.get("context") or {}).get(kind) for entry in contexts}
            lists[f"{kind}s"] = [entry for entry in self._lists[f"{kind}s"] if entry["name"] not in unused]
        current = self._document.get("current-context") or ""
        gone = self._context and current == self._context["name"]
        return self._with(lists, "" if gone else current) if any(lists.values()) else {}

    def other_context(self) -> str:
        """The name of ours, if it is not the current one."""
        current = self._document.get("current-context")
        return str(self._context["name"]) if self._context and current != self._context["name"] else ""

    def _is_ours(self, entry: Mapping[str, Any]) -> bool:
        if source := _extension(entry.get("context") or {}):
            return bool(source.get("cluster") == self._name)
        # Format 1 has the extension on the whole file, and kubeadm's names.
        return bool(_extension(self._document)) and entry["name"] == f"kubernetes-admin@{self._name}"

    def _named(self, kind: str, name: object) -> Mapping[str, Any] | None:
        return next((entry for entry in self._lists[f"{kind}s"] if entry["name"] == name), None)

    def _free(self, kind: str, wanted: str) -> str:
        names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
        return next(name for name in names if self._named(kind, name) is None)

    def _with(self, lists: Mapping[str, Any], current: str) -> Kubeconfig:
        document = {"apiVersion": "v1", "kind": "Config", **self._document, **lists, "current-context": current}
        if self._context and not _extension(self._context["context"]):
            document["extensions"] = _other_extensions(self._document)
        return {key: value for key, value in document.items() if key != "extensions" or value}


def credential_file(path: Path, name: str) -> Path:
    """It ends as the kubeconfig does, so that a pattern which keeps the one out of git keeps both."""
    return path.with_name(f".{name}-key.{path.name}")


def write_ours(path: Path, name: str, access: Access, credential: str = "") -> Entries:
    """`credential` is for the file beside it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _alone_with(path):
            document = Entries.read(path, name).with_ours(access)
            if credential:
                write_private(credential_file(path, name), credential)
            write_private(path.resolve(), yaml.safe_dump(document))
            if "exec" not in access.user:
                credential_file(path, name).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput("kubeconfig", f"{path} cannot be written: {error.strerror}.") from error
    return Entries(document, name, str(path))


def remove_ours(path: Path, name: str, ca: str, uids: Mapping[str, str]) -> bool:
    """Only entries that are known to be this cluster's: by its CA, or by naming one of the machines that go."""
    with contextlib.suppress(MachinistError, FileNotFoundError), _alone_with(path):
        entries = Entries.read(path, name)
        access = entries.ours() or Access({}, {}, {})
        same_ca = ca and access.cluster.get("certificate-authority-data") == ca
        if same_ca or (access.source.get("uid") and uids.get(access.source.get("machine", "")) == access.source["uid"]):
            rest = entries.without_ours()
            write_private(path.resolve(), yaml.safe_dump(rest)) if rest else path.resolve().unlink()
            credential_file(path, name).unlink(missing_ok=True)
            return True
    return False


@contextlib.contextmanager
def _alone_with(path: Path) -> Iterator[None]:
    """Runs on two clusters may share the file."""
    with locked(path.resolve().parent, timeout=LOCK_SECONDS, progress=Progress()):
        yield


def _extension(section: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((e["extension"] for e in section.get("extensions") or () if e.get("name") == EXTENSION), {})


def _other_extensions(section: Mapping[str, Any]) -> list[Any]:
    return [entry for entry in section.get("extensions") or () if entry.get("name") != EXTENSION]
