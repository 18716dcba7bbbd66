"""What the scenes have in common."""

import json

from tests.histories.api import JOURNAL, NODES, RECORD, patch_node
from tests.histories.scheduler import SCHEDULER


def steps(shop, module="cluster_plan", **options):
    return [(step["action"], step["machine"]) for step in shop.call(module, check=True, **options)["steps"]]


def changes(shop):
    """The writes so far, but for our own bookkeeping."""
    return [
        line for line in shop.world.log if "/leases" not in line and JOURNAL not in line and line[:2] not in "-- == "
    ]


def destroyed(shop):
    return sorted(line.split()[-1] for line in changes(shop) if line.startswith(("delete ", "reset on ")))


def machines(shop):
    return sorted(name for name, vm in shop.world.vms.items() if not vm.stranger)


def hang(shop, *names, how="hung"):
    shop.wait(0)
    for name in names:
        setattr(shop.world.named(name), how, True)
    shop.wait()


def settle(shop, **counts):
    """Provision with these counts, and forget what that wrote."""
    for pool, count in counts.items():
        shop.pool(pool)["count"] = count
    shop.provision()
    shop.world.log.clear()
    shop.world.logins.clear()


def node(shop, name):
    return shop.world.objects.get(f"{NODES}/{name}")


def annotate(shop, name, **annotations):
    patch_node(
        shop.world, name, {"metadata": {"annotations": {f"machinist.k8s/{k}": v for k, v in annotations.items()}}}
    )


def record_of(shop, name):
    return json.loads(node(shop, name)["metadata"]["annotations"][RECORD])


def after_write(shop, start, event):
    """`event` happens once, right after the first write whose line begins so."""
    pending = [event]

    def hook():
        if pending and shop.world.log[-1].startswith(start):
            pending.pop()()

    shop.world.after_write = hook


def stop_after(shop, start, how="dead"):
    """The controller is "dead" or "frozen" from the first write whose line begins so."""
    after_write(shop, start, lambda: setattr(SCHEDULER.process, how, True))


def age_certificates(shop, days, *servers, kubelets=()):
    end = int(SCHEDULER.now) + days * 86400
    for computer in servers:
        computer.disk.certificates_end = computer.holds_certificates_until = end
    for computer in kubelets:
        computer.disk.kubelet_login_ends = end
