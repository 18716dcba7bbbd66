"""Which containerd goes with which Kubernetes, by containerd's own table in its RELEASES.md."""

from __future__ import annotations

from .node import Node
from .phases import Phase
from .spec import Bootstrap, PoolSpec
from .values import Version

FIRST_WITHOUT_VERSION_1 = Version(1, 38, 0)
NEWER_CONTAINERD = "Install a newer one. For a machine without any, packages.containerd: docker takes Docker's."

# The oldest of each line that is listed, by the minor of Kubernetes. Later lines are taken to work.
_LISTED = {
    32: ((1, 6, 36), (1, 7, 24), (2, 0, 1)),
    33: ((1, 6, 36), (1, 7, 24), (2, 0, 4)),
    34: ((1, 6, 39), (1, 7, 28), (2, 0, 6), (2, 1, 3)),
    35: ((1, 7, 28), (2, 1, 5)),
    36: ((2, 2, 0),),
}


def needs_newer_containerd(node: Node, kubernetes: Version) -> bool:
    return (
        bool(node.version and node.containerd and node.containerd.major == 1) and kubernetes >= FIRST_WITHOUT_VERSION_1
    )


def can_upgrade_containerd(pool: PoolSpec) -> bool:
    """Only Docker's repository is sure to have containerd 2, and a node is not drained on a hope."""
    is_ours = pool.bootstrap is Bootstrap.SSH and not {Phase.PACKAGES, Phase.RUNTIME} & {*pool.skip_phases}
    return is_ours and pool.packages.containerd == "docker"


def is_unlisted(containerd: Version, kubernetes: Version) -> bool:
    lines = _LISTED.get(min(kubernetes.minor, max(_LISTED)), ((0, 0, 0),))
    return containerd < lines[-1] and not any(containerd[:2] == line[:2] and containerd >= line for line in lines)
