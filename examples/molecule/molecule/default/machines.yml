---
machinist_cluster:
  name: motd
  backend: qemu
  bootstrap: none
  pools:
    - {name: test, count: 1, cpus: 1, memory: 768MiB}
