"""From what the user wrote to a ClusterSpec."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from ipaddress import IPv4Network
from typing import Any, Protocol

from .._base.errors import InvalidInput, each, refuse_all
from .fields import (
    MAX_ITEMS,
    MAX_NESTING,
    MAX_VALUES,
    Section,
    check_size,
    describe,
    is_empty,
    join_path,
    require_mapping,
)
from .merge import merge
from .rules import check_cluster
from .sections import Hook, NodeKubeadm, Packages, Proxy, Rollout, Scripts, Ssh
from .spec import Bootstrap, ClusterSpec, Host, Inherited, PoolSpec, Role
from .unused import check_unused
from .yaml_text import AsAnsible, read_document

FOREIGN_BACKEND = re.compile(r"[a-z_][a-z0-9_]*(\.[a-z_][a-z0-9_]*){2}")

# Sections that merge key by key: cluster, then pool, then host.
_LAYERED: Mapping[str, Section[Any]] = {
    "ssh": Section(Ssh),
    "packages": Section(Packages),
    "rollout": Section(Rollout),
    "scripts": Section(Scripts),
}
_Layers = Mapping[str, Mapping[str, Any]]
_HOST = Section(Host)


class BackendKind(Protocol):
    """What parsing needs to know of a backend's class."""

    @property
    def settings_type(self) -> type[Any]: ...
    @property
    def takes_hosts(self) -> bool: ...
    @property
    def takes_disks(self) -> bool: ...

    @property
    def service_cidr(self) -> IPv4Network | None: ...

    @property
    def default_remediation(self) -> str: ...
    def validate(self, pool: PoolSpec, cluster: ClusterSpec) -> None: ...


def as_data(declaration: Any) -> Any:
    """Text, as an AWX survey gives it, is read as YAML."""
    if not isinstance(declaration, str):
        return declaration
    declaration = read_document(declaration, "cluster", AsAnsible)
    if not (isinstance(declaration, Mapping) and "machinist_cluster" in declaration):
        return declaration
    for key in declaration:
        if str(key).startswith("machinist_") and key != "machinist_cluster":
            raise InvalidInput(key, "is not read from the text of a declaration.", hint="Set it as a variable.")
    return declaration["machinist_cluster"]


class Parser:
    """`find` takes a backend's name and the path where it was written. For `builds` see PoolSpec."""

    def __init__(
        self, backend_names: tuple[str, ...], find: Callable[[str, str], BackendKind], *, builds: bool = True
    ) -> None:
        self._backend_names = backend_names
        self._find, self._builds = find, builds

    def parse(self, declaration: Any) -> ClusterSpec:
        # Wider than the limits of one document in it, which are reported with that document's name.
        check_size(declaration, "cluster", nesting=2 * MAX_NESTING, values=5 * MAX_VALUES)
        raw = dict(require_mapping(declaration, ""))
        if "machinist_cluster" in raw:
            raise InvalidInput("cluster", "holds the key machinist_cluster.", hint="Pass that key's value.")
        raw_pools = raw.pop("pools", None)
        section = Section(ClusterSpec)
        try:
            values, layers = self._level(section, raw, "", {})
        except InvalidInput as error:
            refuse_all([error, *self._problems_of(raw_pools)])
            raise
        if "join" in raw and "join" not in values:
            values["join"] = section.settings["join"]["kind"].parse({}, "join")
        cluster = section.build({**values, "pools": (), "hooks": _with_scripts(values.get("hooks", {}))}, "")
        self._find(cluster.backend, "backend")
        if not isinstance(raw_pools, list | tuple) or len(raw_pools) > MAX_ITEMS:
            raise InvalidInput("pools", f"must be a list of pools, not {describe(raw_pools)}.")
        cluster = replace(
            cluster,
            ssh=Ssh(**layers.get("ssh", {})),
            proxy=None if cluster.proxy == Proxy() else cluster.proxy,
            backend_settings={name: given for name, given in layers.items() if name not in _LAYERED},
            pools=tuple(
                each(lambda i: self._pool(raw_pools[i], f"pools[{i}]", cluster, layers), range(len(raw_pools)))
            ),
        )
        if "network" not in values or is_empty(raw["network"].get("service_cidr")):
            cluster = self._with_service_cidr(cluster)
        defaulted = "backend" not in values and any("backend" not in _written(item) for item in raw_pools)
        for name in sorted(cluster.backend_settings.keys() - {cluster.backend}) if defaulted else ():
            hint = f"Write backend: {name}, or backend: {cluster.backend} for machines on this controller."
            raise InvalidInput("backend", f"is required beside the settings under {name}.", hint=hint)
        check_cluster(cluster)
        written = {pool.path: _written(item) for pool, item in zip(cluster.pools, raw_pools, strict=True)}
        check_unused(cluster, {"": _written(raw), **written})
        if self._builds:
            each(lambda pool: self._find(pool.backend, pool.path).validate(pool, cluster), cluster.pools)
        return cluster

    def _with_service_cidr(self, cluster: ClusterSpec) -> ClusterSpec:
        network = cluster.network
        wanted = (self._find(pool.backend, pool.path).service_cidr for pool in cluster.pools if not cluster.join)
        taken = list(filter(None, (network.pod_cidr, network.node_cidr)))
        free = (cidr for cidr in wanted if cidr and not any(map(cidr.overlaps, taken)))
        network = replace(network, service_cidr=next(free, network.service_cidr))
        return replace(cluster, network=network, names_service_cidr=False)

    def _problems_of(self, raw_pools: Any) -> Iterator[InvalidInput]:
        """As far as they show without what the pools inherit."""
        for index, raw in enumerate(raw_pools if isinstance(raw_pools, list | tuple) else ()):
            try:
                own = {key: value for key, value in require_mapping(raw, f"pools[{index}]").items() if key != "hosts"}
                self._level(Section(PoolSpec), own, f"pools[{index}]", {})
            except InvalidInput as error:
                yield error

    def _level(self, section: Section[Any], raw: Any, path: str, above: _Layers) -> tuple[dict[str, Any], _Layers]:
        """The plain values of one level, and its layered sections laid over those above."""
        raw = require_mapping(raw, path)
        foreign = [key for key in raw if FOREIGN_BACKEND.fullmatch(str(key))]
        layered = {name for name in _LAYERED if name in section.settings} | {*self._backend_names, *foreign}

        def given(name: str) -> dict[str, Any]:
            if not name:
                return section.given({key: raw[key] for key in raw if key not in layered}, path, also=layered)
            where = join_path(path, name)
            part = _LAYERED.get(name) or Section(self._find(name, where).settings_type)
            earlier, own = above.get(name, {}), {} if is_empty(raw[name]) else part.given(raw[name], where)
            if name == "scripts" and "variables" in own:
                own["variables"] = {**earlier.get("variables", {}), **own["variables"]}
            for key in own.keys() & earlier.keys() & {"authorized_keys", "extra"} if name in _LAYERED else ():
                own[key] = (*earlier[key], *own[key])
            return {**earlier, **own}

        names = sorted(layered & raw.keys())
        values, *parts = each(given, ["", *names])
        if "backend" in values:
            values["backend"] = values["backend"].strip().lower()
        return values, {**above, **dict(zip(names, parts, strict=True))}

    def _pool(self, raw: Any, path: str, cluster: ClusterSpec, above: _Layers) -> PoolSpec:
        raw = dict(require_mapping(raw, path))
        has_hosts, raw_hosts = "hosts" in raw, raw.pop("hosts", None)
        section = Section(PoolSpec)
        values, layers = self._level(section, raw, path, above)
        inherited = {name: getattr(cluster, name) for name in Section(Inherited).settings}
        hooks = _with_scripts({**cluster.hooks, **values.get("hooks", {})})
        values = {**inherited, **values, **_added(cluster, values), "hooks": hooks, "path": path}
        values |= {
            name: part.build(layers[name], f"{path}.{name}") for name, part in _LAYERED.items() if layers.get(name)
        }
        backend = self._find(values["backend"], f"{path}.backend")
        self._refuse_other_backends(raw, path, values["backend"])
        if values.get("disks") and not backend.takes_disks:
            raise InvalidInput(f"{path}.disks", f"the {values['backend']} backend cannot add disks.", hint="Remove it.")
        if "count" in raw and is_empty(raw["count"]):
            raise InvalidInput(f"{path}.count", "is empty.", hint="Give the number of machines.")
        if backend.takes_hosts:
            if values.get("hosts_from") and not has_hosts:
                raise InvalidInput(f"{path}.hosts_from", "needs Ansible's inventory.", hint="List them under hosts.")
            if not isinstance(raw_hosts, list | tuple):
                raise InvalidInput(f"{path}.hosts", "must be a list of machines.", hint="Or give hosts_from.")
            name = values["backend"]
            hosts = each(lambda i: self._host(raw_hosts[i], f"{path}.hosts[{i}]", name, layers), range(len(raw_hosts)))
            if values.get("count", len(hosts)) != len(hosts):
                raise InvalidInput(f"{path}.count", "differs from the number of hosts.", hint="Leave it out.")
            values |= {"hosts": tuple(sorted(hosts, key=lambda host: host.name)), "count": len(hosts)}
        elif raw_hosts or values.get("hosts_from"):
            field = "hosts" if raw_hosts else "hosts_from"
            raise InvalidInput(
                f"{path}.{field}", f"is not for {values['backend']}.", hint="Use count, or backend: ssh."
            )
        if names := values.get("names"):
            if backend.takes_hosts or values["bootstrap"] is not Bootstrap.NONE:
                hint = "List given hosts under hosts." if backend.takes_hosts else "Nodes are numbered: use count."
                raise InvalidInput(f"{path}.names", "is for new machines with bootstrap: none.", hint=hint)
            if values.get("count", len(names)) != len(names):
                raise InvalidInput(f"{path}.count", "differs from the number of names.", hint="Leave it out.")
            values |= {"names": tuple(sorted(names)), "count": len(names)}
        elif "names" in raw and "count" not in values and not backend.takes_hosts:
            raise InvalidInput(f"{path}.names", "is empty.", hint="For no machines, write count: 0.")
        values |= {"builds": self._builds, "takes_hosts": backend.takes_hosts, "counted": "count" in values}
        values["settings"] = self._settings(values["backend"], layers)
        values["remediation"] = values["remediation"] or backend.default_remediation
        values["kubeadm"] = _node_kubeadm(cluster.kubeadm, values.get("kubeadm", NodeKubeadm()))
        values["skip_phases"] = tuple(sorted(set(values["skip_phases"])))
        if values.get("taints"):
            values["taints"] = tuple(sorted(values["taints"]))
        return section.build(values, path)

    def _host(self, raw: Any, path: str, backend: str, above: _Layers) -> Host:
        raw = {"name": raw} if isinstance(raw, str) else raw
        values, layers = self._level(_HOST, raw, path, above)
        self._refuse_other_backends(raw, path, backend)
        if values.get("inventory_host") and "address" not in values:
            raise InvalidInput(f"{path}.inventory_host", "needs Ansible's inventory.", hint="Give address.")
        ssh = dict(layers.get("ssh", {}))
        if ssh.pop("authorized_keys", None) != above.get("ssh", {}).get("authorized_keys"):
            raise InvalidInput(f"{path}.ssh.authorized_keys", "is for a pool or the cluster.", hint="Move it there.")
        values |= {"ssh": Ssh(**ssh), "settings": self._settings(backend, layers)}
        return _HOST.build({"address": values.get("name"), **values}, path)

    def _refuse_other_backends(self, raw: Mapping[str, Any], path: str, backend: str) -> None:
        """The cluster's level may have settings of any: they find the machines of a pool that was dropped."""
        for key in _written(raw):
            if key not in (backend, *_LAYERED) and (key in self._backend_names or FOREIGN_BACKEND.fullmatch(key)):
                hint = f"Remove it, or give the pool backend: {key}."
                raise InvalidInput(f"{path}.{key}", f"has no meaning on the {backend} backend.", hint=hint)

    def _settings(self, backend: str, layers: _Layers) -> Any:
        given = {} if backend in _LAYERED else layers.get(backend, {})  # `ssh` is also the section on logging in.
        return Section(self._find(backend, "backend").settings_type).build(given, backend)


def _written(raw: Mapping[str, Any]) -> list[str]:
    """The keys that say something."""
    return [
        key
        for key, value in raw.items()
        if not is_empty(value) and value not in ({}, [])
        # Only a label or an annotation means something without a value.
        if key in ("labels", "annotations") or not isinstance(value, Mapping) or not all(map(is_empty, value.values()))
    ]


def _with_scripts(hooks: Mapping[Any, Hook]) -> dict[Any, Hook]:
    return {phase: hook for phase, hook in hooks.items() if hook.before or hook.after}


def _added(cluster: ClusterSpec, own: Mapping[str, Any]) -> dict[str, Any]:
    """What a pool adds to the cluster's, and does not replace."""
    role = own.get("role", Role.WORKER)
    files = {file.path: file for file in (*cluster.files, *own.get("files", ())) if file.role in ("", role)}
    return {
        "files": tuple(replace(files[path], role="") for path in sorted(files)),
        "containerd": merge(cluster.containerd, own.get("containerd", {}), joins_lists=False),
        "sysctl": {**cluster.sysctl, **own.get("sysctl", {})},
        "kernel_modules": tuple(sorted({*cluster.kernel_modules, *own.get("kernel_modules", ())})),
    }


def _node_kubeadm(cluster: NodeKubeadm, pool: NodeKubeadm) -> NodeKubeadm:
    return NodeKubeadm(
        join_configuration=merge(cluster.join_configuration, pool.join_configuration),
        kubelet_configuration=pool.kubelet_configuration,
        kubelet_args={**cluster.kubelet_args, **pool.kubelet_args},
        patches={**cluster.patches, **pool.patches},
        ignore_preflight_errors=tuple(sorted({*cluster.ignore_preflight_errors, *pool.ignore_preflight_errors})),
    )
