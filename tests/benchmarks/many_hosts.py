"""Provisions many SSH hosts at once, directly and through a jump host, and counts what that costs the controller.

    python -m tests.benchmarks.many_hosts [--hosts 200] [--latency 50]

Each host is a real sshd in namespaces of its own, on which our scripts run for real and kubeadm is a stand-in; see
tests/lab/joinable.py. They share this machine's processors, so the time says nothing. It needs root.
"""

import argparse
import resource
import statistics

from tests.benchmarks.playing import Player, scratch_folder
from tests.lab.apiserver import ApiServer
from tests.lab.far_hosts import FarHosts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=200)
    parser.add_argument("--latency", type=int, default=50, help="milliseconds for a round trip")
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with (
        scratch_folder() as folder,
        ApiServer(folder / "api") as server,
        FarHosts(server, folder, arguments.hosts, round_trip_seconds=arguments.latency / 1000) as hosts,
    ):
        player, distance = Player(folder), hosts.distance
        for through_jump in (False, True):
            peak = player.peak(player.provision(hosts.declaration(through_jump=through_jump)), every=0.1)
            if len(hosts.nodes()) != arguments.hosts:
                raise RuntimeError(f"{len(hosts.nodes())} of {arguments.hosts} hosts became nodes.")
            print(f"{arguments.hosts} hosts, {arguments.latency} ms, {'jump host' if through_jump else 'direct'}")
            print(f"  at most {peak.threads} threads, {distance.most_open} connections and {peak.megabytes:.0f} MB")
            for what, counts in (("logins", distance.connections), ("round trips", distance.round_trips)):
                print(f"  {what} per host: median {statistics.median(counts.values()):g}, most {max(counts.values())}")
            print(f"  logins to the jump host: {hosts.jump.logins()}")
            hosts.start_over()


if __name__ == "__main__":
    main()
