"""Options that the modules about a declaration share; the fragments of doc_fragments/cluster.py document them."""

from __future__ import annotations

from typing import Any

Options = dict[str, dict[str, Any]]

CLUSTER: Options = {"cluster": {"type": "raw", "required": True}, "credentials": {"type": "raw", "no_log": True}}
NAMES: Options = {"names": {"type": "list", "elements": "str"}}
RUN_ID: Options = {"run_id": {"type": "str"}}
CONFIRM: Options = {"confirm": {"type": "str"}}
FORGET: Options = {"forget": {"type": "list", "elements": "str", "default": []}}
