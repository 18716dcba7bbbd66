"""Which operations may make which write. It judges the world's writes against what a plan showed, never the code."""

_JOINING = ("prepare", "init", "join", "finish_join", "await_healthy")
_ON_ITS_MACHINE = {
    **dict.fromkeys(("create", "claim"), ("create",)),
    **dict.fromkeys(("delete", "reset"), ("destroy",)),
    **dict.fromkeys(("cloud_init", "trust", "extras", "runtime"), _JOINING),
    "host": (*_JOINING, "move_network"),
    **dict.fromkeys(("stand_back", "switch_network"), ("move_network",)),
    "end_network": ("end_builtin",),
    "adopt": ("adopt",),
    **dict.fromkeys(("disown", "unrecord"), ("disown",)),
    "kubeadm": (*_JOINING, "restore"),
    **{name: (name,) for name in ("fence", "set_aside", "unfence")},
    **dict.fromkeys(("take_back", "unjoin"), ("take_back",)),
    "receive_snapshot": ("send_snapshot",),
    "register": ("reconcile",),
    "network": (*_JOINING, "configure"),
    "settings": ("apply_settings", "finish_join", "await_healthy"),
    "encryption": ("load_keys",),
    "containerd": ("upgrade_containerd",),
    **dict.fromkeys(("before_upgrade", "after_upgrade", "before_remove", "after_remove"), ("hook",)),
    "power": ("power", "reboot"),
    "reboot": ("reboot",),
    "system_updates": ("update_system",),
    "approval": ("approve",),
    "renewal": ("renew",),
    "kubelet_login": ("renew_kubelet",),
    "resize": ("resize",),
    "evacuate": ("evacuate",),
    "packages": (*_JOINING, "upgrade_components", "upgrade_kubelet"),
    "endpoint": (*_JOINING, "configure", "map_endpoints", "restore", "take_back"),
    "restart_kubelet": ("join", "await_healthy", "upgrade_kubelet"),
    "pause_image": ("upgrade_kubelet",),
    "relabel": ("release", "move_network", "end_builtin", "finish_join"),
    "upgrade": ("upgrade_components",),
    "cordon": ("drain",),
    "uncordon": ("drain", "release", "abandon"),
    "mark": ("mark",),
    "unmark": ("release", "abandon"),
    "record": (
        *_JOINING,
        "label",
        "configure",
        "apply_settings",
        "map_endpoints",
        "reconcile",
        "take_back",
        "adopt",
        "move_network",
        "end_builtin",
    ),
    "delete Node": ("delete_node", "join", "await_healthy"),
}
_ON_THE_CLUSTER = {
    "upload_certificates": ("join", "await_healthy"),
    "upload_configuration": ("configure_cluster",),
    "POST secret": ("join", "await_healthy"),
    "DELETE secret": ("revoke_tokens",),
    "machinist": (
        "configure_cluster",
        "map_endpoints",
        "upgrade_components",
        "set_front",
        "choose_key",
        "end_encryption",
        "reconcile",
        "end_restore",
        *("record_cluster", "unrecord_cluster", "end_move", "join", "announce_encryption"),
    ),
    "rewrite": ("rewrite",),
    **{f"etcd_{name}": (name,) for name in ("compact", "defragment", "disarm")},
    "machinist:builtin-network": ("configure_cluster", "end_move"),
    **dict.fromkeys(("machinist-network-policies", "new-network"), ("configure_cluster", "open_network")),
    "kubeadm-config": ("announce_version", "announce_encryption", "upgrade_components", "join"),
}
_JOURNAL = ("begin", "mark", "release", "abandon", "count_try", "close", "pause", "reboot")


class Audit:
    def __init__(self, operations):
        assert len({operation["id"] for operation in operations}) == len(operations)
        self._operations = operations
        self._reconciles = any(operation["kind"] == "reconcile" for operation in operations)

    def __call__(self, what, machine, computer):
        if what == "lease":
            return bool(self._operations)
        if what in ("journal", "delete Node", "uncordon", "unmark") and self._reconciles:
            return True  # Which there are, only the restored data tells.
        if what == "journal":
            return bool(self._operations) and all(self._concerning(key.partition(".")[2], _JOURNAL) for key in machine)
        if what == "etcd":
            return any(self._concerning(name, ("remove_member", "join", "await_healthy")) for name in machine if name)
        if what in _ON_THE_CLUSTER:
            return any(operation["kind"] in _ON_THE_CLUSTER[what] for operation in self._operations)
        covering = self._concerning(machine, _ON_ITS_MACHINE[what])
        if what in ("delete", "reset", "power", "resize", "reboot"):
            return any(
                operation["uid"] == computer.uid or operation["uid"] in computer.disk.record != ""
                for operation in covering
            )
        return bool(covering)

    def _concerning(self, name, kinds):
        return [
            operation
            for operation in self._operations
            if operation["kind"] in kinds
            if name
            in (operation["machine"], *operation["others"], *map(operation["arguments"].get, ("successor", "member")))
        ]
