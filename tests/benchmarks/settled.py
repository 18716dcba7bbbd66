"""provision with nothing to do, and status, on a real API server and sshd: with nothing more declared, and with all."""

import argparse
import json
import os
from functools import partial

from tests.benchmarks.playing import Player, scratch_folder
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
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    helm = binaries.helm(binaries.HELM_VERSIONS[-1])
    binaries.path("kube-apiserver")
    # The product looks for the API at its usual port.
    with (
        scratch_folder() as folder,
        inside_namespace(f"machinist-addons-{os.getpid()}"),
        ApiServer(folder / "server", port=6443) as server,
        Joinable(server, folder) as world,
        world.own_cluster(network={"cni": "none"}) as bare,
    ):
        player, host = Player(folder), world.host("cp")  # Made before helm is on the PATH, so it could start none.
        os.environ["PATH"] = f"{helm.parent}:{os.environ['PATH']}"
        seconds, logins, writes = {"one ping": []}, {"one ping": 0}, {"one ping": 0}

        def measure(title, play):
            before = host.logins(), len(server.requests_of(world.name))
            turns = {"one ping": player.ping(), title: play}
            for key, times in take_turns(
                {k: partial(player.seconds, p) for k, p in turns.items()}, arguments.rounds
            ).items():
                seconds.setdefault(key, []).extend(times)
            logins[title] = (host.logins() - before[0]) / arguments.rounds
            writes[title] = sum(verb not in ("get", "list") for verb, _ in server.requests_of(world.name)[before[1] :])

        with_addons = {**bare, "addons": list(addons(folder))}
        for title in ["provision", "with 20 add-ons", "with 20 add-ons", "provision"]:
            declaration = bare if title == "provision" else with_addons
            world.provision(declaration)
            measure(title, player.provision(declaration))
        files = [{"path": f"/etc/app/{number}.conf", "content": "setting\n" * 1000} for number in range(20)]
        everything = {**with_addons, "files": files, "backup": {"to": str(folder / "backups"), "plain": True}}
        host.fake("systemctl", "echo 0")
        world.provision(everything)
        measure("with files and backup too", play := player.provision(everything))
        measure("status of that", ["machinist.k8s.status", *play[1:]])
        for base in ("provision", "one ping"):
            print_table(seconds, ours=base, columns={"logins": logins, "writes": writes})


if __name__ == "__main__":
    main()
