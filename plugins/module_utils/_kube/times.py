"""Kubernetes' timestamps and seconds since 1970."""

from __future__ import annotations

from datetime import UTC, datetime


def seconds_of(timestamp: str | None) -> float:
    """0 for what is no timestamp."""
    try:
        return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0
    except (ValueError, OverflowError):
        return 0


def timestamp_of(seconds: float, *, micro: bool = False) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ")
