"""What the benchmarks share: timing whole processes, taking turns, and the table of medians."""

import os
import platform
import statistics
import subprocess
import time


def timed(command, *, shown=False, **options):
    """Seconds that a process takes, its start included. It must succeed."""
    started = time.perf_counter()
    options |= {"stdin": subprocess.DEVNULL, "capture_output": not shown, "text": True}
    result = subprocess.run(command, check=False, **options)
    seconds = time.perf_counter() - started
    if result.returncode:
        said = "" if shown else f":\n{result.stdout}\n{result.stderr}"
        raise RuntimeError(f"{command[0]} exited with {result.returncode}{said}")
    return seconds


def take_turns(contenders, rounds):
    """Each contender's results. They alternate, so that a change in the machine's load reaches them all."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            results[name].append(run())
    return results


def print_table(seconds, *, ours, columns=None):
    """`seconds` maps each contender to its times; `columns` maps a further heading to a value for each contender."""
    columns = columns or {}
    base = statistics.median(seconds[ours])
    rows = [["", "median", "range", "ratio", *columns]]
    for name, times in seconds.items():
        median = statistics.median(times)
        spread = f"{min(times):.2f}-{max(times):.2f} s"
        extra = [str(column[name]) for column in columns.values()]
        rows.append([name, f"{median:.2f} s", spread, f"{median / base:.2f}x", *extra])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print(f"{os.cpu_count()} cores, {platform.machine()}, load average {os.getloadavg()[0]:.1f}")
