"""Call our modules in process, through the same argument handling as under Ansible."""

import contextlib
import importlib
import io
import json
from unittest import mock

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.testing import patch_module_args


def call(module, /, *, check=False, diff=False, **options):
    """The module's result, failed or not."""
    main = importlib.import_module(f"ansible_collections.machinist.k8s.plugins.modules.{module}").MODULE.main
    arguments = {**options, "_ansible_check_mode": check, "_ansible_diff": diff, "_ansible_no_log": True}
    output, warnings = io.StringIO(), []
    # Once Ansible's controller has been imported, its warnings go to the display instead of the result.
    with (
        mock.patch.object(AnsibleModule, "warn", lambda _, text: warnings.append(text)),
        patch_module_args(arguments),
        contextlib.redirect_stdout(output),
        contextlib.suppress(SystemExit),
    ):
        main()
    # The controller takes out Ansible's own keys, in which newer releases hand secrets back for masking.
    result = {key: value for key, value in json.loads(output.getvalue()).items() if not key.startswith("_ansible_")}
    return {**result, "warnings": warnings}


def succeed(module, /, **options):
    result = call(module, **options)
    assert not result.get("failed"), result["msg"]
    return result


def fail(module, /, **options):
    """The message of a call that must fail."""
    result = call(module, **options)
    assert result.get("failed"), result
    return result["msg"]
