# Each target installs what it needs: Debian's packages (with sudo, unless you are root) and a virtual environment.
PYTHON ?= python3
BACKEND ?= qemu
INTERNET ?= false

export PATH := $(CURDIR)/.venv/bin:$(PATH)

QEMU := $(if $(filter aarch64,$(shell uname -m)),qemu-system-arm qemu-efi-aarch64,qemu-system-x86)
VM_PACKAGES := $(QEMU) qemu-utils vde2 passt mmdebstrap debian-archive-keyring e2fsprogs uidmap openssh-client
TEST_PACKAGES := $(VM_PACKAGES) curl genisoimage git gnupg iproute2 iptables openssh-server shellcheck sudo util-linux
DEMO := ansible-playbook machinist.k8s.demo -e machinist_demo_backend=$(BACKEND)

.PHONY: demo demo-down test test-quick test-playbooks test-vm test-slow histories mutants lint demo-tools test-tools

demo: demo-tools
	$(DEMO) -e machinist_demo_internet=$(INTERNET)

demo-down: .venv/.demo
	$(DEMO) -e machinist_demo_state=absent

test: test-quick test-playbooks test-vm

test-quick: test-tools
	pytest -n 2 --dist loadfile

test-playbooks: test-tools
	pytest -n 2 --dist loadfile tests/runner tests/packaging

test-vm: test-tools
	MACHINIST_QEMU_ACCELERATOR=tcg molecule test

test-slow: test-tools
	pytest -s $(if $(SCENARIO),tests/vm/test_$(SCENARIO).py,tests/vm)

histories: test-tools
	MACHINIST_HISTORIES=10000 pytest -q -n auto tests/histories

mutants: test-tools
	python -m tests.mutants

lint: .venv/.test .venv/importer/.done
	ruff check .
	ruff format --check .
	mypy
	ansible-lint
	.ci/check-collection

demo-tools: .venv/.demo
	$(if $(filter qemu,$(BACKEND)),.ci/install-packages $(VM_PACKAGES))

test-tools: .venv/.test
	.ci/install-packages $(TEST_PACKAGES)
	python -m tests.lab.binaries
	python -m tests.lab.debian

.venv/bin/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || .ci/install-packages python3 python3-venv ca-certificates
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[image]'
	touch $@

.venv/.test: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[test]'
	touch $@ .venv/.demo

# It pins old versions of libraries that our other tools use.
.venv/importer/.done: | .venv/bin/pip
	$(PYTHON) -m venv .venv/importer
	.venv/importer/bin/pip install --quiet galaxy-importer
	touch $@
