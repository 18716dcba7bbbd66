---
requires_ansible: ">=2.19.0"
action_groups:
  cluster:
    - bootstrap_check
    - cluster_adopt
    - cluster_apply
    - cluster_backup
    - cluster_backup_info
    - cluster_certificates
    - cluster_encryption_key
    - cluster_info
    - cluster_kubeconfig
    - cluster_lease
    - cluster_plan
    - cluster_restore
    - cluster_resume
    - etcd_defragment
    - join_token
    - machine_create
    - machine_delete
    - machine_evacuate
    - machine_info
    - machine_inventory
    - machine_power
    - machine_ssh_keys
    - node_bootstrap
    - node_reboot
    - node_remediate
    - node_remove
    - node_upgrade
    - provider_id
plugin_routing:
  modules:
    bootstrap_check:
      action_plugin: machinist.k8s.controller
    cluster_adopt:
      action_plugin: machinist.k8s.controller
    cluster_apply:
      action_plugin: machinist.k8s.controller
    cluster_backup:
      action_plugin: machinist.k8s.controller
    cluster_backup_info:
      action_plugin: machinist.k8s.controller
    cluster_certificates:
      action_plugin: machinist.k8s.controller
    cluster_discover:
      action_plugin: machinist.k8s.controller
    cluster_encryption_key:
      action_plugin: machinist.k8s.controller
    cluster_info:
      action_plugin: machinist.k8s.controller
    cluster_kubeconfig:
      action_plugin: machinist.k8s.controller
    cluster_lease:
      action_plugin: machinist.k8s.controller
    cluster_plan:
      action_plugin: machinist.k8s.controller
    cluster_restore:
      action_plugin: machinist.k8s.controller
    cluster_resume:
      action_plugin: machinist.k8s.controller
    etcd_defragment:
      action_plugin: machinist.k8s.controller
    join_token:
      action_plugin: machinist.k8s.controller
    machine_create:
      action_plugin: machinist.k8s.controller
    machine_delete:
      action_plugin: machinist.k8s.controller
    machine_evacuate:
      action_plugin: machinist.k8s.controller
    machine_info:
      action_plugin: machinist.k8s.controller
    machine_inventory:
      action_plugin: machinist.k8s.controller
    machine_power:
      action_plugin: machinist.k8s.controller
    machine_setup_info:
      action_plugin: machinist.k8s.controller
    machine_ssh_keys:
      action_plugin: machinist.k8s.controller
    node_bootstrap:
      action_plugin: machinist.k8s.controller
    node_drain:
      action_plugin: machinist.k8s.controller
    node_image:
      action_plugin: machinist.k8s.controller
    node_reboot:
      action_plugin: machinist.k8s.controller
    node_remediate:
      action_plugin: machinist.k8s.controller
    node_remove:
      action_plugin: machinist.k8s.controller
    node_upgrade:
      action_plugin: machinist.k8s.controller
    provider_id:
      action_plugin: machinist.k8s.controller
