---
# ansible-builder build --tag registry.example/machinist-ee
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream9
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.19
  ansible_runner:
    package_pip: ansible-runner
  # The collection brings its own requirements.txt and bindep.txt.
  galaxy:
    collections:
      - source: ./collection
        type: dir
  python:
    - boto3>=1.36
    - metal-python>=0.43
additional_build_files:
  - {src: meta, dest: collection/meta}
  - {src: playbooks, dest: collection/playbooks}
  - {src: plugins, dest: collection/plugins}
  - {src: roles, dest: collection/roles}
  - {src: bindep.txt, dest: collection}
  - {src: galaxy.yml, dest: collection}
  - {src: requirements.txt, dest: collection}
  - {src: LICENSE, dest: collection}
