---
namespace: machinist
name: k8s
version: 0.2.0
readme: README.md
authors:
  - The machinist.k8s developers
description: Declare pools of machines and run them as Kubernetes nodes, with no management cluster and no state file
license:
  - GPL-3.0-or-later
tags: [cloud, infrastructure, linux, kubernetes, kubeadm, kubevirt]
repository: ""
dependencies: {}
build_ignore:
  - ".*"
  - "*.egg-info"
  - "*kubeconfig"
  - "*.kubeconfig.*"
  - "kubeconfig*"
  - "*.key"
  - "*.pem"
  - "id_*"
  - "*/id_*"
  - "*/.*"
  - "*.yaml"  # Ours are all .yml, and the examples name kubeconfigs so.
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - dist
  - extensions/molecule
  - inventory
  - pyproject.toml
  - tests
  - tools
  - uv.lock
