"""Writing the journal. Changes that threads make at the same time share one request."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from .._kube.journal import read_journal, write_journal
from .._model.journal import (
    ADOPTION,
    ARRIVAL,
    HOSTS,
    MACHINE,
    OWNED,
    REBOOTS,
    SETTINGS,
    Adoption,
    Entry,
    Journal,
    NotedHost,
    Reboots,
    encode_entry,
    encode_hosts,
)
from .._model.settings import Settings
from .._model.stored import dump_json, fields_of
from .._observe.session import ClusterSession


class JournalWriter:
    """Only the Lease's holder writes, so what was read once is kept up to date here."""

    def __init__(self, session: ClusterSession, journal: Journal) -> None:
        self._session = session
        self._changing, self._sending = threading.Lock(), threading.Lock()
        self._unsent: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._entries: dict[str, Entry | None] = {}
        self._hosts: dict[str, NotedHost] = {}
        self._settings: set[str] = set()
        self._damaged: set[str] = set()
        self._owned: dict[str, list[str]] = {}
        self._reboots: Reboots | None = None
        self._load(journal)

    def read_again(self) -> None:
        self._load(self._session.api.ask("the journal", partial(read_journal, cluster=self._session.cluster.name)))

    def entry(self, kind: str, name: str) -> Entry | None:
        """`kind` is MACHINE or ARRIVAL."""
        return self._entries.get(kind + name)

    def owned(self, pool: str) -> Collection[str] | None:
        return self._owned.get(pool)

    def write(
        self, entries: Mapping[str, Entry | None] | None = None, hosts: Mapping[str, NotedHost | None] | None = None
    ) -> None:
        """`entries` are by kind and name together. None ends one."""
        with self._changing:
            for key, entry in (entries or {}).items():
                if self._entries.get(key) != entry or key in self._damaged:
                    self._entries[key], self._unsent[key] = entry, encode_entry(entry) if entry else None
            if changed := {name: host for name, host in (hosts or {}).items() if self._hosts.get(name) != host}:
                self._hosts = {name: host for name, host in (self._hosts | changed).items() if host}
                self._unsent[HOSTS] = ""  # It is encoded when it is sent.
        self._send()

    def amend(self, kind: str, name: str, **fields: object) -> None:
        if entry := self.entry(kind, name):
            self.write({kind + name: dataclasses.replace(entry, **fields)})  # type: ignore[arg-type]

    def note_adoption(self, adoption: Adoption) -> None:
        with self._changing:
            self._unsent[ADOPTION] = dump_json(fields_of(adoption))
        self._send()

    def note_reboots(self, reboots: Reboots | None) -> None:
        with self._changing:
            self._set_reboots(reboots)
        self._send()

    def note_rebooted(self, name: str, now: float) -> None:
        with self._changing:
            if noted := self._reboots:
                boots = {other: boot for other, boot in noted.boots.items() if other != name}
                self._set_reboots(dataclasses.replace(noted, boots=boots, since=now))
        self._send()

    def _set_reboots(self, reboots: Reboots | None) -> None:
        self._reboots, self._unsent[REBOOTS] = reboots, dump_json(fields_of(reboots)) if reboots else None

    def note_applied(
        self, settings: Mapping[str, Settings], in_use: Iterable[str], owned: Mapping[str, Iterable[str]]
    ) -> None:
        """Settings that are neither these nor `in_use` go, once there are new ones. What a pool `owned` only grows."""
        with self._changing:
            if new := settings.keys() - self._settings:
                self._written |= settings.keys()
                unused = self._settings - {*self._written, *in_use}
                self._unsent |= {SETTINGS + key: dump_json(settings[key]) for key in new}
                self._unsent |= {SETTINGS + key: None for key in unused}
                self._settings = (self._settings | new) - unused
            for pool, keys in owned.items():
                if (every := sorted({*self._owned.get(pool, ()), *keys})) != self._owned.get(pool):
                    self._owned[pool], self._unsent[OWNED + pool] = every, dump_json(every)
        self._send()

    def _load(self, journal: Journal) -> None:
        self._entries = {MACHINE + name: entry for name, entry in journal.machines.items()}
        self._entries |= {ARRIVAL + name: entry for name, entry in journal.arrivals.items()}
        self._hosts, self._settings, self._damaged = dict(journal.hosts), set(journal.settings), set(journal.damaged)
        self._owned = {pool: list(keys) for pool, keys in journal.owned.items()}
        self._reboots = journal.reboots

    def _send(self) -> None:
        """Returns once all that was changed before the call is stored."""
        with self._sending:
            with self._changing:
                changes, self._unsent = self._unsent, {}
                if HOSTS in changes:
                    changes[HOSTS] = encode_hosts(self._hosts)
            if not changes:
                return
            try:
                name = self._session.cluster.name
                self._session.api.ask("the journal", lambda client: write_journal(client, name, changes))
            except BaseException:
                with self._changing:
                    self._unsent = changes | self._unsent
                raise
