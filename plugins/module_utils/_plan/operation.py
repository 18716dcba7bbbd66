"""An operation: one change, as frozen data that says what it is, what it acts on and when it may run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from functools import cached_property
from typing import Any

from .._model.digest import digest


class Kind(StrEnum):
    """Each has one handler in _operations/."""

    CREATE = auto()
    AWAIT_RUNNING = auto()
    POWER = auto()
    RESIZE = auto()
    EVACUATE = auto()
    DESTROY = auto()
    CLEAN_UP = auto()

    RECHECK = auto()
    MARK = auto()
    DRAIN = auto()
    AWAIT_HEALTHY = auto()
    RELEASE = auto()
    ABANDON = auto()
    LABEL = auto()
    DELETE_NODE = auto()

    VALIDATE = auto()
    PREPARE = auto()
    INIT = auto()
    JOIN = auto()
    AWAIT_JOIN = auto()
    FINISH_JOIN = auto()
    CONFIGURE = auto()
    APPLY_SETTINGS = auto()
    HOOK = auto()
    MAP_ENDPOINTS = auto()

    ANNOUNCE_VERSION = auto()
    UPGRADE_COMPONENTS = auto()
    UPGRADE_CONTAINERD = auto()
    UPGRADE_KUBELET = auto()
    REMOVE_MEMBER = auto()

    UPDATE_SYSTEM = auto()
    REBOOT = auto()
    RENEW = auto()
    RENEW_KUBELET = auto()
    APPROVE = auto()

    CHOOSE_KEY = auto()
    LOAD_KEYS = auto()
    ANNOUNCE_ENCRYPTION = auto()
    REWRITE = auto()
    END_ENCRYPTION = auto()

    BACK_UP = auto()
    COMPACT = auto()
    DEFRAGMENT = auto()
    DISARM = auto()
    SEND_SNAPSHOT = auto()
    FENCE = auto()
    SET_ASIDE = auto()
    RESTORE = auto()
    RECONCILE = auto()
    TAKE_BACK = auto()
    RESTART_ADD_ONS = auto()
    UNFENCE = auto()
    END_RESTORE = auto()

    CONFIGURE_CLUSTER = auto()
    SET_FRONT = auto()
    APPLY_ADDON = auto()
    REMOVE_ADDON = auto()
    SET_TOKEN = auto()
    REVOKE_TOKENS = auto()
    REMOVE_KUBECONFIG = auto()
    LEAVE_CLUSTER = auto()

    MOVE_NETWORK = auto()
    OPEN_NETWORK = auto()
    END_BUILTIN = auto()
    END_MOVE = auto()

    NOTE_ADOPTION = auto()
    RECORD_CLUSTER = auto()
    ADOPT = auto()
    DISOWN = auto()
    UNRECORD_CLUSTER = auto()

    BEGIN = auto()
    COUNT_TRY = auto()
    CLOSE = auto()
    NOTE_HOSTS = auto()
    NOTE_REBOOTS = auto()
    PAUSE = auto()


class Stage(IntEnum):
    """A stage begins when all of the one before has ended."""

    MEND = auto()  # Labels, nodes' ways to the API and to pods, and machines that are off.
    CLEAR = auto()  # What stands in the way: begun removals, dead members.
    SETTLE = auto()  # Joins that lack only their end, renewals, and the settings of nodes and of the cluster.
    NETWORK = auto()  # The move away from the built-in network.
    COMPONENTS = auto()
    NEW_CONTROL_PLANES = auto()
    ADD_ONS = auto()
    CONTROL_PLANES = auto()
    WORKERS = auto()
    GROW = auto()
    SHRINK = auto()
    END = auto()


class Gate(StrEnum):
    """What an operation means to a control plane, and so what must hold of the others first."""

    NONE = auto()
    DISTURB = auto()
    ADD = auto()
    LEAVE = auto()


class Lock(StrEnum):
    LEASE = auto()
    MACHINE = auto()  # There is no API, so only the machine's own lock keeps other runs away.
    LAST_OF_LEASE = auto()  # It may take the API away, so the Lease is released just before.


class Pause(StrEnum):
    BEFORE_DRAIN = auto()
    AFTER_DRAIN = auto()
    BEFORE_RELEASE = auto()
    AFTER_JOIN = auto()
    AFTER_REMOVE = auto()


@dataclass(frozen=True)
class Budget:
    """At most `size` holders at once, and no new one after more than `tolerates` have failed. None is no limit."""

    name: str
    size: int | None
    tolerates: int | None = None


# A machine that the plan itself makes has no UID yet, and the IDs of its operations must not change when it gets one.
_NAMES_UID = (Kind.MARK, Kind.DESTROY, Kind.POWER, Kind.RESIZE, Kind.EVACUATE, Kind.REBOOT)


@dataclass(frozen=True, kw_only=True)
class Operation:
    """`machine` is empty for the cluster as a whole. `arguments` are plain data, and hold no secret.

    uid: the machine's, where it is known. node_uid: its Node's, empty for no Node, None if it does not matter.
    others: further machines that it may write to. stage: with a rank inside it, such as a pool's.
    holder: who holds its `budgets`, from the first of its operations in the stage that names one until the last.

    It runs once all of `after` are done, and:
    unless_helped: only if that operation was carried out and failed, which is then no failure of the run.
    undoes: only if one of these has ended in an error.
    closes: at the end of every run that has one of these, even after a failure.

    A failure skips the later stages too, unless the operation is `contained`.
    """

    kind: Kind
    machine: str = ""
    pool: str = ""
    uid: str = ""
    node_uid: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    others: Sequence[str] = ()
    stage: tuple[Stage, int]
    holder: str = ""
    budgets: Sequence[Budget] = ()
    gate: Gate = Gate.NONE
    lock: Lock = Lock.LEASE
    after: Sequence[str] = ()
    unless_helped: str = ""
    undoes: Sequence[str] = ()
    closes: Sequence[str] = ()
    contained: bool = False

    @cached_property
    def id(self) -> str:
        """The same in the next plan, for as long as it is still to do."""
        identity = (self.arguments, self.uid if self.kind in _NAMES_UID else "")
        return f"{self.kind}/{self.machine or 'cluster'}/{digest(identity, 10)}"

    @property
    def predecessors(self) -> list[str]:
        return [*self.after, *self.undoes, *filter(None, [self.unless_helped])]

    def result(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": str(self.kind),
            "machine": self.machine,
            "uid": self.uid,
            "others": list(self.others),
            "arguments": dict(self.arguments),
        }


def machines_in(ids: Sequence[str], kind: Kind) -> set[str]:
    """Those that the operations of this kind act on."""
    return {id.split("/")[1] for id in ids if id.startswith(f"{kind}/")}
