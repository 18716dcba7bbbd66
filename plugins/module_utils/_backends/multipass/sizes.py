"""Sizes as we ask for them, and as Multipass reports them: rounded to one decimal."""

from __future__ import annotations

from dataclasses import dataclass

from ..._model.machine import Drift, Machine
from ..._model.spec import PoolSpec
from ..._model.values import GIB, MIB, format_size
from .record import Record

DEFAULT_CPUS = 2
DEFAULT_MEMORY = 2 * GIB
DEFAULT_DISK = 20 * GIB


@dataclass(frozen=True)
class Sizes:
    cpus: int
    memory: int
    disk: int


def in_tenths(size: int) -> int:
    return round(size * 10 / GIB)


def whole_disk(size: int) -> int:
    """Without the tenths that `disk_tenths_for` adds."""
    return in_tenths(size) // 10 * GIB


def disk_tenths_for(pool: PoolSpec, record: Record) -> int:
    """Whole GiB plus 1 to 9 tenths: the only trait that a launch sets at once and that shows in every state."""
    return _rounded_up(pool.disk or DEFAULT_DISK) // GIB * 10 + 1 + int(record.uid, 16) % 9


def disk_argument(tenths: int) -> str:
    return f"{round(tenths * 1024 / 10)}M"


def memory_argument(size: int) -> str:
    return f"{size // MIB}M"


def size_drift(pool: PoolSpec, machine: Machine) -> list[Drift]:
    drift = []
    if pool.cpus and machine.cpus and pool.cpus != machine.cpus:
        drift.append(Drift("cpus", True, str(machine.cpus), str(pool.cpus)))
    if pool.memory and machine.memory:
        rounding = GIB // 20 + MIB if pool.memory >= GIB else 0
        if abs(pool.memory - machine.memory) > rounding:
            drift.append(Drift("memory", True, format_size(machine.memory), format_size(pool.memory)))
    if pool.disk and machine.disk and _rounded_up(pool.disk) != machine.disk:
        drift.append(Drift("disk", pool.disk > machine.disk, format_size(machine.disk), format_size(pool.disk)))
    return drift


def _rounded_up(size: int) -> int:
    return -(-size // GIB) * GIB
