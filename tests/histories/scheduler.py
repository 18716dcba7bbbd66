"""Threads that take turns in a seeded order, on a clock that jumps to whatever is due next.

The product's own concurrency runs on it, so a history has machines side by side and still repeats exactly.
"""

import contextlib
import heapq
import itertools
import random
import sys
from collections import deque
from queue import Empty
from types import SimpleNamespace
from unittest import mock

import greenlet

START = 1_800_000_000.0


class Killed(BaseException):
    """The controller is dead: this call and all later ones do nothing."""


class Process:
    """One module call with its threads. `skew` is how far its clock is ahead."""

    def __init__(self, skew=0):
        self.skew = skew
        self.ready, self.sleeping, self.threads = [], [], set()
        self.dead = self.frozen = self.finished = False
        self.result = self.error = None
        self.had_lease = self.lost_lease = False


class Scheduler:
    def __init__(self):
        self._tickets, self._hub = itertools.count(), greenlet.getcurrent()
        self.reset(0)

    def reset(self, seed):
        self.now, self.random, self.process = START, random.Random(seed), None

    def start(self, function, *, skew=0):
        process = self.process = Process(skew)

        def main():
            try:
                process.result = function()
            except Exception as error:
                process.error = error
            process.finished = True

        self.spawn(main)
        return self.resume(process)

    def resume(self, process):
        """Runs it until it has finished, is killed, or is frozen."""
        self.process, process.frozen = process, False
        while not (process.finished or process.dead or process.frozen):
            if not process.ready:
                due, _, waiter = heapq.heappop(process.sleeping)  # An IndexError here is a deadlock.
                if waiter:
                    self.now = max(self.now, due)
                    self.wake(waiter)
                continue
            process.ready.pop(self.random.randrange(len(process.ready))).switch()
        if not process.frozen:
            process.dead = True
            for thread in list(process.threads):
                thread.throw(Killed) if thread else None
        self.process = None
        return process

    def spawn(self, function):
        process = self.process

        def body():
            with contextlib.suppress(Killed):
                function()
            process.threads.discard(thread)

        thread = greenlet.greenlet(body, self._hub)
        process.threads.add(thread)
        process.ready.append(thread)

    def check(self):
        if self.process and self.process.dead:
            raise Killed

    def take_turns(self):
        """Another thread may run here."""
        self.check()
        process = self.process
        if process and (process.frozen or (process.ready and self.random.random() < 0.5)):
            process.ready.append(greenlet.getcurrent())
            self._hub.switch()

    def block(self, waiters, seconds=None):
        """Until one of `waiters` is woken, or for that long."""
        self.check()
        waiter = [greenlet.getcurrent()]
        waiters.append(waiter)
        if seconds is not None:
            heapq.heappush(self.process.sleeping, (self.now + seconds, next(self._tickets), waiter))
        self._hub.switch()

    def wake(self, *waiters):
        self.process.ready.extend(waiter.pop() for waiter in waiters if waiter)

    def time(self):
        return self.now + (self.process.skew if self.process else 0)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        """Longer than asked, so that a wait takes fewer looks."""
        self.block([], max(4 * seconds, 0.5))


SCHEDULER = Scheduler()


class Event:
    def __init__(self):
        self._set, self._waiters = False, []

    def is_set(self):
        return self._set

    def set(self):
        self._set = True
        SCHEDULER.wake(*self._waiters)
        self._waiters.clear()

    def wait(self, seconds=None):
        if not self._set:
            SCHEDULER.block(self._waiters, seconds)
        return self._set


class Lock:
    reentrant = False

    def __init__(self):
        self._owner, self._depth, self._waiters = None, 0, []

    def __enter__(self):
        while self._depth and not (self.reentrant and self._owner is greenlet.getcurrent()):
            SCHEDULER.block(self._waiters)
        self._owner, self._depth = greenlet.getcurrent(), self._depth + 1

    def __exit__(self, *_):
        self._depth -= 1
        SCHEDULER.wake(*self._waiters)
        self._waiters.clear()


class RLock(Lock):
    reentrant = True


class Thread:
    def __init__(self, target, args=(), **_):
        self.start = lambda: SCHEDULER.spawn(lambda: target(*args))


class SimpleQueue:
    def __init__(self):
        self._items, self._waiters = deque(), []

    def __class_getitem__(cls, _):
        return cls

    def put(self, item):
        self._items.append(item)
        SCHEDULER.wake(*self._waiters)
        self._waiters.clear()

    def empty(self):
        return not self._items

    def get(self, block=True, timeout=None):
        while block and not self._items:
            SCHEDULER.block(self._waiters, timeout)
            block = timeout is None
        if not self._items:
            raise Empty
        return self._items.popleft()

    def get_nowait(self):
        return self.get(block=False)


class Future:
    def __init__(self):
        self.ended, self._callbacks, self._value, self._error = Event(), [], None, None

    def run(self, function, arguments):
        try:
            self._value = function(*arguments)
        except Exception as error:
            self._error = error
        self.ended.set()
        for callback in self._callbacks:
            callback(self)

    def add_done_callback(self, callback):
        callback(self) if self.ended.is_set() else self._callbacks.append(callback)

    def cancelled(self):
        return False

    def exception(self):
        return self._error

    def result(self):
        self.ended.wait()
        if self._error:
            raise self._error
        return self._value


class ThreadPoolExecutor:
    def __init__(self, max_workers):
        self._free, self._queue, self._futures = max_workers, deque(), []

    def __enter__(self):
        return self

    def shutdown(self, *_, **__):
        for future in self._futures:
            future.ended.wait()

    __exit__ = shutdown

    def submit(self, function, *arguments):
        self._futures.append(future := Future())
        self._queue.append((future, function, arguments))
        if self._free:
            self._free -= 1
            SCHEDULER.spawn(self._work)
        return future

    def _work(self):
        while self._queue:
            future, function, arguments = self._queue.popleft()
            future.run(function, arguments)
        self._free += 1


@contextlib.contextmanager
def scheduled():
    """The product's clock, threads and locks become those of SCHEDULER."""
    threads = SimpleNamespace(Lock=Lock, RLock=RLock, Event=Event, Thread=Thread)
    stand_ins = {
        "time": SCHEDULER,
        "threading": threads,
        "ThreadPoolExecutor": ThreadPoolExecutor,
        "SimpleQueue": SimpleQueue,
    }
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("ansible_collections.machinist"):
                for attribute in stand_ins.keys() & vars(module).keys():
                    stack.enter_context(mock.patch.object(module, attribute, stand_ins[attribute]))
        yield SCHEDULER
