"""User data as a person may see it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

MASK = "********"

# A file's content is always masked: nothing tells what it is.
_SECRET_KEY = re.compile(r"passw|secret|token|credential|private|auth$|key$|pin$|^(content|data|conf|config)$", re.I)
_SECRET_TEXT = re.compile(r"passw|secret|token|credential|PRIVATE KEY|authorization|key[= ]|://[^/\s]*@|\S:\S+@", re.I)
_LOGIN_OPTION = re.compile(r"(?:^|\s)(?:-u|--user)[= ]?\S+:")


def masked(value: Any, key: str = "") -> Any:
    if _SECRET_KEY.search(key) and not isinstance(value, bool):
        return MASK
    if isinstance(value, Mapping):
        return {name: masked(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        # The words of one command: the secret follows the word that names it.
        is_command = key == "" and all(isinstance(item, str | int) for item in value)
        if is_command and masked(" ".join(map(str, value))) == MASK:
            return MASK
        return [masked(item) for item in value]
    suspect = isinstance(value, str) and key != "sudo" and (_SECRET_TEXT.search(value) or _LOGIN_OPTION.search(value))
    return MASK if suspect else value
