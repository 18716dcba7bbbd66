"""User data that means the same after Multipass has parsed it and written it out again."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Mapping
from typing import Any

from ..._base.errors import InvalidInput
from ..._model.yaml_text import Plain, read_document
from .record import GUEST_FILE, Record

_QUOTED_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:binary")
# Multipass writes these out unescaped, and cloud-init then takes them for line breaks or rejects the file.
_LOST_CHARACTERS = re.compile(r"[\x7f\x85\u2028\u2029\ufdd0-\ufdef\ufffe\uffff]")


def parse_cloud_config(text: str, field: str) -> dict[Any, Any]:
    hint = "Multipass takes no script, MIME archive or template; move commands to runcmd."
    if text.lstrip().partition("\n")[0].strip() != "#cloud-config":
        raise InvalidInput(field, "must begin with the line #cloud-config.", hint=hint)
    config = read_document(text, field, Plain)
    if not isinstance(config, dict | None):
        raise InvalidInput(field, "must be a YAML mapping.", hint=hint)
    return config or {}


def for_launch(user_data: str, record: Record, field: str) -> str:
    config = made_safe(parse_cloud_config(user_data, field), field)
    # First, as cloud-init gives up on the list at an entry that fails.
    config["write_files"].insert(0, {"path": GUEST_FILE, "content": record.text() + "\n"})
    # Multipass would have /etc/hosts written anew at each boot, and the API endpoint's name may be mapped there.
    config.setdefault("manage_etc_hosts", "localhost")
    return dump_durably(config)


def made_safe(config: Mapping[Any, Any], field: str) -> dict[Any, Any]:
    """With file contents that Multipass would damage in base64. Other text of that kind is refused."""
    files = config.get("write_files") or []
    if not isinstance(files, list):
        raise InvalidInput(f"{field}.write_files", "must be a list.")
    safe = {**config, "write_files": [_encoded(file) for file in files]}
    for key, value in safe.items():
        if _would_be_damaged({key: value}, set()):
            raise InvalidInput(
                f"{field}.{key}",
                "has a control character or an unusual line break that Multipass would damage.",
                hint="Remove it, or put the text in write_files.",
            )
    return safe


def _encoded(file: Any) -> Any:
    content = file.get("content") if isinstance(file, dict) and not file.get("encoding") else None
    if isinstance(content, str) and _would_be_damaged(content, set()):
        return {**file, "encoding": "b64", "content": base64.b64encode(content.encode()).decode()}
    return file


def _would_be_damaged(value: Any, seen: set[int]) -> bool:
    if isinstance(value, str):
        return bool(_LOST_CHARACTERS.search(value)) or ("\r" in value and "\n" not in value)
    if not isinstance(value, dict | list) or id(value) in seen:  # YAML aliases can repeat a part without end.
        return False
    seen.add(id(value))
    return any(
        _would_be_damaged(item, seen) for item in ([*value, *value.values()] if isinstance(value, dict) else value)
    )


def dump_durably(config: dict[Any, Any]) -> str:
    """Multipass drops quotes but keeps tags, so text that would read as something else, like 0644 or yes, is tagged."""
    import yaml

    class Dumper(yaml.SafeDumper):
        # Multipass's parser turns the escapes \N and \_ into invalid UTF-8, and reads \x85 and \xA0 well.
        ESCAPE_REPLACEMENTS = {  # type: ignore[misc]  # noqa: RUF012
            character: code for character, code in yaml.SafeDumper.ESCAPE_REPLACEMENTS.items() if code not in "N_"
        }

        def ignore_aliases(self, data: Any) -> bool:
            return isinstance(data, str | bytes | int | float | None)

        def emit(self, event: Any) -> None:
            if isinstance(event, yaml.ScalarEvent) and event.tag in _QUOTED_TAGS:
                needs_no_tag = event.implicit[0]
                event.implicit = (False, needs_no_tag)
                event.style = '"'  # Its parser fails on a block scalar with a tag.
            super().emit(event)

    return "#cloud-config\n" + yaml.dump(config, Dumper=Dumper, sort_keys=False, width=math.inf)
