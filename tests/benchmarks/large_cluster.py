"""Runs provision on settled pools of growing size, and adds one worker to a small and to a large one.

    MACHINIST_SCHEMAS=FOLDER python -m tests.benchmarks.large_cluster [--rounds 15] [--python python3.13]

Each pool has a real API server of its own; see tests/lab/crowd.py. It needs root, for the SSH hosts.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.architectures import architecture_named
from ansible_collections.machinist.k8s.plugins.module_utils._image.debian_root import ensure_debian_root
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import host_architecture

from tests.benchmarks.peers import ansible_version, install_peers
from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns
from tests.lab import kubevirt
from tests.lab.apiserver import ApiServer
from tests.lab.crowd import Crowd

PING = "one ping"
MEMORY_ROUNDS = 3


def current_etcd(folder):
    """That of the node image. With conda-forge's 3.4, which kubeadm has not used since 1.21, no list is cached."""
    root = ensure_debian_root(architecture_named(host_architecture()), Progress(print))
    with tarfile.open(root / "parts/etcd.tar") as archive:
        program = folder / "etcd"
        program.write_bytes(archive.extractfile("usr/bin/etcd").read())
    program.chmod(0o755)
    return program


def settled(player, crowd, **options):
    """Seconds and requests."""
    requests, logins = len(crowd.requests()), crowd.logins()
    seconds = player.seconds(player.provision(crowd.declaration(), **options))
    made = crowd.requests()[requests:]
    if crowd.logins() != logins or any(verb not in ("get", "list") for verb, _ in made):
        raise RuntimeError(f"A run on {crowd.size} settled workers logged in to one, or wrote: {made}")
    return seconds, len(made)


def add_one(player, crowd):
    requests = len(crowd.requests())
    with crowd.one_more() as declaration:
        seconds = player.seconds(player.provision(declaration))
    return seconds, len(crowd.requests()) - requests


def reconciling(environment, size):
    script = Path(__file__).with_name("reconciling.py")
    return float(subprocess.check_output([environment / "bin/python", script, str(size)])), 0


def megabytes(player, crowd):
    return statistics.median(player.peak(player.provision(crowd.declaration())).megabytes for _ in range(MEMORY_ROUNDS))


def report(title, results, base, **columns):
    print(f"\n{title}")
    requests = {name: max(requests for _, requests in runs) for name, runs in results.items()}
    seconds = {name: [seconds for seconds, _ in runs] for name, runs in results.items()}
    print_table(seconds, ours=base, columns={"requests": requests, **columns})
    return {name: statistics.median(times) for name, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--sizes", type=int, nargs=4, default=[10, 500, 1000, 5000], metavar="N")
    parser.add_argument("--etcd", help="a program to use in place of the node image's 3.5")
    parser.add_argument("--python", help="runs with the newest ansible-core that this Python can install")
    arguments = parser.parse_args()
    if not kubevirt.crd_file().is_file():
        parser.error(kubevirt.NO_SCHEMAS)

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        environment = install_peers(arguments.python) if arguments.python else Path(sys.prefix)
        player, crowds = Player(folder, environment), {}
        etcd = arguments.etcd or current_etcd(folder)
        for size in arguments.sizes:
            server = stack.enter_context(ApiServer(folder / str(size), etcd=etcd))
            crowds[f"{size} workers"] = crowd = stack.enter_context(Crowd(server, size))
            settled(player, crowd)
        small, medium, large, largest = crowds
        print(f"{arguments.rounds} rounds, ansible-core {ansible_version(environment)}")

        contenders = {name: partial(settled, player, crowd) for name, crowd in crowds.items()}
        results = take_turns({**contenders, PING: lambda: (player.seconds(player.ping()), 0)}, arguments.rounds)
        memory = {name: megabytes(player, crowd) for name, crowd in crowds.items()}
        column = {PING: "", **{name: f"{value:.0f}" for name, value in memory.items()}}
        seconds = report("Nothing to do", results, small, MB=column)
        print(f"{small} take {seconds[small] / seconds[PING]:.1f} times the time of {PING}.")
        for what, values in (("time", seconds), ("memory", memory)):
            growth = (values[largest] - values[small]) / (values[medium] - values[small])
            print(f"Beyond that of {small}, {largest} take {growth:.1f} times the {what} of {medium}.")

        contenders = {name: partial(add_one, player, crowds[name]) for name in (small, large)}
        report("Adding one", take_turns(contenders, arguments.rounds), small)

        ours = partial(settled, player, crowds[largest])
        contenders = {"our playbook": ours, "the role": partial(ours, in_own_playbook=True)}
        contenders["reconciling the inventory alone"] = partial(reconciling, environment, crowds[largest].size)
        report(
            f"Nothing to do on {largest}; the role adds them to the inventory",
            take_turns(contenders, 3),
            "our playbook",
        )


if __name__ == "__main__":
    main()
