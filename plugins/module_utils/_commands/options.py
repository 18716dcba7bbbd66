"""Options that the modules about a declaration share; the fragments of doc_fragments/cluster.py document them."""

from __future__ import annotations

from typing import Any

from .._plan.operation import Pause

Options = dict[str, dict[str, Any]]

CLUSTER: Options = {"cluster": {"type": "raw", "required": True}, "credentials": {"type": "raw", "no_log": True}}
NAMES: Options = {"names": {"type": "list", "elements": "str"}}
POOLS: Options = {"pools": {"type": "list", "elements": "str"}}
RUN_ID: Options = {"run_id": {"type": "str"}}
CONFIRM: Options = {"confirm": {"type": "str"}}
FORGET: Options = {"forget": {"type": "list", "elements": "str", "default": []}}
DEEP: Options = {"deep": {"type": "bool", "default": False}}
PAUSES: Options = {"pauses": {"type": "list", "elements": "str", "choices": list(map(str, Pause)), "default": []}}

# Without a declaration: where one machine is, and what it is made of.
OPTIONAL_CLUSTER: Options = {**CLUSTER, "cluster": {"type": "raw"}}
PLACE: Options = {
    **{name: {"type": "str"} for name in ("backend", "address")},
    **{name: {"type": "dict"} for name in ("qemu", "ssh", "kubevirt", "multipass", "metal", "settings", "timeouts")},
}
ONE_MACHINE: Options = {**OPTIONAL_CLUSTER, "name": {"type": "str"}, **PLACE}
BUILD: Options = {
    name: {"type": "raw"}
    for name in ("cpus", "memory", "disk", "disks", "image", "image_checksum", "cloud_init", "user_data")
}
