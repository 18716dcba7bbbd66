"""provision with nothing to do, with 20 add-ons and with none, on a real API server and sshd."""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.playing import Player
from tests.benchmarks.timing import print_table, take_turns
from tests.lab import binaries
from tests.lab.apiserver import ApiServer
from tests.lab.charts import package
from tests.lab.joinable import Joinable
from tests.lab.subnet import inside_namespace


def addons(folder):
    """Ten charts, and ten files of 50 objects."""
    for number in range(10):
        data = {f"key{key}": "value " * 20 for key in range(20)}
        objects = (
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{number}-{each}"}, "data": data}
            for each in range(50)
        )
        (file := folder / f"m{number}.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        yield {"name": f"manifests-{number}", "manifests": [str(file)]}
        yield {"name": f"chart-{number}", "chart": package(folder, f"chart-{number}"), "values": data}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    arguments, seconds = parser.parse_args(), {"none": [], "20 add-ons": []}
    helm = binaries.helm(binaries.HELM_VERSIONS[-1])
    binaries.path("kube-apiserver")
    # The product looks for the API at its usual port.
    with (
        tempfile.TemporaryDirectory() as name,
        inside_namespace(f"machinist-addons-{os.getpid()}"),
        ApiServer((folder := Path(name)) / "server", port=6443) as server,
        Joinable(server, folder) as world,
        world.own_cluster(network={"cni": "none"}) as bare,
    ):
        player, pings = Player(folder), []  # Made before helm is on the PATH, so that it could start none.
        os.environ["PATH"] = f"{helm.parent}:{os.environ['PATH']}"
        declarations, writes = {"none": bare, "20 add-ons": {**bare, "addons": list(addons(folder))}}, {}
        for title in ["none", "20 add-ons", "20 add-ons", "none"]:
            world.provision(declarations[title])
            before = len(server.requests_of(world.name))
            plays = {"ping": player.ping(), title: player.provision(declarations[title])}
            times = take_turns({key: partial(player.seconds, play) for key, play in plays.items()}, arguments.rounds)
            seconds[title] += times[title]
            pings += times["ping"]
            writes[title] = sum(verb not in ("get", "list") for verb, _ in server.requests_of(world.name)[before:])
        print_table({**seconds, "one ping": pings}, ours="none", columns={"writes": {**writes, "one ping": 0}})


if __name__ == "__main__":
    main()
