---
prerun: false
ansible:
  cfg:
    defaults:
      interpreter_python: auto_silent
scenario:
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
