---
# The machines of `make demo`; none while there is no demo.
plugin: machinist.k8s.cluster
file: ../playbooks/vars/demo.yml
compose:
  ansible_python_interpreter: "'auto_silent'"
