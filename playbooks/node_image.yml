---
- name: Build node images
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - machinist.k8s.node_image
  tasks:
    - name: Show where they are
      ansible.builtin.debug:
        var: machinist_node_image.images
