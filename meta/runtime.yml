---
requires_ansible: ">=2.19.0"
plugin_routing:
  modules:
    node_drain: {action_plugin: machinist.k8s.progress}
    node_image: {action_plugin: machinist.k8s.progress}
