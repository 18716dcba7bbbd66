"""Rollouts on many hosts. Each is a real sshd on which our scripts run; kubeadm and the kubelet are stand-ins.

    python -m tests.benchmarks.rollout upgrade     # beside the ideal schedule of the hosts' own times
    python -m tests.benchmarks.rollout setting     # on 1,000 hosts, beside 100

The hosts share this machine's processors. It needs root.
"""

import argparse
import contextlib
import heapq
import random
import resource
import statistics
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table
from tests.lab.apiserver import ApiServer
from tests.lab.joinable import SYSTEM, VERSION, Joinable
from tests.lab.sshd import FAKES

MAX_UNAVAILABLE = 10
# A kubelet that restarts takes its time, and then reports the version that was announced.
SYSTEMCTL = """
[ "$1" != show ] || echo 0
if [ "$*" = "restart kubelet" ] && [ -e {folder}/version ]; then
  sleep {seconds}
  kubeadm-join upgrade node "$(< {folder}/version)"
fi
"""
KUBEADM = f"""
case $1 in
  join) exec kubeadm-join "$@" ;;
  version) echo v{VERSION} ;;
  init) cd "$KUBEADM_INIT_DRYRUN_DIR"; cat /etc/kubernetes/patches/* > config.yaml; echo 'A=""' > kubeadm-flags.env ;;
esac
"""


@contextlib.contextmanager
def nodes(server, player, seconds):
    """Gives hosts that have joined, each of which takes its `seconds` for an upgrade, and their declaration."""
    with tempfile.TemporaryDirectory() as folder, Joinable(server, Path(folder)) as world:
        shorts = [f"h{number:04}" for number in range(len(seconds))]
        for short, own in zip(shorts, seconds, strict=True):
            host = world.host(short)
            host.run(f"mv {FAKES}/kubeadm{{,-join}}; mkdir /var/lib/kubelet; : > /var/lib/kubelet/kubeadm-flags.env")
            host.fake("kubeadm", KUBEADM)
            host.fake("systemctl", SYSTEMCTL.format(folder=folder, seconds=own))
        declaration = world.declaration(*shorts, rollout={"max_unavailable": MAX_UNAVAILABLE})
        player.seconds(player.provision(declaration))
        yield world, declaration


def ideal(seconds):
    """Each host in turn takes the first free place."""
    places = [0.0] * MAX_UNAVAILABLE
    for own in seconds:
        heapq.heapreplace(places, places[0] + own)
    return max(places)


def upgrade(server, player, arguments):
    choose = random.Random(0)
    seconds = [round(choose.uniform(2, 20), 1) for _ in range(arguments.hosts or 200)]
    with nodes(server, player, seconds) as (world, declaration):

        def once(version):
            world.announce(version)
            (world.folder / "version").write_text(version)
            taken = player.seconds(player.provision({**declaration, "kubernetes_version": version}))
            if {world.node(short)["status"]["nodeInfo"]["kubeletVersion"] for short in world.hosts} != {f"v{version}"}:
                raise RuntimeError(f"Not all Nodes have {version}.")
            return taken

        times = [once(f"1.34.{4 + number}") for number in range(arguments.rounds)]
    print_table({"the ideal schedule": [ideal(seconds)], "provision": times}, ours="the ideal schedule")


def setting(server, player, arguments):
    values, most = iter(range(100, 1000)), arguments.hosts or 1000

    def change(measure, world, declaration):
        kubeadm = {"kubelet_configuration": {"maxPods": (value := next(values))}}
        result = measure(player.provision({**declaration, "pools": [{**declaration["pools"][0], "kubeadm": kubeadm}]}))
        if not all(str(value) in host.read("/var/lib/kubelet/config.yaml") for host in world.hosts.values()):
            raise RuntimeError("Not all hosts have the setting.")
        return result

    server.client.create(f"{SYSTEM}/configmaps", {"metadata": {"name": "kubelet-config"}, "data": {"kubelet": "a: b"}})
    times, ours, others, memory = {}, {}, {}, {}
    for size in (most // 10, most):  # One after the other, so that neither has the other's Nodes to read.
        with nodes(server, player, [0] * size) as pool:
            name = f"{size} hosts"
            runs = [change(player.work, *pool) for _ in range(arguments.rounds)]
            times[name] = [run.seconds for run in runs]
            ours[name] = f"{statistics.median(run.ours for run in runs):.1f} s"
            others[name] = f"{statistics.median(run.others for run in runs):.1f} s"
            memory[name] = f"{change(partial(player.peak, every=0.5), *pool).megabytes:.0f}"
    columns = {"our processor time": ours, "that of the hosts and the API": others, "MB": memory}
    print_table(times, ours=next(iter(times)), columns=columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=["upgrade", "setting"])
    parser.add_argument("--hosts", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with scratch_folder() as folder, ApiServer(folder / "api") as server:
        {"upgrade": upgrade, "setting": setting}[arguments.work](server, Player(folder), arguments)


if __name__ == "__main__":
    main()
