"""What release 0.1.0 offered and stored. Its own code wrote the JSON files here; they never change."""

import json
from pathlib import Path


def stored(name, **replacements):
    """`replacements` map a name to (old, new), for what a test's servers choose anew, such as ports."""
    text = Path(__file__).with_name(f"{name}.json").read_text()
    for old, new in replacements.values():
        text = text.replace(old, new)
    return json.loads(text)
