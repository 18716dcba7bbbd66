"""What a running node must apply to have the declared settings, and what that restarts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields

from .declaration import Declaration
from .digest import digest
from .node import NodeRecord
from .parts import FILE, RUNNING, Part, parts_of, readers_of
from .phases import HOOKABLE, Phase, Reason
from .spec import Bootstrap, PoolSpec
from .world import ClusterFacts, World

SETTINGS = (Phase.TRUST, Phase.EXTRAS, Phase.RUNTIME, Phase.KUBEADM)
# Beside the phases among a record's conditions: an update that has begun, and the hooks that have run.
BEGUN, HOOKS = "update", "hooks"
_UNKNOWN = "?"
_WRITTEN_BY = {
    "/etc/kubernetes/": Phase.KUBEADM,
    "/var/lib/kubelet/": Phase.KUBEADM,
    "/etc/containerd/": Phase.RUNTIME,
    "/etc/sysctl.d/": Phase.EXTRAS,
    "/etc/modules-load.d/": Phase.EXTRAS,
}


@dataclass(frozen=True, kw_only=True)
class Update:
    """phases: those that run again. hooks: the phases whose hooks run again without them.

    renders: the parts whose files are made anew; each restarts if they then differ. reloads: those that restart
    because a file of the user's changes. units: the user's own that do.
    """

    phases: Sequence[str] = ()
    hooks: Sequence[str] = ()
    renders: Sequence[str] = ()
    reloads: Sequence[str] = ()
    units: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.phases or self.hooks)

    def __or__(self, other: Update) -> Update:
        return Update(**{key: sorted({*map(str, (*mine, *getattr(other, key)))}) for key, mine in vars(self).items()})

    @property
    def restarts(self) -> list[str]:
        return [*(str(part) for part in RUNNING if part in (*self.renders, *self.reloads)), *self.units]

    def encode(self) -> str:
        return " ".join(f"{key}={value}" for key, values in vars(self).items() for value in values)

    @classmethod
    def begun_on(cls, record: NodeRecord) -> Update:
        """A kubelet can write it, so it names nothing to run: only our own phases and parts."""
        said = record.condition(BEGUN).digest.split()
        known = {"phases": SETTINGS, "renders": tuple(Part), "reloads": RUNNING}
        return cls(**{f.name: [str(v) for v in known.get(f.name, ()) if f"{f.name}={v}" in said] for f in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class Due:
    """changed: the parts whose settings differ, by phase. sure: `update` restarts no less than it says."""

    update: Update = field(default_factory=Update)
    changed: Mapping[Phase, Collection[str]] = field(default_factory=dict)
    sure: bool = True
    begun: bool = False

    def concerns(self, part: Part) -> bool:
        return any(part in parts for parts in self.changed.values())

    def needs_new_machine(self, pool: PoolSpec) -> bool:
        by_choice = pool.rollout.strategy == "replace" and (Phase.KUBEADM in self.changed or self.concerns(Part.SYSTEM))
        return by_choice or self.concerns(Part.MACHINE)


NOTHING_DUE = Due()


def due_on(declared: Declaration, world: World, name: str, record: NodeRecord, pool: PoolSpec) -> Due:
    if not pool.logs_in:
        return NOTHING_DUE
    stale, rerun = stale_settings(declared, record, pool), _rerun(declared, world.facts, record, pool)
    by_hand, renames = world.changed_files.get(name, ()), pool.is_control_plane and _renames(declared, world.facts)
    if not (stale or rerun or by_hand or renames or BEGUN in record.conditions):
        return NOTHING_DUE
    update = Update(phases=stale, hooks=rerun) | Update.begun_on(record)
    changed, sure = {}, BEGUN not in record.conditions
    for phase in stale:
        new = parts_of(declared.cluster, pool, phase)
        old = world.journal.settings.get(parts_key(phase, record.condition(phase).digest))
        if old is None and phase is Phase.KUBEADM:
            # The machine itself refuses what only a new one can have.
            sure, update = False, update | everything(declared, pool)
            old = {part: new[part] for part in (Part.MACHINE, Part.ISSUER) if part in new}
        changed[phase] = parts = {part for part in {*(old or {}), *new} if (old or {}).get(part) != new.get(part)}
        update |= Update(renders=[part for part in _RENDERED if part in parts])
        for key in (key for key in parts if key.startswith(FILE)):
            units = new.get(key, (old or {}).get(key, "")).split()[1:]
            update |= Update(reloads=readers_of(declared.cluster, pool, key.removeprefix(FILE)), units=units)
    for path in by_hand:
        update |= _putting_back(declared, pool, path)
    if renames:
        update |= Update(phases=[Phase.KUBEADM], renders=[Part.API_NAMES])
    if {Phase.TRUST, Phase.RUNTIME} & {*update.phases}:
        update |= Update(renders=[Part.CONTAINERD])
    applicable = [phase for phase in update.phases if phase in settings_of(pool)]
    return Due(
        update=Update(**{**vars(update), "phases": applicable}),
        changed=changed,
        sure=sure,
        begun=BEGUN in record.conditions,
    )


_RENDERED = (*RUNNING, Part.API_NAMES, Part.ETCD_NAMES, Part.CONTAINERS)


def settings_of(pool: PoolSpec) -> list[Phase]:
    """The phases that can give a running node of this pool other settings."""
    theirs = (Phase.RUNTIME, Phase.KUBEADM) if pool.bootstrap is Bootstrap.SCRIPTS else ()
    return [phase for phase in SETTINGS if pool.logs_in and phase not in (*theirs, *pool.skip_phases)]


def stale_settings(declared: Declaration, record: NodeRecord, pool: PoolSpec) -> list[Phase]:
    def is_done(phase: Phase) -> bool:
        if phase is Phase.EXTRAS and phase not in record.conditions:
            return not pool.has_extras
        return record.condition(phase).is_done(declared.digest_of(phase, pool))

    return [phase for phase in settings_of(pool) if not is_done(phase)]


def everything(declared: Declaration, pool: PoolSpec) -> Update:
    """For a node of which nobody knows what kubeadm's settings were."""
    servers = (*RUNNING[2:-1], Part.API_NAMES, Part.ETCD_NAMES, *[Part.KUBE_VIP] * bool(declared.cluster.kube_vip))
    return Update() | Update(phases=[Phase.KUBEADM], renders=[Part.KUBELET, *servers * pool.is_control_plane])


def parts_key(phase: Phase, applied: str) -> str:
    """Under which the journal has the parts of a phase with this digest."""
    return f"parts.{phase}.{applied}"


def _renames(declared: Declaration, facts: ClusterFacts) -> bool:
    return bool(
        facts.stable_name and facts.record and facts.record.get("api_endpoint", "") != declared.cluster.api_endpoint
    )


def _putting_back(declared: Declaration, pool: PoolSpec, path: str) -> Update:
    for file in pool.files:
        if file.path == path:
            return Update(phases=[Phase.EXTRAS], reloads=readers_of(declared.cluster, pool, path), units=file.restart)
    phase = next((phase for folder, phase in _WRITTEN_BY.items() if path.startswith(folder)), Phase.TRUST)
    parts = [part for part in RUNNING if path == f"/etc/kubernetes/manifests/{part}.yaml"]
    return Update(phases=[phase], renders=parts + [Part.KUBELET] * path.startswith("/var/lib/kubelet/"))


def hooks_of(declared: Declaration, facts: ClusterFacts, pool: PoolSpec) -> dict[str, str]:
    """A digest of each hook that a machine runs on its way to being a node."""
    if not pool.hooks:
        return {}
    phases = [
        p for p in declared.phases(pool, facts) if p in HOOKABLE and p in pool.hooks and p not in pool.skip_phases
    ]
    return {str(phase): digest((pool.hooks[phase].before, pool.hooks[phase].after), 8) for phase in phases}


def hooks_run(record: NodeRecord) -> dict[str, str]:
    """With the key "?" for a node that joined before they were recorded."""
    said = record.condition(HOOKS)
    pairs = said.digest.split() if said.reason is Reason.DONE else [_UNKNOWN]
    return dict(pair.partition("=")[::2] for pair in pairs)


def encode_hooks(hooks: Mapping[str, str]) -> str:
    return " ".join(f"{phase}={stamp}" for phase, stamp in sorted(hooks.items()))


def older_hooks(declared: Declaration, facts: ClusterFacts, record: NodeRecord, pool: PoolSpec) -> list[str]:
    """The phases whose hooks the node is known not to have run as they are now."""
    run = hooks_run(record)
    wanted = hooks_of(declared, facts, pool)
    return [phase for phase, stamp in wanted.items() if run.get(phase, stamp if _UNKNOWN in run else "") != stamp]


def _rerun(declared: Declaration, facts: ClusterFacts, record: NodeRecord, pool: PoolSpec) -> list[str]:
    wanted = hooks_of(declared, facts, pool)
    return [p for p, stamp in wanted.items() if pool.hooks[Phase(p)].rerun and hooks_run(record).get(p) != stamp]
