"""The filter parse_provider_id."""

from __future__ import annotations

DOCUMENTATION = r"""
name: parse_provider_id
short_description: Split a provider ID into its parts
version_added: 0.1.0
description:
  - Reads C(qemu://CLUSTER/NAME), C(ssh://NAME), C(kubevirt://NAME), C(multipass://NAME), C(metal://PARTITION/ID) and
    the older C(metal://ID). Anything else is an error.
options:
  _input:
    description: A provider ID, as in a Node's C(spec.providerID).
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Show the hardware behind a node
  ansible.builtin.debug:
    msg: "{{ ('metal://fra-1/00000000-0000-0000-0000-ac1f6b7aeb76' | machinist.k8s.parse_provider_id).id }}"
"""

RETURN = r"""
_value:
  description: The parts. One that the form lacks is empty.
  type: dict
  contains:
    backend:
      description: The backend's name.
      type: str
    id:
      description: What the backend knows the machine by, which is the hardware's ID on metal and the name elsewhere.
      type: str
    name:
      description: The machine's name, on all backends but metal.
      type: str
    cluster:
      description: The cluster's name, on qemu.
      type: str
    partition:
      description: The partition, on metal.
      type: str
"""

from collections.abc import Callable
from dataclasses import asdict

from ansible.errors import AnsibleFilterError

from ..module_utils._base.errors import InvalidInput
from ..module_utils._model.provider_id import parse_provider_id


def _parts(provider_id: object) -> dict[str, str]:
    try:
        return asdict(parse_provider_id(provider_id))
    except InvalidInput as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], dict[str, str]]]:
        return {"parse_provider_id": _parts}
