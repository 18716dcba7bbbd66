"""The lookup playbooks."""

from __future__ import annotations

DOCUMENTATION = r"""
name: playbooks
short_description: The playbooks on the command line
version_added: 0.1.0
description:
  - Gives them as they were written after C(ansible-playbook). Those that they import are not among them.
  - The role C(provision) uses it to add no hosts to an inventory that no later play will see.
"""

EXAMPLES = r"""
- name: Say whether this is all that runs
  ansible.builtin.debug:
    msg: "{{ query('machinist.k8s.playbooks') == ['machinist.k8s.provision'] }}"
"""

RETURN = r"""
_list:
  description: Names or paths, in the order in which they run.
  type: list
  elements: str
"""

from typing import Any

from ansible import context
from ansible.plugins.lookup import LookupBase


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **options: Any) -> list[str]:
        arguments = context.CLIARGS.get("args")
        # Ansible's other programs have a host pattern there.
        return list(arguments) if isinstance(arguments, list | tuple) else []
