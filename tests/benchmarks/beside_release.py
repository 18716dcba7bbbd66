"""This checkout beside an earlier commit, in one run: settled clusters and new KubeVirt VMs."""

import argparse
import subprocess
import sys
from functools import partial

from tests.benchmarks.kubevirt_create import Race
from tests.benchmarks.large_cluster import current_etcd, settled
from tests.benchmarks.playing import Player, scratch_folder
from tests.benchmarks.timing import print_table, take_turns, timed
from tests.lab import kubevirt
from tests.lab.apiserver import ApiServer
from tests.lab.crowd import Crowd
from tests.lab.playbooks import CHECKOUT

OURS = "this checkout"


def export(revision, folder):
    (collection := folder / "ansible_collections/machinist/k8s").mkdir(parents=True)
    archive = subprocess.check_output(
        ["git", "archive", revision, "galaxy.yml", "meta", "playbooks", "plugins", "roles"]
    )
    subprocess.run(["tar", "-x", "-C", collection], input=archive, check=True)
    return folder


def settled_seconds(player, crowd):
    return settled(player, crowd)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10, 5000], metavar="N")
    arguments = parser.parse_args()
    if not kubevirt.crd_file().is_file():
        parser.error(kubevirt.NO_SCHEMAS)

    def race(title, contenders, **columns):
        for contender in contenders.values():
            contender()  # Python compiles its files in the first run.
        print(f"\n{title}")
        print_table(take_turns(contenders, arguments.rounds), ours=arguments.revision, columns=columns)

    with scratch_folder() as folder:
        collections = {arguments.revision: export(arguments.revision, folder), OURS: CHECKOUT / ".collections"}
        players = {name: Player(folder, collections=path) for name, path in collections.items()}
        imports = {
            arguments.revision: "import urllib3, yaml",
            OURS: "import urllib3, yaml, kubernetes.client, kubernetes.config",
        }
        race("Imports", {name: partial(timed, [sys.executable, "-c", line]) for name, line in imports.items()})
        for size in arguments.sizes:
            with ApiServer(folder / str(size), etcd=current_etcd(folder)) as server, Crowd(server, size) as crowd:
                runs = {name: partial(settled_seconds, player, crowd) for name, player in players.items()}
                peaks = {name: player.peak(player.provision(crowd.declaration())) for name, player in players.items()}
                race(f"{size} settled workers", runs, MB={name: round(peak.megabytes) for name, peak in peaks.items()})
        with ApiServer(folder / "vms") as server:
            kubevirt.install(server)
            creation = Race(server, sys.prefix)
            runs = {name: partial(creation.measure, creation.machine_create, 100, p) for name, p in players.items()}
            results = take_turns(runs, arguments.rounds)
            for index, title in enumerate(["Creating 100 VMs", "The same again"]):
                print(f"\n{title}")
                seconds = {name: [each[index][0] for each in rounds] for name, rounds in results.items()}
                print_table(seconds, ours=arguments.revision)


if __name__ == "__main__":
    main()
